/* vm/engine/tracking/view.h - a worker's view of the main run's memory.
 *
 * A page is open in one of two ways. A *stable* page is read in place and counts as read whole;
 * the change log vouches for it. A *private* page is a copy that lasts one segment, with a shadow
 * byte for each of its bytes. Either way, what the worker sees holds still.
 */
#ifndef ASCVM_VM_ENGINE_TRACKING_VIEW_H
#define ASCVM_VM_ENGINE_TRACKING_VIEW_H

#include "state/memory.h"
#include "state/sparse.h"

/* Where private pages and their shadows lie. No other two mappings of a worker are this far
 * apart, so no stray address passes the shadow check and then reaches memory. The odd low bits
 * keep a line and its shadow from evicting each other in AMD's first-level cache. */
#define PRIVATE_BASE UINT64_C(0x110000000000)
#define SHADOW_BASE UINT64_C(0x180000555000)

enum { VIEW_MAX_PRIVATE_PAGES = 16384, PAGE_LINES = PAGE_BYTES / LINE_BYTES };

/* Shadow bytes. Tags take the values between; see tracker.h. */
enum { SHADOW_CLOSED = 0, SHADOW_UNTOUCHED = 1, SHADOW_TOUCHED = 0xff };

enum openness { VIEW_CLOSED, VIEW_STABLE, VIEW_PRIVATE };

struct private_page {
    guest_addr address;
    uint64_t used;             /* a mask of lines, which the summary fills in */
    uint64_t read[PAGE_LINES]; /* bytes read before they were written */
    uint8_t original[PAGE_BYTES];
};

struct view_listener {
    void *context;
    void (*closed)(void *context, struct range range, enum openness was);
};

struct view {
    const struct memory *memory; /* its flags and log; the main run's mapping is not here */
    const uint8_t *source;       /* all of memory, read-only */
    uint8_t *data;               /* private pages, at their guest addresses from here */
    uint8_t *shadow;             /* their shadows, likewise */
    struct view_listener listener;
    uint64_t epoch;
    uint32_t *slots; /* for each page: an `enum openness`, plus a private page's index */
    struct private_page *pages;
    uint32_t page_count;
    uint64_t resident_pages;
    GArray *stable;          /* ranges open now */
    GArray *also_read;       /* ranges that were open earlier in this segment */
    GArray *thawed;          /* ranges that the main run thawed last */
    GArray *frontier;        /* those around them, which it is likely to thaw next */
    GArray *code;            /* pages that decoded instructions came from */
    GHashTable *openers;     /* stable page -> the instruction that opened it lately */
    GHashTable *open_counts; /* instruction -> how many it opened */
    GHashTable *updaters;    /* instructions that read what the segment goes on to write */
    GHashTable *conflicts;   /* windows in which stable pages have changed */
};

/* A process can hold one view. NULL if the host refuses. */
struct view *view_create(const struct memory *memory, struct view_listener listener);

/* Drops the private pages, and the stable ones that have changed. If it `continues`, the private
 * pages that were used stay, untouched again and with what was written to them. */
void view_begin_segment(struct view *view, bool continues);
/* A write from now on comes too late to mark the reader of its page as an updater. */
void view_forget_openers(struct view *view);
/* Closes everything and forgets what was learnt about instructions. */
void view_reset(struct view *view);

static inline enum openness view_openness(const struct view *view, guest_addr address)
{
    return address < GUEST_LIMIT ? MIN(view->slots[address >> PAGE_BITS], VIEW_PRIVATE)
                                 : VIEW_CLOSED;
}

static inline struct private_page *view_private_page(const struct view *view, guest_addr address)
{
    return &view->pages[view->slots[address >> PAGE_BITS] - VIEW_PRIVATE];
}

static inline uint8_t *view_data(guest_addr address)
{
    return (uint8_t *)(PRIVATE_BASE + address);
}

static inline uint8_t *view_shadow(guest_addr address)
{
    return (uint8_t *)(SHADOW_BASE + address);
}

/* Open a page for the instruction at `site`. VIEW_CLOSED or false if a worker may not use it. */
enum openness view_open_for_reading(struct view *view, guest_addr address, guest_addr site);
bool view_open_for_writing(struct view *view, guest_addr address);

/* The part of the open stable range around `address` that lies in its window. */
struct range view_stable_range(const struct view *view, guest_addr address);

/* The bytes of a code page, which every entry then depends on until it is forgotten; or NULL. */
const uint8_t *view_fetch(struct view *view, guest_addr page);
void view_forget_code(struct view *view, guest_addr page);

/* Every page that this segment may have read whole. The caller owns the set. */
GArray *view_pages_read(const struct view *view);

#endif
