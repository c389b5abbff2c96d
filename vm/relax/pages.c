#include "vm/relax/pages.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MOST_COPIES = 1 << 17,
    SPARE_COPIES = 1 << 16, /* for what a refused chunk touches before it has stopped */
    MOST_ISLANDS = 8192,    /* each costs the host a mapping or two */
    READ_AHEAD_PAGES = 64,
    COPY_AHEAD_PAGES = 12,
    FEW_COPIES = 16, /* cheaper to keep up to date than to drop */
    AHEAD_LEASE = 2, /* leases are powers of two */
    LONGEST_LEASE = 10,
    WRITE_FAULT = 2, /* in the processor's error code */
};

struct page_list {
    size_t count;
    uint32_t numbers[GUEST_PAGES];
};

struct page_ledger {
    uint8_t owners[GUEST_PAGES]; /* the lane plus one, or 0 */
    uint32_t saved_in[GUEST_PAGES];
    struct page_list owned[LANES];
    struct page_list saved[LANES];
    struct page_list changed; /* by the last merge, in ways that its plan does not cover */
    _Alignas(PAGE_BYTES) uint8_t saved_bytes[GUEST_LIMIT];
};

enum hold { HOLD_NONE, HOLD_READ, HOLD_COPY, HOLD_OWN };

struct page {
    uint8_t hold;
    uint8_t lease;    /* a copy lasts 2^lease rounds, and longer if it is wanted again at once */
    bool came_late;   /* it was first touched while the other lane ran */
    bool is_guess;    /* it was copied ahead, and has not been seen to change */
    uint32_t expires; /* a round */
};

struct lane_pages {
    struct page_ledger *ledger;
    unsigned lane;
    struct memory *memory;
    struct engine *engine;
    bool notes_reads;
    uint8_t *live; /* all of memory, as it really is */
    struct page *table;
    struct page_list *copies;
    uint8_t *twins; /* for each copy, in order, the page as it was when the round began */
    size_t foreign_seen;
    size_t islands;
    uint32_t stretch, round;
    enum page_source source;
    struct page_report report;
    struct sigaction engine_action;
};

/* A signal handler has no other way to find them. */
static struct lane_pages *volatile own_pages;

struct page_ledger *ledger_create(void)
{
    return host_reserve(0, sizeof(struct page_ledger), PROT_READ | PROT_WRITE, MAP_SHARED);
}

void ledger_destroy(struct page_ledger *ledger)
{
    munmap(ledger, sizeof *ledger);
}

static guest_addr address_of(uint64_t number)
{
    return number << PAGE_BITS;
}

static void append(struct page_list *list, uint64_t number)
{
    list->numbers[list->count++] = (uint32_t)number;
}

/* The main run reports a lane's death. */
static void require(bool done)
{
    if (!done)
        _exit(EXIT_FAILURE);
}

static void map_in_place(const struct lane_pages *pages, struct range range, int protection)
{
    require(mmap(memory_host(pages->memory, range.start), range.end - range.start, protection,
                 MAP_SHARED | MAP_FIXED | MAP_NORESERVE, pages->memory->file,
                 (off_t)range.start) != MAP_FAILED);
}

static bool is_foreign(const struct lane_pages *pages, uint64_t number)
{
    return pages->ledger->owners[number] == LANES - pages->lane;
}

static void refuse(struct lane_pages *pages)
{
    pages->report.refused = true;
    engine_interrupt(pages->engine);
}

static void fill_copy(struct lane_pages *pages, size_t index, const uint8_t *memory)
{
    const guest_addr address = address_of(pages->copies->numbers[index]);
    memcpy(memory_host(pages->memory, address), memory + address, PAGE_BYTES);
    memcpy(pages->twins + address_of(index), memory + address, PAGE_BYTES);
    pages->report.copies++;
}

static bool is_like(const struct lane_pages *pages, uint64_t number, unsigned flags)
{
    const unsigned kind = PAGE_PERMISSIONS | PAGE_SHARED;
    return (memory_page_flags(pages->memory, address_of(number)) & kind) == (flags & kind);
}

