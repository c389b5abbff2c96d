/* traces/table.h - writes samples as a NumPy archive or as CSV, in bounded memory. */
#ifndef ASCVM_TRACES_TABLE_H
#define ASCVM_TRACES_TABLE_H

#include "traces/output.h"
#include "traces/samples.h"

struct table_layout {
    const GArray *columns; /* of word_uses; borrowed, like the names */
    char *const *names;
    struct sampling sampling;
    const char *program_hash;
    bool bits;        /* also one array entry for each bit */
    bool predictions; /* each sample comes with a model's guess */
};

/* `open` returns what the others take. They return false with `error` set. */
struct table_format {
    const char *suffix;
    enum output_kind kind;
    void *(*open)(struct output *output, const struct table_layout *layout, GError **error);
    bool (*add)(void *table, const struct sample *sample, const uint64_t *predicted,
                GError **error);
    bool (*finish)(void *table, struct progress *progress, GError **error);
    void (*destroy)(void *table);
};

extern const struct table_format npz_format, csv_format;

#endif
