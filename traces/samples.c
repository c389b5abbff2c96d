#include "traces/samples.h"

#include "state/failure.h"
#include "state/progress.h"
#include "state/ranges.h"
#include "traces/line_table.h"

#include <inttypes.h>
#include <string.h>

enum { WORD_BYTES = sizeof(uint64_t), LINE_WORDS = LINE_BYTES / WORD_BYTES, ENOUGH_UNITS = 64 };

struct loop_tally {
    struct sampling sampling;
    uint64_t instructions;
    uint64_t units;
};

static void tally_loop(GArray *loops, struct sampling sampling, uint64_t instructions)
{
    for (guint i = loops->len; i-- > 0;) {
        struct loop_tally *loop = &g_array_index(loops, struct loop_tally, i);
        if (loop->sampling.head == sampling.head && loop->sampling.period == sampling.period) {
            loop->instructions += instructions;
            loop->units++;
            return;
        }
    }
    g_array_append_vals(loops, &(struct loop_tally){sampling, instructions, 1}, 1);
}

bool sampling_choose(struct trace_reader *reader, guest_addr head, struct sampling *sampling,
                     GError **error)
{
    const char *path = reader->container->path;
    g_autoptr(GArray) loops = g_array_new(false, false, sizeof(struct loop_tally));
    *sampling = (struct sampling){0};
    if (strcmp(trace_manifest_text(reader, "level"), "loop") != 0)
        return head == 0 ||
               fail(error, STATUS_FAILED, "%s has no loops; make it with --trace-level loop", path);

    trace_seek(reader, 0, NULL, NULL);
    for (struct item item; trace_next(reader, &item);)
        if (item.tag == ITEM_END_UNIT && (head == 0 || head == reader->registers.rip))
            tally_loop(loops, (struct sampling){reader->registers.rip, item.number},
                       item.instructions);
    uint64_t most = 0;
    for (guint i = 0; i < loops->len; i++) {
        const struct loop_tally *loop = &g_array_index(loops, struct loop_tally, i);
        const uint64_t merit = loop->instructions * MIN(loop->units, ENOUGH_UNITS);
        if (merit > most)
            *sampling = loop->sampling;
        most = MAX(most, merit);
    }
    if (reader->failure)
        return fail(error, STATUS_FAILED, "%s", reader->failure->message);
    if (sampling->head == 0 && head != 0)
        return fail(error, STATUS_FAILED,
                    "%s has no units of a loop at 0x%" PRIx64
                    "; `ascvm trace info` lists its loops, and --at traces one",
                    path, head);
    return sampling->head != 0 ||
           fail(error, STATUS_FAILED,
                "%s has no units of any loop; trace a longer run, or with --period 1", path);
}

static bool is_sample(const struct trace_reader *reader, const struct item *end,
                      struct sampling sampling)
{
    return sampling.head == 0 ||
           (end->tag == ITEM_END_UNIT && reader->registers.rip == sampling.head &&
            end->number == sampling.period);
}

struct line_use {
    uint64_t read;
    uint32_t changes[LINE_WORDS];
};

struct word_usage {
    struct line_table lines; /* of line_uses, for lines that change and for registers */
    GArray *changed;         /* the ranges of words that the current record changes */
    GArray *read;            /* the ranges that it reads */
};

struct word_usage *word_usage_create(void)
{
    struct word_usage usage = {.changed = ranges_create(), .read = ranges_create()};
    line_table_open(&usage.lines, sizeof(struct line_use));
    return g_memdup2(&usage, sizeof usage);
}

void word_usage_destroy(struct word_usage *usage)
{
    line_table_close(&usage->lines);
    g_array_unref(usage->changed);
    g_array_unref(usage->read);
    g_free(usage);
}

static void note_changed_word(struct word_usage *usage, guest_addr word)
{
    struct range *last =
        usage->changed->len > 0 ? &ranges_items(usage->changed)[usage->changed->len - 1] : NULL;
    if (last && last->start <= word && word <= last->end)
        last->end = MAX(last->end, word + WORD_BYTES);
    else
        g_array_append_vals(usage->changed, &(struct range){word, word + WORD_BYTES}, 1);
}

