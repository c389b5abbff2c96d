#include "vm/engine/tracking/view.h"

#include "state/ranges.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Keeps a line and its shadow from evicting each other in AMD's first-level cache. */
#define SHADOW_SKEW UINT64_C(0x555000)
#define LEAST_REACH KIB(16)
#define MOST_REACH MIB(2)

enum {
    FRONTIER_FACTOR = 2,
    MAX_STABLE_RANGES = 4096,
    MAX_ACCESSIBLE_WINDOWS = 4096, /* each may take four of the host's mappings */
    MAX_RESIDENT_PAGES = 8192,     /* private pages are kept for reuse up to this many */
};

void view_require(bool succeeded)
{
    if (!succeeded)
        _exit(EXIT_FAILURE);
}

static uint64_t *accessible_word(struct view *view, guest_addr address)
{
    return &view->accessible[address / WINDOW_BYTES / 64];
}

bool view_admit(struct view *view, guest_addr address)
{
    const uint64_t bit = BIT(address / WINDOW_BYTES % 64);
    const guest_addr start = address & ~(WINDOW_BYTES - 1);
    if (!view->fenced || address >= GUEST_LIMIT || (*accessible_word(view, address) & bit))
        return false;
    *accessible_word(view, address) |= bit;
    view->accessible_count++;
    view_require(mprotect(view->data + start, WINDOW_BYTES, PROT_READ | PROT_WRITE) == 0 &&
                 mprotect(view->shadow + start, WINDOW_BYTES, PROT_READ | PROT_WRITE) == 0);
    return true;
}

/* No page may be open. The first window stays, since a stack protector reads there through fs. */
static void fence_off(struct view *view)
{
    view_require(mprotect(view->data, GUEST_LIMIT, PROT_NONE) == 0 &&
                 mprotect(view->shadow, GUEST_LIMIT, PROT_NONE) == 0);
    memset(view->accessible, 0, sizeof view->accessible);
    view->accessible_count = 0;
    view_admit(view, 0);
}

static bool map_source(struct view *view)
{
    const guest_addr start = view->fenced ? GUEST_FLOOR : 0;
    const uint8_t *place =
        mmap((void *)start, GUEST_LIMIT - start, view->fenced ? PROT_NONE : PROT_READ,
             MAP_SHARED | MAP_NORESERVE | (view->fenced ? MAP_FIXED : 0), view->memory->file,
             (off_t)start);
    view->source = (uintptr_t)place - start;
    return place != MAP_FAILED;
}

static void protect_source(const struct view *view, struct range range, int protection)
{
    view_require(!view->fenced || view->is_in_place ||
                 mprotect((void *)range.start, range_size(range), protection) == 0);
}

struct view *view_create(const struct memory *memory, bool fenced, struct view_listener listener)
{
    const int read_write = PROT_READ | PROT_WRITE;
    const int access = fenced ? PROT_NONE : read_write;
    struct view view = {
        .memory = memory,
        .fenced = fenced,
        .listener = listener,
        .epoch = memory_epoch(memory),
        .data = host_reserve(0, GUEST_LIMIT, access, MAP_PRIVATE),
        .shadow = host_reserve(0, GUEST_LIMIT + SHADOW_SKEW, access, MAP_PRIVATE),
        .slots = host_reserve(0, GUEST_PAGES * sizeof(uint32_t), read_write, MAP_PRIVATE),
        .pages = host_reserve(0, VIEW_MAX_PRIVATE_PAGES * sizeof(struct private_page), read_write,
                              MAP_PRIVATE),
    };
    if (!view.data || !view.shadow || !view.slots || !view.pages || !map_source(&view))
        return NULL;
    view.shadow += SHADOW_SKEW;
    view_admit(&view, 0);
    view.stable = ranges_create();
    view.also_read = ranges_create();
    view.frontier = ranges_create();
    view.thawed = ranges_create();
    view.code = ranges_create();
    view.openers = g_hash_table_new(NULL, NULL);
    view.open_counts = g_hash_table_new(NULL, NULL);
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

static bool is_at_frontier(const struct view *view, guest_addr page)
{
    return ranges_intersect(ranges_items(view->frontier), view->frontier->len, page_range(page));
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
        struct range part = range_overlap(open, range);
        set_slots(view, part, VIEW_CLOSED);
        protect_source(view, part, PROT_NONE);
        ranges_remove(view->stable, part);
        ranges_add(view->also_read, part);
        view->listener.closed(view->listener.context, part, VIEW_STABLE);
    }
}

