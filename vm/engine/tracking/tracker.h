/* vm/engine/tracking/tracker.h - what a segment has read and written so far.
 *
 * A byte's first touch decides: a read puts it in the read set, and either way its shadow becomes
 * SHADOW_TOUCHED. So a touched byte outside the read set was written, and one inside it can be
 * compared with its original. A tagged cell's shadow is its `tag_pattern` instead.
 */
#ifndef ASCVM_VM_ENGINE_TRACKING_TRACKER_H
#define ASCVM_VM_ENGINE_TRACKING_TRACKER_H

#include "vm/engine/segment.h"
#include "vm/engine/tracking/comparisons.h"
#include "vm/engine/tracking/view.h"

/* A counter is its own source. These follow the tags of flow.h. */
enum {
    TAG_COUNTER32 = FIRST_TAG + RELATION_COUNT * MAX_SOURCES,
    TAG_COUNTER64,
    TAG_COUNTER64_HIGH
};
enum { TAG_FOLLOWER = 0x80 };
_Static_assert((TAG_COUNTER64_HIGH | TAG_FOLLOWER) < SHADOW_TOUCHED, "tags fit in the shadow");

/* The first byte differs from the rest, so a cell that was partly overwritten never matches. */
static inline uint32_t tag_pattern(uint8_t tag)
{
    return tag == NO_TAG ? UINT32_MAX : tag * UINT32_C(0x01010101) | UINT32_C(0x80808000);
}

/* The tag whose whole pattern is at `shadow`, or NO_TAG. */
uint8_t tag_at(const uint8_t *shadow);

static inline struct memory_tags counter_tags(unsigned width)
{
    return width == 8 ? (struct memory_tags){.cells = {TAG_COUNTER64, TAG_COUNTER64_HIGH}}
                      : (struct memory_tags){.cells = {TAG_COUNTER32}};
}

struct tracker {
    struct view *view;
    bool wary;
    struct registers initial;
    struct lane_use use;
    struct flow_state flow;
    struct carry_plan plan;
    uint32_t source_values[MAX_SOURCES];
    struct comparisons comparisons;
    uint32_t deferred_sources;
    uint32_t escaped;
    bool hopeful; /* the engine overwrites flags before indirect branches; see LOST_FLAGS */
    bool logs_stores;
    /* All the scratch of a segment in place is SHADOW_TOUCHED, so using it needs no tracking. */
    bool is_settled;
    bool missed_tags; /* an engine met tagged memory where it could not follow */
    struct entry *entry;
    size_t entry_capacity;
    uint64_t log_bytes; /* of replay steps, which start just after `entry` */
    GArray *equal, *write, *flows;
};

struct tracker *tracker_create(struct view *view);

/* Plants the guesses and the tags. Deferred registers are replaced by handles. */
bool tracker_begin(struct tracker *tracker, struct registers *registers,
                   const struct segment_start *start);

/* Counts the bytes that are still untouched as read. False if one has a tag, or cannot be private.
 */
bool tracker_touch_all(struct tracker *tracker, struct range range);

/* False if a worker may not make the access. With `loaded`, the tags of the first cells are
 * reported instead of escaping. */
bool tracker_read(struct tracker *tracker, guest_addr site, guest_addr address, void *bytes,
                  size_t size, struct memory_tags *loaded);
bool tracker_write(struct tracker *tracker, guest_addr address, const void *bytes, size_t size,
                   struct memory_tags tags);
/* For an engine that has already made the shadow SHADOW_TOUCHED. */
void tracker_note_read(struct tracker *tracker, guest_addr address, size_t size);
/* Puts a counter whose byte at `address` is examined into the read set. */
void tracker_read_counter(struct tracker *tracker, guest_addr address);

/* True if the word at `address` is, or has now become, a counter that may be added to in place. */
bool tracker_claim_counter(struct tracker *tracker, guest_addr address, unsigned width);
/* The flow tags in the first `size` bytes at `address`, without touching them. */
struct memory_tags tracker_peek_tags(const struct tracker *tracker, guest_addr address,
                                     size_t size);

/* Appends to the replay log, and returns the step's handle in `*handle`. */
bool tracker_log(struct tracker *tracker, struct replay_step step, uint64_t *handle);

static inline uint8_t *tracker_log_start(const struct tracker *tracker)
{
    return (uint8_t *)(tracker->entry + 1);
}

/* Packs the entry. Tagged flags must have been dealt with. Implemented in summary.c. */
enum segment_outcome tracker_finish(struct tracker *tracker, const struct registers *registers,
                                    struct entry_header header);

#endif
