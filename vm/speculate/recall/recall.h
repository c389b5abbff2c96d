/* vm/speculate/recall/recall.h - a run's dealings with the store: it leaves a trail of entries, and
 * follows the trails of earlier runs.
 *
 * Every entry that the main run takes is stored, with the name of the one before it. So that the
 * trail has few gaps, the extra worker *stands in* for the main run, and tracks its segments too.
 * Where that costs too much it *rests*, for twice as long each time. A later run makes an
 * *appointment* at the far side of each gap. One that is off the trail, as with other arguments,
 * *seeks* it at the heads of the loops.
 */
#ifndef ASCVM_VM_SPECULATE_RECALL_RECALL_H
#define ASCVM_VM_SPECULATE_RECALL_RECALL_H

#include "cache/store/store.h"
#include "vm/speculate/recall/bounds.h"
#include "vm/speculate/schedule/scheduler.h"

struct keeper {
    struct scheduler *scheduler;
    struct store *store;
    struct page_hashes *hashes;
    uint64_t now; /* the instruction count */

    /* keeper.c */
    XXH128_hash_t last_name; /* of the latest entry that was stored or recalled */
    uint64_t last_end;
    uint64_t looked_at;
    GArray *appointments;
    bool is_on_trail;
    uint64_t guess_until; /* a trail that was lost is followed blindly until then */
    GHashTable *seeks;    /* head -> seek */
    /* Until then nothing is tracked and no loop is adopted: in a barren gap, and during a seek,
     * since a hit would jump over the trail. */
    uint64_t quiet_until;
    uint64_t wasted_nanoseconds; /* on entries that did not hold */

    /* stand_in.c */
    const struct loop *anchor; /* at whose head segments end; may be NULL */
    struct bounds bounds;
    uint64_t length; /* of the next segment, at most */
    uint64_t rest_until;
    uint64_t rest_length;
    uint64_t skipped_before_rest; /* the first since `last_end`; UNLIMITED if there was none */
    int64_t credit;               /* the instructions' worth that tracking may still lose */
    uint64_t habits;
    uint64_t segments, next_freeze;
    bool main_is_due; /* it has to meet what stopped the last run */
};

struct keeper *keeper_create(struct scheduler *scheduler);
void keeper_destroy(struct keeper *keeper);

/* Before a valid entry is committed: its portable form, or NULL if it is not worth keeping. */
struct entry *keeper_prepare(struct keeper *keeper, const struct entry *entry, struct card *card);
/* After it was. Takes `portable`. */
void keeper_note_commit(struct keeper *keeper, const struct entry *entry, struct card *card,
                        struct entry *portable);

/* Freezes memory if the pages that were just hashed would have to be hashed again. */
void keeper_freeze_if_due(struct keeper *keeper);

/* Fast-forwards through stored entries for as long as there are any. Returns the instructions. */
uint64_t keeper_recall(struct keeper *keeper, const struct stop *stop, uint64_t horizon);
/* The instructions until the next appointment, or UNLIMITED. */
uint64_t keeper_room(const struct keeper *keeper);

/* stand_in.c */

void stand_in_open(struct keeper *keeper);
/* True if reading the entry back is quicker than executing its instructions. */
bool stand_in_is_worth_recalling(const struct keeper *keeper, const struct entry *entry);
/* Entries that were cheap for other workers to make end a rest early. */
void stand_in_note_hit(struct keeper *keeper, const struct entry *entry);
/* True while the main run's segments are tracked. */
bool stand_in_is_active(const struct keeper *keeper);
/* True if the next run should be `stand_in_run`, and not the main engine's. */
bool stand_in_wants_turn(struct keeper *keeper);
/* Runs like the main engine, for at most `horizon`. `limits.budget` bounds only a stretch without
 * arrivals, and `budget` the whole. */
struct stop stand_in_run(struct keeper *keeper, struct run_limits limits, uint64_t budget,
                         uint64_t horizon);
/* A loop that is running. Segments end at the head of the outermost. */
void stand_in_offer_anchor(struct keeper *keeper, const struct loop *loop, bool insists);

#endif