/* A lane that has worked its way here is likely to go on, and a fault costs more than a copy. */
static uint64_t pages_to_copy(const struct lane_pages *pages, uint64_t number, unsigned flags)
{
    const bool foreign = is_foreign(pages, number);
    uint64_t count = 1;
    if (pages->notes_reads || (foreign && pages->source != SOURCE_LIVE))
        return count;
    while (count < COPY_AHEAD_PAGES && pages->table[number - count].hold == HOLD_COPY &&
           pages->table[number + count].hold < HOLD_COPY && is_like(pages, number + count, flags) &&
           is_foreign(pages, number + count) == foreign)
        count++;
    return count;
}

/* Even a round that must fail gets bytes that hold still, so that it fails alike every time. */
static void make_copies(struct lane_pages *pages, uint64_t number, uint64_t count)
{
    struct page *page = &pages->table[number];
    const bool late = pages->source != SOURCE_LIVE;
    const bool moving = is_foreign(pages, number) && late;
    require(pages->copies->count + count <= MOST_COPIES + SPARE_COPIES &&
            mmap(memory_host(pages->memory, address_of(number)), address_of(count),
                 PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1,
                 0) != MAP_FAILED);
    pages->report.lacked_snapshot |= moving && pages->source == SOURCE_NONE;
    pages->islands += page[-1].hold < HOLD_COPY && page[count].hold < HOLD_COPY;
    if (pages->copies->count >= MOST_COPIES || pages->islands >= MOST_ISLANDS)
        refuse(pages);
    const uint8_t least = count > 1 && is_foreign(pages, number) ? AHEAD_LEASE : 0;
    const uint8_t lease =
        page->expires == pages->round ? (uint8_t)MIN(page->lease + 1, LONGEST_LEASE) : least;
    for (uint64_t i = 0; i < count; i++) {
        append(pages->copies, number + i);
        fill_copy(pages, pages->copies->count - 1,
                  moving ? pages->ledger->saved_bytes : pages->live);
        page[i] = (struct page){HOLD_COPY, lease, late, i > 0, pages->round + (1U << lease)};
    }
}

static bool can_read_in_place(const struct lane_pages *pages, uint64_t number, unsigned flags)
{
    return is_like(pages, number, flags) && pages->table[number].hold == HOLD_NONE &&
           !is_foreign(pages, number);
}

static void open_for_reading(struct lane_pages *pages, uint64_t number, unsigned flags)
{
    const uint64_t window = pages->notes_reads && (flags & PAGE_WRITE) ? 1 : READ_AHEAD_PAGES;
    uint64_t first = number;
    uint64_t end = number + 1;
    while (first % window != 0 && can_read_in_place(pages, first - 1, flags))
        first--;
    while (end % window != 0 && can_read_in_place(pages, end, flags))
        end++;
    for (uint64_t at = first; at < end; at++)
        pages->table[at].hold = HOLD_READ;
    pages->islands +=
        pages->table[first - 1].hold == HOLD_NONE && pages->table[end].hold == HOLD_NONE;
    if (pages->islands >= MOST_ISLANDS)
        refuse(pages);
    require(mprotect(memory_host(pages->memory, address_of(first)), address_of(end - first),
                     PROT_READ) == 0);
}

static void on_fault(int signal, siginfo_t *info, void *context)
{
    struct lane_pages *pages = own_pages;
    const guest_addr address = (uintptr_t)info->si_addr - pages->memory->base;
    const uint64_t number = address >> PAGE_BITS;
    const bool writing = ((ucontext_t *)context)->uc_mcontext.gregs[REG_ERR] & WRITE_FAULT;
    const unsigned flags = memory_page_flags(pages->memory, address);
    if (info->si_code != SEGV_ACCERR || !(flags & (writing ? PAGE_WRITE : PAGE_READ)) ||
        pages->table[number].hold > (writing ? HOLD_READ : HOLD_NONE)) {
        pages->engine_action.sa_sigaction(signal, info, context);
        return;
    }
    pages->report.faults++;
    if (flags & PAGE_SHARED)
        refuse(pages);
    if (writing || is_foreign(pages, number))
        make_copies(pages, number, pages_to_copy(pages, number, flags));
    else
        open_for_reading(pages, number, flags);
}

