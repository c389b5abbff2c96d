/* state/shared_pages.c - notices where the file behind shared pages ends, and when code in it
 * changes.
 *
 * A store through another mapping of this memory faults, because such pages are frozen together
 * with the code. Every other writer shows when the code is compared with a copy, after a system
 * call or another process's turn.
 */
#include "state/shared_pages.h"

#include "state/mapped_files.h"
#include "state/placement.h"
#include "state/stability.h"

#include <string.h>

enum { PROBE_BYTES = 16, LOAD_BYTES = 2 };

static __attribute__((naked, noinline)) bool probe(const uint8_t *byte G_GNUC_UNUSED)
{
    __asm__("movl $1, %eax; testb %al, (%rdi); ret");
}

bool memory_catch_probe(ucontext_t *context)
{
    greg_t *registers = context->uc_mcontext.gregs;
    if ((uintptr_t)registers[REG_RIP] - (uintptr_t)probe >= PROBE_BYTES)
        return false;
    registers[REG_RAX] = false;
    registers[REG_RIP] += LOAD_BYTES;
    return true;
}

bool is_present(const struct memory *memory, guest_addr address)
{
    return memory->trusts_files || probe(memory_host(memory, address));
}

guest_addr memory_present_end(struct memory *memory, struct range range)
{
    struct file_mapping *mapping = file_mappings_find(memory->files, page_range(range.start));
    const guest_addr end =
        memory_run_end(memory, range_overlap(range, mapping->range), GUEST_DIFFERENCES);
    guest_addr low = range.start;
    for (guest_addr high = end, page = end - PAGE_BYTES; low < high;
         page = page_floor((low + high) / 2)) {
        if (is_present(memory, page))
            low = page + PAGE_BYTES;
        else
            high = page;
    }
    if (low > range.start)
        mapping->present_page = MAX(mapping->present_page, low - PAGE_BYTES);
    if (low < end && (mapping->absent_page == 0 || low < mapping->absent_page))
        mapping->absent_page = low;
    memory->watches_files = true;
    return low;
}

/* Calls `change` on each run of shared pages that shows a part of a file that `range` does. */
static void change_aliases(struct memory *memory, struct range range,
                           void (*change)(struct memory *, struct range, unsigned flags))
{
    for (const struct file_mapping *own = NULL;
         range.start < range.end && (own = file_mappings_find(memory->files, range));
         range.start = own->range.end) {
        const struct range pages = range_overlap(range, own->range);
        const struct range wanted = {file_mapping_offset(own, pages.start),
                                     file_mapping_offset(own, pages.end)};
        for (guint i = 0; i < memory->files->len; i++) {
            const struct file_mapping *other = file_mappings_item(memory->files, i);
            const struct range shown = {other->offset, other->offset + range_size(other->range)};
            if (!is_same_file(own->file, other->file) || !ranges_overlap(wanted, shown))
                continue;
            const struct range both = range_overlap(wanted, shown);
            const guest_addr start = other->range.start + (both.start - other->offset);
            for (struct range rest = {start, start + range_size(both)}; rest.start < rest.end;) {
                const struct range run = {rest.start, memory_run_end(memory, rest, UINT8_MAX)};
                if (memory_page_flags(memory, run.start) & PAGE_SHARED)
                    change(memory, run, memory_page_flags(memory, run.start));
                rest.start = run.end;
            }
        }
    }
}

static void mark(struct memory *memory, struct range run, unsigned flags)
{
    const bool freezes = (flags & (PAGE_WRITE | PAGE_BORROWED)) == PAGE_WRITE;
    edit_flags(memory, run, UINT8_MAX, PAGE_CODE | (freezes ? PAGE_FROZEN : 0));
    if (!freezes)
        return;
    protect_host(memory, run, PAGE_READ);
    log_change(memory, run, true);
}

void mark_shared_code(struct memory *memory, guest_addr page)
{
    change_aliases(memory, page_range(page), mark);
    g_hash_table_insert(memory->shared_code, GSIZE_TO_POINTER(page),
                        g_memdup2(memory_host(memory, page), PAGE_BYTES));
    memory->watches_files = true;
}

static void release(struct memory *memory, struct range run, unsigned flags)
{
    if (!(flags & PAGE_CODE))
        return;
    edit_flags(memory, run, ~(unsigned)(PAGE_CODE | PAGE_FROZEN), 0);
    log_change(memory, run, true);
    if (flags & PAGE_FROZEN)
        protect_host(memory, run, PAGE_READ | PAGE_WRITE);
    for (guest_addr page = run.start; page < run.end; page += PAGE_BYTES)
        g_hash_table_remove(memory->shared_code, GSIZE_TO_POINTER(page));
}

void release_shared_code(struct memory *memory, struct range range)
{
    if (g_hash_table_size(memory->shared_code) > 0)
        change_aliases(memory, range, release);
}

static void review_ends(struct memory *memory)
{
    for (guint i = 0; i < memory->files->len; i++) {
        struct file_mapping *mapping = file_mappings_item(memory->files, i);
        if ((mapping->present_page != 0 && !is_present(memory, mapping->present_page)) ||
            (mapping->absent_page != 0 && is_present(memory, mapping->absent_page))) {
            mapping->present_page = mapping->absent_page = 0;
            log_change(memory, mapping->range, true);
        }
    }
}

static void review_code(struct memory *memory)
{
    GSList *changed = NULL;
    GHashTableIter pages;
    g_hash_table_iter_init(&pages, memory->shared_code);
    for (gpointer page = NULL, copy = NULL; g_hash_table_iter_next(&pages, &page, &copy);)
        if (!is_present(memory, GPOINTER_TO_SIZE(page)) ||
            memcmp(copy, memory_host(memory, GPOINTER_TO_SIZE(page)), PAGE_BYTES) != 0)
            changed = g_slist_prepend(changed, page);
    for (; changed; changed = g_slist_delete_link(changed, changed))
        release_shared_code(memory, page_range(GPOINTER_TO_SIZE(changed->data)));
}

void memory_review_files(struct memory *memory)
{
    memory->files_may_have_changed = false;
    if (!memory->watches_files)
        return;
    review_ends(memory);
    review_code(memory);
}