static void note_changes(struct word_usage *usage, const struct item *item)
{
    for (size_t i = 0; i < item->size; i++) {
        if (item->flips[i] == 0)
            continue;
        const guest_addr word = (item->address + i) / WORD_BYTES * WORD_BYTES;
        note_changed_word(usage, word);
        i = word + WORD_BYTES - 1 - item->address;
    }
}

static void count_changes(struct word_usage *usage, struct range words)
{
    while (words.start < words.end) {
        struct line_use *line = line_table_at(&usage->lines, words.start);
        do {
            uint32_t *changes = &line->changes[words.start % LINE_BYTES / WORD_BYTES];
            *changes += *changes < UINT32_MAX;
            words.start += WORD_BYTES;
        } while (words.start < words.end && words.start % LINE_BYTES != 0);
    }
}

static void count_reads(struct word_usage *usage, struct range rest)
{
    for (uint64_t part = 0; rest.start < rest.end; rest.start += part) {
        const struct table_page *page = line_table_page(&usage->lines, rest.start);
        const bool counts = is_register_address(rest.start) ||
                            (page && (page->lines & BIT(rest.start % PAGE_BYTES / LINE_BYTES)));
        part = bytes_in_page(rest.start, rest.end - rest.start);
        if (page || counts)
            part = MIN(part, LINE_BYTES - rest.start % LINE_BYTES);
        if (counts)
            ((struct line_use *)line_table_at(&usage->lines, rest.start))->read |=
                low_bits(part) << rest.start % LINE_BYTES;
    }
}

static void count_sample(struct word_usage *usage)
{
    for (guint i = 0; i < usage->changed->len; i++)
        count_changes(usage, ranges_items(usage->changed)[i]);
    for (guint i = 0; i < usage->read->len; i++)
        count_reads(usage, ranges_items(usage->read)[i]);
}

uint64_t word_usage_count(struct word_usage *usage, struct trace_reader *reader,
                          struct sampling sampling, struct progress *progress)
{
    uint64_t samples = 0;
    trace_seek(reader, 0, NULL, NULL);
    for (struct item item; trace_next(reader, &item);) {
        if (item.flips)
            note_changes(usage, &item);
        else if (item.tag == ITEM_READ)
            g_array_append_vals(usage->read,
                                &(struct range){item.address, item.address + item.size}, 1);
        if (!item_ends_record(&item))
            continue;
        if (is_sample(reader, &item, sampling)) {
            count_sample(usage);
            samples++;
        }
        usage->changed->len = usage->read->len = 0;
        progress_show(progress, "finding the words that change", trace_progress(reader));
    }
    return samples;
}

static bool is_column(const struct word_use *word, enum column_choice choice)
{
    bool in_register = is_register_address(word->address);
    bool moves = word->changes > (in_register ? 0 : 1);
    /* Every unit counts as reading rip, the segment bases and MXCSR. */
    bool is_read =
        word->bytes_read != 0 &&
        !range_holds((struct range){REGISTER_ADDRESS(rip), REGISTER_ADDRESS(flags)}, word->address);
    return choice == COLUMNS_TO_PREDICT ? moves && is_read : moves || (in_register && is_read);
}

static gint in_column_order(gconstpointer a, gconstpointer b)
{
    const guest_addr left = ((const struct word_use *)a)->address ^ REGISTER_PAGE;
    const guest_addr right = ((const struct word_use *)b)->address ^ REGISTER_PAGE;
    return compare_addresses(&left, &right);
}

static gint busiest_first(gconstpointer a, gconstpointer b)
{
    const struct word_use *left = a;
    const struct word_use *right = b;
    bool same_kind = is_register_address(left->address) == is_register_address(right->address);
    return same_kind && left->changes != right->changes ? (left->changes < right->changes ? 1 : -1)
                                                        : in_column_order(a, b);
}

static void keep_busiest(GArray *columns, size_t most)
{
    g_array_sort(columns, busiest_first);
    g_array_set_size(columns, (guint)MIN(columns->len, most));
}