struct lane_pages *pages_create(struct page_ledger *ledger, unsigned lane, struct memory *memory,
                                struct engine *engine, bool notes_reads)
{
    const int read_write = PROT_READ | PROT_WRITE;
    const struct lane_pages pages = {
        .ledger = ledger,
        .lane = lane,
        .memory = memory,
        .engine = engine,
        .notes_reads = notes_reads,
        .live = mmap(NULL, GUEST_LIMIT, read_write, MAP_SHARED | MAP_NORESERVE, memory->file, 0),
        .table = host_reserve(0, (GUEST_PAGES + 1) * sizeof(struct page), read_write, MAP_PRIVATE),
        .copies = host_reserve(0, sizeof(struct page_list), read_write, MAP_PRIVATE),
        .twins = host_reserve(0, address_of(MOST_COPIES + SPARE_COPIES), read_write, MAP_PRIVATE),
    };
    if (pages.live == MAP_FAILED || !pages.table || !pages.copies || !pages.twins)
        return NULL;
    own_pages = g_memdup2(&pages, sizeof pages);
    pages_reset(own_pages);
    sigaction(SIGSEGV,
              &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK},
              &own_pages->engine_action);
    return own_pages;
}

void pages_reset(struct lane_pages *pages)
{
    struct page_list *owned = &pages->ledger->owned[pages->lane];
    for (size_t i = 0; i < owned->count; i++)
        pages->ledger->owners[owned->numbers[i]] = 0;
    owned->count = pages->copies->count = pages->foreign_seen = pages->islands = 0;
    pages->round++;
    madvise(pages->table, GUEST_PAGES * sizeof(struct page), MADV_DONTNEED);
    map_in_place(pages, (struct range){GUEST_FLOOR, GUEST_LIMIT}, PROT_NONE);
}

static void save(struct lane_pages *pages, uint64_t number)
{
    struct page_ledger *ledger = pages->ledger;
    if (ledger->saved_in[number] == pages->stretch)
        return;
    memcpy(ledger->saved_bytes + address_of(number), pages->live + address_of(number), PAGE_BYTES);
    ledger->saved_in[number] = pages->stretch;
    append(&ledger->saved[pages->lane], number);
}

void pages_begin_stretch(struct lane_pages *pages)
{
    const struct page_list *owned = &pages->ledger->owned[pages->lane];
    pages->stretch++;
    pages->ledger->saved[pages->lane].count = 0;
    for (size_t i = 0; i < owned->count; i++)
        save(pages, owned->numbers[i]);
}

void pages_begin_round(struct lane_pages *pages)
{
    const struct page_list *foreign = &pages->ledger->owned[LANES - 1 - pages->lane];
    pages->report = (struct page_report){0};
    for (; pages->foreign_seen < foreign->count; pages->foreign_seen++) {
        const uint64_t number = foreign->numbers[pages->foreign_seen];
        if (pages->table[number].hold == HOLD_READ) {
            pages->table[number].hold = HOLD_NONE;
            map_in_place(pages, page_range(address_of(number)), PROT_NONE);
        }
    }
    for (size_t i = 0; i < pages->copies->count; i++)
        fill_copy(pages, i, pages->live);
}

void pages_set_source(struct lane_pages *pages, enum page_source source)
{
    pages->source = source;
}

struct page_report pages_report(const struct lane_pages *pages)
{
    return pages->report;
}

bool pages_were_stale(const struct lane_pages *pages, const struct relaxed_plan *plan)
{
    const struct page_list *changed = &pages->ledger->changed;
    for (size_t i = 0; i < changed->count; i++)
        if (pages->table[changed->numbers[i]].hold != HOLD_NONE)
            return true;
    for (size_t i = 0; i < pages->copies->count; i++) {
        const guest_addr address = address_of(pages->copies->numbers[i]);
        if (relaxed_differs(plan, address, PAGE_BYTES, pages->twins + address_of(i),
                            pages->live + address))
            return true;
    }
    return false;
}

