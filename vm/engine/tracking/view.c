#include "vm/engine/tracking/view.h"

#include "state/ranges.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WINDOW_BYTES MIB(1)

enum {
    MAX_STABLE_RANGES = 4096,
    MAX_RESIDENT_PAGES = 8192, /* private pages are kept for reuse up to this many */
};

struct view *view_create(const struct memory *memory, struct view_listener listener)
{
    const int read_write = PROT_READ | PROT_WRITE;
    struct view view = {
        .memory = memory,
        .listener = listener,
        .epoch = memory_epoch(memory),
        .source = mmap(NULL, GUEST_LIMIT, PROT_READ, MAP_SHARED | MAP_NORESERVE, memory->file, 0),
        .slots = host_reserve(0, GUEST_PAGES * sizeof(uint32_t), read_write, MAP_PRIVATE),
        .pages = host_reserve(0, VIEW_MAX_PRIVATE_PAGES * sizeof(struct private_page), read_write,
                              MAP_PRIVATE),
    };
    if (view.source == MAP_FAILED || !view.slots || !view.pages ||
        !host_reserve(PRIVATE_BASE, GUEST_LIMIT, read_write, MAP_PRIVATE) ||
        !host_reserve(SHADOW_BASE, GUEST_LIMIT, read_write, MAP_PRIVATE))
        return NULL;
    view.stable = ranges_create();
    view.also_read = ranges_create();
    view.code = ranges_create();
    view.openers = g_hash_table_new(NULL, NULL);
    view.last_opened = g_hash_table_new(NULL, NULL);
    view.updaters = g_hash_table_new(NULL, NULL);
    view.conflicts = g_hash_table_new(NULL, NULL);
    return g_memdup2(&view, sizeof view);
}

static void set_slots(struct view *view, struct range range, uint32_t slot)
{
    for (guest_addr page = range.start; page < range.end; page += PAGE_BYTES)
        view->slots[page >> PAGE_BITS] = slot;
}

static gpointer window_key(guest_addr address)
{
    return GSIZE_TO_POINTER(address / WINDOW_BYTES);
}

/* Stable pages open a window at a time, except where changing pages lie among them. */
static struct range window_around(const struct view *view, guest_addr address)
{
    uint64_t size =
        g_hash_table_contains(view->conflicts, window_key(address)) ? PAGE_BYTES : WINDOW_BYTES;
    return (struct range){address & ~(size - 1), (address & ~(size - 1)) + size};
}

static void close_stable(struct view *view, struct range range)
{
    for (;;) {
        size_t index = ranges_search(ranges_items(view->stable), view->stable->len, range.start);
        if (index == view->stable->len || ranges_items(view->stable)[index].start >= range.end)
            return;
        struct range open = ranges_items(view->stable)[index];
        struct range part = {MAX(open.start, range.start), MIN(open.end, range.end)};
        set_slots(view, part, VIEW_CLOSED);
        ranges_remove(view->stable, part);
        ranges_add(view->also_read, part);
        view->listener.closed(view->listener.context, part, VIEW_STABLE);
    }
}

static void close_for_conflict(struct view *view, guest_addr address)
{
    close_stable(view, window_around(view, address));
    g_hash_table_add(view->conflicts, window_key(address));
}

/* The main run is writing its way through memory that workers read, and will reach the next
 * window soon. */
static void close_for_thaw(struct view *view, guest_addr address)
{
    for (guest_addr near = address - MIN(address, WINDOW_BYTES); near <= address + WINDOW_BYTES;
         near += WINDOW_BYTES)
        if (near < GUEST_LIMIT)
            close_for_conflict(view, near);
}

static void close_private(struct view *view)
{
    view->resident_pages += view->page_count;
    for (uint32_t i = 0; i < view->page_count; i++) {
        struct range page = page_range(view->pages[i].address);
        set_slots(view, page, VIEW_CLOSED);
        memset(view_shadow(page.start), SHADOW_CLOSED, PAGE_BYTES);
        view->listener.closed(view->listener.context, page, VIEW_PRIVATE);
    }
    view->page_count = 0;
    if (view->resident_pages > MAX_RESIDENT_PAGES) {
        madvise(view_data(0), GUEST_LIMIT, MADV_DONTNEED);
        madvise(view_shadow(0), GUEST_LIMIT, MADV_DONTNEED);
        view->resident_pages = 0;
    }
}

void view_begin_segment(struct view *view)
{
    struct change change;
    close_private(view);
    while (memory_next_change(view->memory, &view->epoch, &change)) {
        if (!change.remapped && view_openness(view, change.range.start) == VIEW_STABLE)
            close_for_thaw(view, change.range.start);
        close_stable(view, change.range);
    }
    if (view->stable->len > MAX_STABLE_RANGES)
        close_stable(view, (struct range){0, GUEST_LIMIT});
    g_array_set_size(view->also_read, 0);
    g_hash_table_remove_all(view->openers);
    g_hash_table_remove_all(view->last_opened);
}

