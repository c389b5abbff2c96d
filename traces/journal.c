#include "traces/journal.h"

#include "state/ranges.h"
#include "traces/line_table.h"

#include <string.h>

struct touched_line {
    uint64_t read;
    uint64_t written;
    uint64_t unrecorded; /* bytes written since `old` was taken */
    uint8_t old[LINE_BYTES];
};

struct journal {
    struct memory_observer observer;
    struct trace_writer *writer;
    struct state *state;
    bool masks;
    struct line_table lines; /* of touched_lines */
    GArray *pages;           /* ranges that may have been read */
};

void journal_note_read(struct journal *journal, guest_addr line, uint64_t mask)
{
    struct touched_line *touched = line_table_at(&journal->lines, line);
    touched->read |= mask & ~touched->written;
}

static void will_write(void *context, guest_addr line, uint64_t mask)
{
    struct journal *journal = context;
    struct touched_line *touched = line_table_at(&journal->lines, line);
    touched->written |= mask;
    if (is_register_address(line))
        return;
    if (touched->unrecorded == 0)
        memcpy(touched->old, memory_host(journal->state->memory, line), LINE_BYTES);
    touched->unrecorded |= mask;
}

static void was_read(void *context, guest_addr line, uint64_t mask)
{
    struct journal *journal = context;
    if (memory_page_flags(journal->state->memory, line) & PAGE_WRITE)
        journal_note_read(journal, line, mask);
}

void journal_note_lanes(struct journal *journal, const struct lane_use *use)
{
    uint64_t read[REGISTER_LINES];
    uint64_t written[REGISTER_LINES];
    lane_use_to_byte_masks(use, read, written);
    for (size_t i = 0; i < REGISTER_LINES; i++) {
        journal_note_read(journal, REGISTER_PAGE + i * LINE_BYTES, read[i]);
        will_write(journal, REGISTER_PAGE + i * LINE_BYTES, written[i]);
    }
}

void journal_note_pages(struct journal *journal, struct range pages)
{
    while (pages.start < pages.end) {
        struct range run = {pages.start, memory_run_end(journal->state->memory, pages, PAGE_WRITE)};
        if (memory_page_flags(journal->state->memory, run.start) & PAGE_WRITE)
            ranges_add(journal->pages, run);
        pages.start = run.end;
    }
}

/* Removes the lowest run of set bits, and returns their numbers. */
static struct range take_run(uint64_t *mask)
{
    const uint64_t start = (uint64_t)__builtin_ctzll(*mask);
    const uint64_t carried = *mask + BIT(start);
    *mask &= carried;
    return (struct range){start, carried == 0 ? 64 : (uint64_t)__builtin_ctzll(carried)};
}

/* A run of written bytes is recorded whole if any of them changed. */
static void put_line_changes(struct journal *journal, guest_addr address, struct touched_line *line)
{
    const uint8_t *now = memory_host(journal->state->memory, address);
    const uint64_t changed = line->unrecorded != 0 ? line_differences(line->old, now) : 0;
    while (line->unrecorded != 0) {
        const struct range run = take_run(&line->unrecorded);
        if ((changed & low_bits(run.end)) >> run.start != 0)
            trace_put_change(journal->writer, address + run.start, line->old + run.start,
                             now + run.start, run.end - run.start);
    }
}

static void put_changes(struct journal *journal)
{
    for (guint i = 0; i < journal->lines.pages->len; i++) {
        const struct table_page *page = journal->lines.pages->pdata[i];
        FOR_EACH_BIT(line, page->lines)
            put_line_changes(journal, page->address + line * LINE_BYTES,
                             line_table_item(&journal->lines, page, line));
    }
}

static void will_remap(void *context, enum remapping how, struct range range, unsigned flags)
{
    static const enum item_tag tags[] = {
        [REMAP_PROTECT] = ITEM_PROTECT, [REMAP_UNMAP] = ITEM_UNMAP, [REMAP_ZERO] = ITEM_ZERO};
    struct journal *journal = context;
    put_changes(journal);
    trace_put_range(journal->writer, tags[how], range, flags);
}

static void was_filled(void *context, struct range range)
{
    struct journal *journal = context;
    trace_put_fill(journal->writer, journal->state->memory, range);
}

struct journal *journal_create(struct trace_writer *writer, struct state *state, bool masks)
{
    struct journal *journal = g_new(struct journal, 1);
    *journal = (struct journal){
        .observer = {journal, masks ? was_read : NULL, will_write, will_remap, was_filled},
        .writer = writer,
        .state = state,
        .masks = masks,
        .pages = ranges_create()};
    line_table_open(&journal->lines, sizeof(struct touched_line));
    state->memory->observer = &journal->observer;
    return journal;
}

void journal_destroy(struct journal *journal)
{
    journal->state->memory->observer = NULL;
    line_table_close(&journal->lines);
    g_array_unref(journal->pages);
    g_free(journal);
}

/* Extends `joined` by the bytes in `mask`, and writes out each range that they do not continue. */
static void join_ranges(struct journal *journal, enum item_tag tag, struct range *joined,
                        guest_addr line, uint64_t mask)
{
    while (mask != 0) {
        const struct range run = take_run(&mask);
        if (line + run.start != joined->end) {
            if (joined->end != 0)
                trace_put_range(journal->writer, tag, *joined, 0);
            joined->start = line + run.start;
        }
        joined->end = line + run.end;
    }
}

static void put_mask(struct journal *journal, enum item_tag tag)
{
    struct range joined = {0, 0};
    for (guint i = 0; i < journal->lines.pages->len; i++) {
        const struct table_page *page = journal->lines.pages->pdata[i];
        FOR_EACH_BIT(index, page->lines) {
            const struct touched_line *line = line_table_item(&journal->lines, page, index);
            join_ranges(journal, tag, &joined, page->address + index * LINE_BYTES,
                        tag == ITEM_READ ? line->read : line->written);
        }
    }
    if (joined.end != 0)
        trace_put_range(journal->writer, tag, joined, 0);
}

static void put_masks(struct journal *journal, const struct registers *registers)
{
    /* The kernel writes to registers without saying so. */
    for (size_t at = 0; at < sizeof *registers; at += LINE_BYTES)
        will_write(journal, REGISTER_PAGE + at,
                   line_differences((const uint8_t *)registers + at,
                                    (const uint8_t *)trace_registers(journal->writer) + at));
    line_table_sort(&journal->lines);
    put_mask(journal, ITEM_READ);
    put_mask(journal, ITEM_WRITTEN);
    for (guint i = 0; i < journal->pages->len; i++)
        trace_put_range(journal->writer, ITEM_MAYBE_READ, ranges_items(journal->pages)[i], 0);
    g_array_set_size(journal->pages, 0);
}

bool journal_end_record(struct journal *journal, const struct record_end *end)
{
    if (journal->masks)
        put_masks(journal, end->registers);
    if (journal->lines.count > 0) {
        put_changes(journal);
        line_table_clear(&journal->lines);
    }
    return trace_end_record(journal->writer, end);
}

bool journal_has_news(const struct journal *journal)
{
    return journal->lines.count > 0 ||
           memcmp(&journal->state->registers, trace_registers(journal->writer),
                  sizeof(struct registers)) != 0;
}
