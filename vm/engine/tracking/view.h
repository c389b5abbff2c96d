/* vm/engine/tracking/view.h - a worker's view of the main run's memory.
 *
 * A page is open in one of two ways. A *stable* page is read in place and counts as read whole;
 * the change log vouches for it. A *private* page is a copy that lasts one segment, with a shadow
 * byte for each of its bytes. Either way, what the worker sees holds still.
 *
 * Guest code that runs on the host processor can name any address, so it gets a *fenced* view. Its
 * stable pages are readable at their guest addresses while they are open. Private pages and shadows
 * lie at random addresses, and only the windows around those in use are accessible.
 */
#ifndef ASCVM_VM_ENGINE_TRACKING_VIEW_H
#define ASCVM_VM_ENGINE_TRACKING_VIEW_H

#include "state/memory.h"
#include "state/sparse.h"

#define WINDOW_BYTES MIB(1)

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
    uintptr_t source;            /* stable pages, read-only, at their guest addresses from here */
    uint8_t *data;               /* private pages, at their guest addresses from here */
    uint8_t *shadow;             /* their shadows, likewise */
    bool fenced;
    bool is_in_place; /* all of memory is open at the guest's addresses, and claims guard it */
    uint64_t accessible[GUEST_LIMIT / WINDOW_BYTES / 64]; /* a bit for each window, if fenced */
    uint32_t accessible_count;
    uint8_t fetched[PAGE_BYTES];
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
struct view *view_create(const struct memory *memory, bool fenced, struct view_listener listener);

/* Drops the private pages, and the stable ones that have changed. If it `continues`, the private
 * pages that were used stay, untouched again and with what was written to them. */
void view_begin_segment(struct view *view, bool continues);
/* A write from now on comes too late to mark the reader of its page as an updater. */
void view_forget_openers(struct view *view);
/* For a fenced view, between segments. */
void view_set_in_place(struct view *view, bool is_in_place);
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

/* Makes the private pages and shadows in the window around `address` accessible. True if they were
 * not yet. Safe in a signal handler. */
bool view_admit(struct view *view, guest_addr address);
/* A worker whose view is half changed must not go on, and its loss costs only time. */
void view_require(bool succeeded);

/* Open a page for the instruction at `site`. VIEW_CLOSED or false if a worker may not use it. */
enum openness view_open_for_reading(struct view *view, guest_addr address, guest_addr site);
bool view_open_for_writing(struct view *view, guest_addr address);

/* The part of the open stable range around `address` that lies in its window. */
struct range view_stable_range(const struct view *view, guest_addr address);

/* The bytes of a code page until the next call, or NULL. Every entry then depends on that page
 * until it is forgotten. */
const uint8_t *view_fetch(struct view *view, guest_addr page);
void view_forget_code(struct view *view, guest_addr page);

/* Every page that this segment may have read whole. The caller owns the set. */
GArray *view_pages_read(const struct view *view);

#endif