void view_reset(struct view *view)
{
    close_stable(view, (struct range){0, GUEST_LIMIT});
    g_hash_table_remove_all(view->updaters);
    g_hash_table_remove_all(view->conflicts);
}

static bool open_private(struct view *view, guest_addr address)
{
    const unsigned kind = PAGE_WRITE | PAGE_EXECUTE | PAGE_SHARED;
    guest_addr start = page_floor(address);
    if ((memory_page_flags(view->memory, start) & kind) != PAGE_WRITE ||
        view->page_count == VIEW_MAX_PRIVATE_PAGES)
        return false;
    if (view_openness(view, start) == VIEW_STABLE) {
        gpointer reader = g_hash_table_lookup(view->openers, GSIZE_TO_POINTER(start));
        /* One that has moved on to other pages mostly reads what is never written. */
        if (reader && g_hash_table_lookup(view->last_opened, reader) == GSIZE_TO_POINTER(start))
            g_hash_table_add(view->updaters, reader);
        close_for_conflict(view, start);
    }

    struct private_page *page = &view->pages[view->page_count];
    if (pread(view->memory->file, page->original, PAGE_BYTES, (off_t)start) != (ssize_t)PAGE_BYTES)
        return false;
    page->address = start;
    memset(page->read, 0, sizeof page->read);
    memcpy(view_data(start), page->original, PAGE_BYTES);
    memset(view_shadow(start), SHADOW_UNTOUCHED, PAGE_BYTES);
    view->slots[start >> PAGE_BITS] = VIEW_PRIVATE + view->page_count++;
    return true;
}

static bool can_be_stable(const struct view *view, guest_addr page)
{
    return page_is_stable(memory_page_flags(view->memory, page)) &&
           view_openness(view, page) == VIEW_CLOSED;
}

static void open_stable(struct view *view, guest_addr address, guest_addr site)
{
    struct range window = window_around(view, address);
    struct range range = page_range(address);
    g_hash_table_insert(view->openers, GSIZE_TO_POINTER(range.start), GSIZE_TO_POINTER(site));
    g_hash_table_insert(view->last_opened, GSIZE_TO_POINTER(site), GSIZE_TO_POINTER(range.start));
    while (range.start > window.start && can_be_stable(view, range.start - PAGE_BYTES))
        range.start -= PAGE_BYTES;
    while (range.end < window.end && can_be_stable(view, range.end))
        range.end += PAGE_BYTES;
    set_slots(view, range, VIEW_STABLE);
    ranges_add(view->stable, range);
}

enum openness view_open_for_reading(struct view *view, guest_addr address, guest_addr site)
{
    if (view_openness(view, address) == VIEW_CLOSED) {
        unsigned flags = memory_page_flags(view->memory, address);
        bool updated = (flags & PAGE_PERMISSIONS) == (PAGE_READ | PAGE_WRITE) &&
                       g_hash_table_contains(view->updaters, GSIZE_TO_POINTER(site));
        if (page_is_stable(flags) && !updated)
            open_stable(view, address, site);
        else
            open_private(view, address);
    }
    return view_openness(view, address);
}

bool view_open_for_writing(struct view *view, guest_addr address)
{
    return view_openness(view, address) == VIEW_PRIVATE || open_private(view, address);
}

struct range view_stable_range(const struct view *view, guest_addr address)
{
    const struct range *ranges = ranges_items(view->stable);
    struct range open = ranges[ranges_search(ranges, view->stable->len, address)];
    guest_addr window = address & ~(WINDOW_BYTES - 1);
    return (struct range){MAX(open.start, window), MIN(open.end, window + WINDOW_BYTES)};
}

const uint8_t *view_fetch(struct view *view, guest_addr page)
{
    unsigned flags = memory_page_flags(view->memory, page);
    if (!(flags & PAGE_EXECUTE) || !page_is_stable(flags))
        return NULL;
    ranges_add(view->code, page_range(page));
    return view->source + page;
}

void view_forget_code(struct view *view, guest_addr page)
{
    ranges_remove(view->code, page_range(page));
}

GArray *view_pages_read(const struct view *view)
{
    GArray *pages = g_array_copy(view->stable);
    const GArray *others[] = {view->also_read, view->code};
    for (size_t set = 0; set < G_N_ELEMENTS(others); set++)
        for (guint i = 0; i < others[set]->len; i++)
            ranges_add(pages, ranges_items(others[set])[i]);
    return pages;
}
