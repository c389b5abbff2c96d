#include "traces/journal.h"

#include "state/ranges.h"

#include <string.h>

/* Few lines are found faster by looking at each. */
enum { MOST_UNINDEXED_LINES = 8 };

struct touched_line {
    guest_addr address;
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
    struct touched_line *lines;
    size_t line_count;
    size_t capacity;
    GHashTable *index; /* address -> place in `lines` + 1 */
    GArray *pages;     /* ranges that may have been read */
};

static struct touched_line *find_line(const struct journal *journal, guest_addr address)
{
    if (journal->line_count > MOST_UNINDEXED_LINES) {
        size_t place = GPOINTER_TO_SIZE(
            g_hash_table_lookup(journal->index, GSIZE_TO_POINTER(address / LINE_BYTES)));
        return place == 0 ? NULL : &journal->lines[place - 1];
    }
    for (size_t i = 0; i < journal->line_count; i++)
        if (journal->lines[i].address == address)
            return &journal->lines[i];
    return NULL;
}

static struct touched_line *line_at(struct journal *journal, guest_addr address)
{
    struct touched_line *line = find_line(journal, address);
    if (line)
        return line;
    if (journal->line_count == journal->capacity) {
        journal->capacity = 2 * journal->capacity + MOST_UNINDEXED_LINES;
        journal->lines = g_renew(struct touched_line, journal->lines, journal->capacity);
    }
    line = &journal->lines[journal->line_count++];
    line->address = address;
    line->read = line->written = line->unrecorded = 0;
    for (size_t i = g_hash_table_size(journal->index);
         journal->line_count > MOST_UNINDEXED_LINES && i < journal->line_count; i++)
        g_hash_table_insert(journal->index,
                            GSIZE_TO_POINTER(journal->lines[i].address / LINE_BYTES),
                            GSIZE_TO_POINTER(i + 1));
    return line;
}

void journal_note_read(struct journal *journal, guest_addr line, uint64_t mask)
{
    struct touched_line *touched = line_at(journal, line);
    touched->read |= mask & ~touched->written;
}

static void will_write(void *context, guest_addr line, uint64_t mask)
{
    struct journal *journal = context;
    struct touched_line *touched = line_at(journal, line);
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
    uint64_t start = (uint64_t)__builtin_ctzll(*mask);
    uint64_t rest = *mask & (*mask + BIT(start));
    struct range run = {start, start + (uint64_t)__builtin_popcountll(*mask ^ rest)};
    *mask = rest;
    return run;
}

/* A run of written bytes is recorded whole if any of them changed. */
static void put_changes(struct journal *journal)
{
    for (struct touched_line *line = journal->lines; line < journal->lines + journal->line_count;
         line++) {
        const uint8_t *now = memory_host(journal->state->memory, line->address);
        while (line->unrecorded != 0) {
            struct range run = take_run(&line->unrecorded);
            if (memcmp(line->old + run.start, now + run.start, run.end - run.start) != 0)
                trace_put_change(journal->writer, line->address + run.start, line->old + run.start,
                                 now + run.start, run.end - run.start);
        }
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
        .index = g_hash_table_new(NULL, NULL),
        .pages = ranges_create()};
    state->memory->observer = &journal->observer;
    return journal;
}

void journal_destroy(struct journal *journal)
{
    journal->state->memory->observer = NULL;
    g_hash_table_unref(journal->index);
    g_array_unref(journal->pages);
    g_free(journal->lines);
    g_free(journal);
}

static void put_mask(struct journal *journal, enum item_tag tag)
{
    struct range joined = {0, 0};
    for (const struct touched_line *line = journal->lines;
         line < journal->lines + journal->line_count; line++) {
        for (uint64_t mask = tag == ITEM_READ ? line->read : line->written; mask != 0;) {
            struct range run = take_run(&mask);
            if (line->address + run.start != joined.end) {
                if (joined.end != 0)
                    trace_put_range(journal->writer, tag, joined, 0);
                joined.start = line->address + run.start;
            }
            joined.end = line->address + run.end;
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
    qsort(journal->lines, journal->line_count, sizeof *journal->lines, compare_addresses);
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
    if (journal->line_count > 0) {
        put_changes(journal);
        if (journal->line_count > MOST_UNINDEXED_LINES)
            g_hash_table_remove_all(journal->index);
        journal->line_count = 0;
    }
    return trace_end_record(journal->writer, end);
}

bool journal_has_news(const struct journal *journal)
{
    return journal->line_count > 0 ||
           memcmp(&journal->state->registers, trace_registers(journal->writer),
                  sizeof(struct registers)) != 0;
}