/* In a page that the second lane writes in place, the later chunk's changes are already there. */
static bool merge_copy(const struct lane_pages *pages, const struct relaxed_plan *plan,
                       size_t index)
{
    const uint64_t number = pages->copies->numbers[index];
    const guest_addr address = address_of(number);
    const uint8_t *twin = pages->twins + address_of(index);
    const uint8_t *copy = memory_host(pages->memory, address);
    uint8_t *live = pages->live + address;
    if (pages->lane > 0 || !is_foreign(pages, number))
        return relaxed_merge(plan, address, PAGE_BYTES, twin, copy, live);
    uint8_t later[PAGE_BYTES];
    memcpy(later, live, PAGE_BYTES);
    memcpy(live, copy, PAGE_BYTES);
    return relaxed_merge(plan, address, PAGE_BYTES, twin, later, live);
}

bool pages_merge(struct lane_pages *pages, const struct relaxed_plan *plan)
{
    pages->ledger->changed.count = 0;
    for (size_t i = 0; i < pages->copies->count; i++) {
        const uint64_t number = pages->copies->numbers[i];
        const guest_addr address = address_of(number);
        const uint8_t *twin = pages->twins + address_of(i);
        const uint8_t *copy = memory_host(pages->memory, address);
        if (memcmp(twin, copy, PAGE_BYTES) == 0)
            continue;
        pages->table[number].is_guess = false;
        save(pages, number);
        if (relaxed_differs(plan, address, PAGE_BYTES, twin, copy))
            append(&pages->ledger->changed, number);
        if (!merge_copy(pages, plan, i))
            return false;
    }
    return true;
}

void pages_overwrite(struct lane_pages *pages, const struct relaxed_plan *plan)
{
    for (const struct relaxed_item *item = plan->items; item < plan->items + plan->item_count;
         item++) {
        for (guest_addr at = item->range.start; item->is_overwritten && at < item->range.end;
             at++) {
            if (pages->table[at >> PAGE_BITS].hold == HOLD_COPY) {
                save(pages, at >> PAGE_BITS);
                pages->live[at] = *memory_host(pages->memory, at);
            }
        }
    }
}

/* Neighbours that change alike are mapped in one call. */
struct remapping_run {
    struct range range;
    int protection;
};

static void remap_later(const struct lane_pages *pages, struct remapping_run *run,
                        struct range range, int protection)
{
    if (range.start == run->range.end && protection == run->protection) {
        run->range.end = range.end;
        return;
    }
    if (run->range.start < run->range.end)
        map_in_place(pages, run->range, run->protection);
    *run = (struct remapping_run){range, protection};
}

void pages_end_round(struct lane_pages *pages, bool takes_over)
{
    struct remapping_run run = {{0, 0}, PROT_NONE};
    const bool is_crowded = pages->notes_reads || pages->copies->count > FEW_COPIES;
    size_t kept = 0;
    pages->round++;
    for (size_t i = 0; i < pages->copies->count; i++) {
        const uint32_t number = pages->copies->numbers[i];
        struct page *page = &pages->table[number];
        const bool foreign = is_foreign(pages, number);
        if (takes_over && !foreign && !page->is_guess) {
            save(pages, number);
            page->hold = HOLD_OWN;
            pages->ledger->owners[number] = (uint8_t)(pages->lane + 1);
            append(&pages->ledger->owned[pages->lane], number);
            remap_later(pages, &run, page_range(address_of(number)), PROT_READ | PROT_WRITE);
        } else if (is_crowded && page->expires <= pages->round &&
                   !(foreign && page->came_late && !page->is_guess)) {
            page->hold = HOLD_NONE;
            pages->islands -=
                pages->islands > 0 && page[-1].hold < HOLD_COPY && page[1].hold < HOLD_COPY;
            remap_later(pages, &run, page_range(address_of(number)), PROT_NONE);
        } else {
            pages->copies->numbers[kept++] = number;
        }
    }
    remap_later(pages, &run, (struct range){0, 0}, PROT_NONE);
    pages->copies->count = kept;
}

void pages_undo(struct lane_pages *pages)
{
    for (size_t lane = 0; lane < LANES; lane++) {
        const struct page_list *saved = &pages->ledger->saved[lane];
        for (size_t i = 0; i < saved->count; i++) {
            const guest_addr address = address_of(saved->numbers[i]);
            memcpy(pages->live + address, pages->ledger->saved_bytes + address, PAGE_BYTES);
        }
    }
}