/* The main run is writing its way through memory, and what it thaws next will lie near what it
 * thawed last. Pages there stay open only as long as a segment that really reads them. */
static void move_frontier(struct view *view, GArray *thawed)
{
    g_array_unref(view->thawed);
    view->thawed = g_array_ref(thawed);
    g_array_set_size(view->frontier, 0);
    for (guint i = 0; i < thawed->len; i++) {
        struct range range = ranges_items(thawed)[i];
        uint64_t reach = MIN(FRONTIER_FACTOR * (range.end - range.start) + LEAST_REACH, MOST_REACH);
        ranges_add(view->frontier, (struct range){range.start - MIN(range.start, reach),
                                                  MIN(range.end + reach, GUEST_LIMIT)});
    }
}

/* Where the frontier did not foresee a thaw, changing pages may lie among stable ones. */
static void note_thaw(struct view *view, struct range range, GArray *thawed)
{
    ranges_add(thawed, range);
    if (view_openness(view, range.start) == VIEW_STABLE && !is_at_frontier(view, range.start)) {
        close_stable(view, window_around(view, range.start));
        g_hash_table_add(view->conflicts, window_key(range.start));
    }
}

static void close_private_page(struct view *view, const struct private_page *page)
{
    const struct range range = page_range(page->address);
    set_slots(view, range, VIEW_CLOSED);
    memset(view->shadow + range.start, SHADOW_CLOSED, PAGE_BYTES);
    view->listener.closed(view->listener.context, range, VIEW_PRIVATE);
    view->resident_pages++;
}

static void renew_private_page(const struct view *view, struct private_page *page)
{
    FOR_EACH_BIT(line, page->used) {
        const guest_addr address = page->address + line * LINE_BYTES;
        memcpy(page->original + line * LINE_BYTES, view->data + address, LINE_BYTES);
        memset(view->shadow + address, SHADOW_UNTOUCHED, LINE_BYTES);
        page->read[line] = 0;
    }
}

static void close_private(struct view *view, bool keeps_used)
{
    keeps_used &= view->resident_pages <= MAX_RESIDENT_PAGES;
    /* Backwards, so that the last page, which fills a gap, has been dealt with. */
    for (uint32_t i = view->page_count; i-- > 0;) {
        struct private_page *page = &view->pages[i];
        if (keeps_used && page->used != 0) {
            renew_private_page(view, page);
            continue;
        }
        close_private_page(view, page);
        if (i < --view->page_count) {
            *page = view->pages[view->page_count];
            view->slots[page->address >> PAGE_BITS] = VIEW_PRIVATE + i;
        }
    }
    if (view->page_count == 0 && view->resident_pages > MAX_RESIDENT_PAGES) {
        madvise(view->data, GUEST_LIMIT, MADV_DONTNEED);
        madvise(view->shadow, GUEST_LIMIT, MADV_DONTNEED);
        view->resident_pages = 0;
    }
}

void view_begin_segment(struct view *view, bool continues)
{
    struct change change;
    g_autoptr(GArray) thawed = ranges_create();
    const bool is_scattered = view->accessible_count > MAX_ACCESSIBLE_WINDOWS;
    close_private(view, continues && !is_scattered);
    while (memory_next_change(view->memory, &view->epoch, &change)) {
        if (!change.remapped)
            note_thaw(view, change.range, thawed);
        close_stable(view, change.range);
    }
    if (thawed->len > 0)
        move_frontier(view, thawed);
    for (guint i = 0; i < view->frontier->len; i++)
        close_stable(view, ranges_items(view->frontier)[i]);
    if (view->stable->len > MAX_STABLE_RANGES || is_scattered)
        close_stable(view, (struct range){0, GUEST_LIMIT});
    if (is_scattered)
        fence_off(view);
    g_array_set_size(view->also_read, 0);
    g_hash_table_remove_all(view->open_counts);
    view_forget_openers(view);
}

void view_forget_openers(struct view *view)
{
    g_hash_table_remove_all(view->openers);
}