GArray *word_usage_columns(const struct word_usage *usage, enum column_choice choice, size_t most)
{
    GArray *columns = g_array_new(false, false, sizeof(struct word_use));
    for (guint p = 0; p < usage->lines.pages->len; p++) {
        const struct table_page *page = usage->lines.pages->pdata[p];
        FOR_EACH_BIT(index, page->lines) {
            const struct line_use *line = line_table_item(&usage->lines, page, index);
            for (size_t i = 0; i < LINE_WORDS; i++) {
                struct word_use word = {page->address + index * LINE_BYTES + i * WORD_BYTES,
                                        line->changes[i], line->read >> i * WORD_BYTES & 0xff};
                if (is_column(&word, choice))
                    g_array_append_val(columns, word);
            }
        }
        if (columns->len / 2 > most)
            keep_busiest(columns, most);
    }
    keep_busiest(columns, most);
    g_array_sort(columns, in_column_order);
    return columns;
}

guint columns_add(GArray *columns, guest_addr address)
{
    const struct word_use word = {.address = address};
    guint index = 0;
    while (index < columns->len &&
           in_column_order(&g_array_index(columns, struct word_use, index), &word) < 0)
        index++;
    if (index == columns->len || g_array_index(columns, struct word_use, index).address != address)
        g_array_insert_val(columns, index, word);
    return index;
}

/* The columns are in order once their addresses are turned, so that the registers come first. */
static void mark(const GArray *columns, uint64_t *masks, const struct item *item)
{
    const struct word_use *words = (const struct word_use *)(void *)columns->data;
    const guest_addr start = item->address ^ REGISTER_PAGE;
    size_t index = 0;
    for (size_t high = columns->len; index < high;) {
        size_t middle = (index + high) / 2;
        if ((words[middle].address ^ REGISTER_PAGE) + WORD_BYTES <= start)
            index = middle + 1;
        else
            high = middle;
    }
    for (; index < columns->len && (words[index].address ^ REGISTER_PAGE) < start + item->size;
         index++) {
        guest_addr word = words[index].address ^ REGISTER_PAGE;
        struct range part = range_overlap((struct range){word, word + WORD_BYTES},
                                          (struct range){start, start + item->size});
        masks[index] |= low_bits(8 * (part.end - part.start)) << 8 * (part.start - word);
    }
}

static void read_columns(const struct playback *playback, const GArray *columns, uint64_t *values)
{
    for (guint i = 0; i < columns->len; i++) {
        guest_addr address = g_array_index(columns, struct word_use, i).address;
        if (is_register_address(address))
            values[i] = ((const uint64_t *)&playback->reader
                             ->registers)[(address - REGISTER_PAGE) / WORD_BYTES];
        else if (!memory_read(playback->memory, address, &values[i], WORD_BYTES))
            values[i] = 0;
    }
}

bool samples_each(struct trace_reader *reader, struct sampling sampling, const GArray *columns,
                  bool (*take)(void *context, const struct sample *sample), void *context,
                  struct progress *progress, GError **error)
{
    const size_t count = columns->len;
    g_autofree uint64_t *before = g_new0(uint64_t, 4 * count + 1);
    uint64_t *after = before + count;
    uint64_t *read = after + count;
    uint64_t *written = read + count;
    struct sample sample = {.before = before, .after = after, .read = read, .written = written};
    struct playback playback;
    if (!playback_open(&playback, reader, error))
        return false;

    bool going = true;
    for (struct item item; going && playback_next(&playback, &item);) {
        /* The last item of the initial state cannot be told from the others. */
        if (reader->in_initial_state && reader->cursor.at == reader->cursor.end)
            read_columns(&playback, columns, before);
        if (item.tag == ITEM_READ || item.tag == ITEM_MAYBE_READ)
            mark(columns, read, &item);
        else if (item.tag == ITEM_WRITTEN || (item.flips && sampling.head == 0))
            mark(columns, written, &item);
        if (!item_ends_record(&item))
            continue;
        read_columns(&playback, columns, after);
        sample.instruction = reader->instruction - item.instructions;
        sample.instructions = item.instructions;
        going = !is_sample(reader, &item, sampling) || take(context, &sample);
        sample.follows = is_sample(reader, &item, sampling);
        memcpy(before, after, count * sizeof *before);
        memset(read, 0, 2 * count * sizeof *read);
        progress_show(progress, "reading the samples", trace_progress(reader));
    }
    playback_close(&playback);
    return true;
}
