/* state/stability.c - freezes and thaws pages, and logs every end of their stability. */
#include "state/stability.h"

#include "state/placement.h"
#include "state/ranges.h"
#include "state/shared_pages.h"

#define MAX_THAW_AHEAD KIB(512)
#define QUICK_WRITER_MICROSECONDS 50 /* for each page; a slower one hardly notices a fault */
#define THAWS_OF_A_QUICK_WRITER 16   /* where there is no clock to go by */

/* Flags change before the log grows, and bytes only after. So a worker that reads the epoch and
 * then finds a page stable will see any later change in the log. */
void log_change(struct memory *memory, struct range range, bool remapped)
{
    uint64_t epoch = memory_epoch(memory);
    memory->log->ring[epoch % CHANGE_LOG_LENGTH] = (struct change){range, remapped};
    atomic_store(&memory->log->epoch, epoch + 1);
}

bool memory_next_change(const struct memory *memory, uint64_t *epoch, struct change *change)
{
    if (*epoch == memory_epoch(memory))
        return false;
    *change = memory->log->ring[*epoch % CHANGE_LOG_LENGTH];
    atomic_thread_fence(memory_order_acquire);
    uint64_t now = memory_epoch(memory);
    if (now - *epoch >= CHANGE_LOG_LENGTH) {
        *change = (struct change){{0, GUEST_LIMIT}, true};
        *epoch = now;
    } else {
        ++*epoch;
    }
    return true;
}

unsigned edit_flags(struct memory *memory, struct range range, unsigned keep, unsigned set)
{
    uint8_t *pages = (uint8_t *)memory->pages;
    unsigned before = 0;
    for (uint64_t page = range.start >> PAGE_BITS; page < range.end >> PAGE_BITS; page++) {
        before |= pages[page];
        pages[page] = (uint8_t)((pages[page] & keep) | set);
    }
    return before;
}

/* `range` is all frozen. */
static void thaw(struct memory *memory, struct range range)
{
    unsigned before = edit_flags(memory, range, ~(unsigned)(PAGE_FROZEN | PAGE_CODE), 0);
    log_change(memory, range, before & PAGE_CODE);
    memory->scattered_thaws += (memory_page_flags(memory, range.start - 1) &
                                memory_page_flags(memory, range.end) & PAGE_FROZEN) != 0;
    memory->last_thaw = range;
    memory->thaw_count++;
    if (protect_host(memory, range, PAGE_READ | PAGE_WRITE))
        return;
    memory_thaw_data(memory);
    if (!protect_host(memory, range, PAGE_READ | PAGE_WRITE))
        g_error("the host ran out of mappings; raise vm.max_map_count");
}

/* Each thaw costs a fault and may split a host mapping. So a quick sequential writer gets more each
 * time, and scattered writes get larger blocks as they add up. Thawing all the frozen pages
 * around splits nothing. */
static void thaw_around(struct memory *memory, struct range needed, bool more_may_follow)
{
    uint64_t count = memory->scattered_thaws;
    memory->is_short_of_mappings =
        memory->is_short_of_mappings || !has_spare_mappings(memory, HOST_DIFFERENCES);
    uint64_t block = memory->is_short_of_mappings ? GUEST_LIMIT
                     : count < 256                ? PAGE_BYTES
                     : count < 2048               ? KIB(64)
                     : count < 8192               ? MIB(2)
                                                  : GIB(1);
    struct range wish = {needed.start & ~(block - 1), (needed.end + block - 1) & ~(block - 1)};
    uint64_t now = (uint64_t)g_get_monotonic_time();
    memory->thaws_in_order =
        more_may_follow && needed.start == memory->last_thaw.end ? memory->thaws_in_order + 1 : 0;
    if (memory->timeless
            ? memory->thaws_in_order >= THAWS_OF_A_QUICK_WRITER
            : memory->thaws_in_order > 0 &&
                  now - memory->last_thaw_time <
                      QUICK_WRITER_MICROSECONDS * (range_size(memory->last_thaw) / PAGE_BYTES))
        wish.end += MIN(2 * range_size(memory->last_thaw), MAX_THAW_AHEAD);

    const unsigned mask = PAGE_FROZEN | PAGE_CODE;
    while (needed.start > wish.start &&
           (memory_page_flags(memory, needed.start - 1) & mask) == PAGE_FROZEN)
        needed.start -= PAGE_BYTES;
    while (needed.end < wish.end && (memory_page_flags(memory, needed.end) & mask) == PAGE_FROZEN)
        needed.end += PAGE_BYTES;
    thaw(memory, needed);
    memory->last_thaw_time = now;
}

bool memory_thaw_on_fault(struct memory *memory, uintptr_t host_address)
{
    guest_addr address = host_address - memory->base;
    if ((memory_page_flags(memory, address) & (PAGE_FROZEN | PAGE_CODE)) != PAGE_FROZEN)
        return false;
    thaw_around(memory, page_range(address), true);
    return true;
}

static void freeze(struct memory *memory, struct range range)
{
    if (protect_host(memory, range, PAGE_READ))
        edit_flags(memory, range, UINT8_MAX, PAGE_FROZEN);
}

/* Calls `change` on each run of writable, private pages whose other flags in `mask` are `flags`. */
static void change_runs(struct memory *memory, unsigned mask, unsigned flags,
                        void (*change)(struct memory *, struct range))
{
    mask |= PAGE_WRITE | PAGE_SHARED;
    for (guint i = 0; i < memory->mapped->len; i++) {
        for (struct range rest = ranges_items(memory->mapped)[i]; rest.start < rest.end;) {
            struct range run = {rest.start, memory_run_end(memory, rest, mask)};
            if ((memory_page_flags(memory, run.start) & mask) == (PAGE_WRITE | flags))
                change(memory, run);
            rest.start = run.end;
        }
    }
    memory->scattered_thaws = 0;
    memory->is_short_of_mappings = false;
}

void memory_freeze(struct memory *memory)
{
    change_runs(memory, PAGE_FROZEN, 0, freeze);
}

void memory_thaw_data(struct memory *memory)
{
    change_runs(memory, PAGE_FROZEN | PAGE_CODE, PAGE_FROZEN, thaw);
}

void memory_mark_code(struct memory *memory, guest_addr address)
{
    unsigned flags = memory_page_flags(memory, address);
    if (flags & PAGE_CODE)
        return;
    if ((flags & PAGE_SHARED) && !memory->trusts_files) {
        mark_shared_code(memory, page_floor(address));
        return;
    }
    edit_flags(memory, page_range(address), UINT8_MAX, PAGE_CODE);
    if (flags & PAGE_WRITE) {
        freeze(memory, page_range(address));
        log_change(memory, page_range(address), true);
    }
}

static void thaw_all(struct memory *memory, struct range rest, bool more_may_follow)
{
    while (rest.start < rest.end) {
        struct range run = {rest.start, memory_run_end(memory, rest, PAGE_FROZEN | PAGE_SHARED)};
        const unsigned flags = memory_page_flags(memory, run.start);
        if ((flags & PAGE_FROZEN) && (flags & PAGE_SHARED) && !memory->trusts_files)
            release_shared_code(memory, run);
        else if (flags & PAGE_FROZEN)
            thaw_around(memory, run, more_may_follow);
        rest.start = run.end;
    }
}

void memory_thaw(struct memory *memory, struct range range)
{
    thaw_all(memory, range, false);
}

void thaw_for_writer(struct memory *memory, struct range range)
{
    thaw_all(memory, range, true);
}