void view_set_in_place(struct view *view, bool is_in_place)
{
    if (view->is_in_place == is_in_place)
        return;
    close_stable(view, (struct range){0, GUEST_LIMIT});
    view->is_in_place = false;
    protect_source(view, (struct range){GUEST_FLOOR, GUEST_LIMIT},
                   is_in_place ? PROT_READ | PROT_WRITE : PROT_NONE);
    view->is_in_place = is_in_place;
}

void view_reset(struct view *view)
{
    close_stable(view, (struct range){0, GUEST_LIMIT});
    g_array_set_size(view->frontier, 0);
    g_hash_table_remove_all(view->updaters);
    g_hash_table_remove_all(view->conflicts);
}

static bool open_private(struct view *view, guest_addr address)
{
    guest_addr start = page_floor(address);
    if (!page_is_private_data(memory_page_flags(view->memory, start)) ||
        view->page_count == VIEW_MAX_PRIVATE_PAGES)
        return false;
    if (view_openness(view, start) == VIEW_STABLE) {
        gpointer reader = g_hash_table_lookup(view->openers, GSIZE_TO_POINTER(start));
        /* One that has opened other pages too mostly reads what is never written. */
        if (reader && g_hash_table_lookup(view->open_counts, reader) == GSIZE_TO_POINTER(1))
            g_hash_table_add(view->updaters, reader);
        close_stable(view, page_range(start));
    }

    struct private_page *page = &view->pages[view->page_count];
    view_admit(view, start);
    memory_peek(view->memory, start, page->original, PAGE_BYTES);
    page->address = start;
    memset(page->read, 0, sizeof page->read);
    memcpy(view->data + start, page->original, PAGE_BYTES);
    memset(view->shadow + start, SHADOW_UNTOUCHED, PAGE_BYTES);
    view->slots[start >> PAGE_BITS] = VIEW_PRIVATE + view->page_count++;
    return true;
}

static bool can_be_stable(const struct view *view, guest_addr page)
{
    return page_is_stable(memory_page_flags(view->memory, page)) &&
           view_openness(view, page) == VIEW_CLOSED;
}

/* How far opening `page` may reach: up to the frontier, or within it, away from the main run. */
static struct range room_around(const struct view *view, struct range page)
{
    const struct range *frontier = ranges_items(view->frontier);
    const struct range *thawed = ranges_items(view->thawed);
    size_t next = ranges_search(frontier, view->frontier->len, page.start);
    if (!is_at_frontier(view, page.start))
        return (struct range){next > 0 ? frontier[next - 1].end : 0,
                              next < view->frontier->len ? frontier[next].start : GUEST_LIMIT};
    size_t above = ranges_search(thawed, view->thawed->len, page.start);
    bool upward = above == view->thawed->len || (above > 0 && page.start - thawed[above - 1].end <=
                                                                  thawed[above].start - page.start);
    return upward ? (struct range){page.start, frontier[next].end}
                  : (struct range){frontier[next].start, page.end};
}

static void open_stable(struct view *view, guest_addr address, guest_addr site)
{
    struct range window =
        range_overlap(window_around(view, address), room_around(view, page_range(address)));
    struct range range = page_range(address);
    g_hash_table_insert(view->openers, GSIZE_TO_POINTER(range.start), GSIZE_TO_POINTER(site));
    gsize count = GPOINTER_TO_SIZE(g_hash_table_lookup(view->open_counts, GSIZE_TO_POINTER(site)));
    g_hash_table_insert(view->open_counts, GSIZE_TO_POINTER(site), GSIZE_TO_POINTER(count + 1));
    while (range.start > window.start && can_be_stable(view, range.start - PAGE_BYTES))
        range.start -= PAGE_BYTES;
    while (range.end < window.end && can_be_stable(view, range.end))
        range.end += PAGE_BYTES;
    set_slots(view, range, VIEW_STABLE);
    protect_source(view, range, PROT_READ);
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
    return range_overlap(open, (struct range){window, window + WINDOW_BYTES});
}

const uint8_t *view_fetch(struct view *view, guest_addr page)
{
    unsigned flags = memory_page_flags(view->memory, page);
    if (!(flags & PAGE_EXECUTE) || !page_is_stable(flags))
        return NULL;
    ranges_add(view->code, page_range(page));
    memory_peek(view->memory, page, view->fetched, PAGE_BYTES);
    return view->fetched;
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
