/* traces/csv.c - samples as CSV: a row for each, with decimal numbers. */
#include "traces/items.h"
#include "traces/table.h"

#include <string.h>

enum { FLUSH_BYTES = 1 << 18, LONGEST_DECIMAL = 20 };

struct csv {
    struct output *output;
    struct table_layout layout;
    GString *text;
};

/* The array's name comes first, so no symbol can start a cell and be taken for a formula. */
static void add_headings(struct csv *csv, const char *array, unsigned bits)
{
    for (char *const *name = csv->layout.names; *name; name++) {
        g_autoptr(GString) quoted = g_string_new(*name);
        g_string_replace(quoted, "\"", "\"\"", 0);
        for (unsigned bit = 0; bit < bits; bit++) {
            g_string_append_printf(csv->text, ",\"%s:%s", array, quoted->str);
            if (bits > 1)
                g_string_append_printf(csv->text, ":%u", bit);
            g_string_append_c(csv->text, '"');
        }
    }
}

static void *open_csv(struct output *output, const struct table_layout *layout, GError **error)
{
    struct csv *csv = g_new(struct csv, 1);
    (void)error;
    *csv = (struct csv){output, *layout, g_string_new("instruction,instructions")};
    add_headings(csv, "X", 1);
    add_headings(csv, "Y", 1);
    add_headings(csv, "read_mask", layout->sampling.head != 0);
    add_headings(csv, "write_mask", 1);
    add_headings(csv, "predicted", layout->predictions);
    add_headings(csv, "X_bits", layout->bits ? 64 : 0);
    add_headings(csv, "Y_bits", layout->bits ? 64 : 0);
    g_string_append_c(csv->text, '\n');
    return csv;
}

/* printf would take most of the time. */
static void add_number(GString *text, uint64_t value, char after)
{
    char digits[LONGEST_DECIMAL + 1];
    char *at = digits + LONGEST_DECIMAL;
    *at = after;
    do
        *--at = (char)('0' + value % 10);
    while ((value /= 10) != 0);
    g_string_append_len(text, at, digits + sizeof digits - at);
}

static void add_words(struct csv *csv, const uint64_t *words, unsigned bits)
{
    for (guint i = 0; i < csv->layout.columns->len; i++)
        for (unsigned bit = 0; bit < bits; bit++)
            add_number(csv->text, bits == 1 ? words[i] : words[i] >> bit & 1, ',');
}

static bool flush(void *table, struct progress *progress, GError **error)
{
    struct csv *csv = table;
    bool written = output_write(csv->output, csv->text->str, csv->text->len, error);
    (void)progress;
    g_string_truncate(csv->text, 0);
    return written;
}

static bool add(void *table, const struct sample *sample, const uint64_t *predicted, GError **error)
{
    struct csv *csv = table;
    add_number(csv->text, sample->instruction, ',');
    add_number(csv->text, sample->instructions, ',');
    add_words(csv, sample->before, 1);
    add_words(csv, sample->after, 1);
    add_words(csv, sample->read, csv->layout.sampling.head != 0);
    add_words(csv, sample->written, 1);
    add_words(csv, predicted, csv->layout.predictions);
    add_words(csv, sample->before, csv->layout.bits ? 64 : 0);
    add_words(csv, sample->after, csv->layout.bits ? 64 : 0);
    csv->text->str[csv->text->len - 1] = '\n';
    return csv->text->len < FLUSH_BYTES || flush(csv, NULL, error);
}

static void destroy(void *table)
{
    g_string_free(((struct csv *)table)->text, true);
    g_free(table);
}

const struct table_format csv_format = {".csv", OUTPUT_CSV, open_csv, add, flush, destroy};
