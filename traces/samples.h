/* traces/samples.h - a trace as a table: some words of the state, before and after each sample.
 *
 * In a loop-level trace a *sample* is one unit of one loop. At the other levels it is a record.
 */
#ifndef ASCVM_TRACES_SAMPLES_H
#define ASCVM_TRACES_SAMPLES_H

#include "traces/playback.h"

struct progress;

struct sampling {
    guest_addr head; /* 0 takes every record */
    uint64_t period;
};

/* Picks the loop at `head`, or with 0 the one that covers the most instructions. One with very
 * few units counts for less. */
bool sampling_choose(struct trace_reader *reader, guest_addr head, struct sampling *sampling,
                     GError **error);

/* How a word was used, over all samples. */
struct word_use {
    guest_addr address;
    uint64_t changes;
    uint64_t bytes_read; /* a mask */
};

struct word_usage;

struct word_usage *word_usage_create(void);
void word_usage_destroy(struct word_usage *usage);
/* Returns the number of samples. */
uint64_t word_usage_count(struct word_usage *usage, struct trace_reader *reader,
                          struct sampling sampling, struct progress *progress);

enum column_choice {
    COLUMNS_IN_USE, /* words that change again and again, and registers that change or are read */
    COLUMNS_TO_PREDICT, /* those of them that both change and are read */
};

/* Up to `most` of them, those that change most often. Registers come first, then memory by address.
 */
GArray *word_usage_columns(const struct word_usage *usage, enum column_choice choice, size_t most);

/* Puts a word in its place, unless it is there already, and returns its index. */
guint columns_add(GArray *columns, guest_addr address);

/* The arrays have a word for each column. The masks have the bits that were read or written. */
struct sample {
    uint64_t instruction; /* the run's count at its start */
    uint64_t instructions;
    bool follows; /* it starts where the one before ended */
    const uint64_t *before;
    const uint64_t *after;
    const uint64_t *read;
    const uint64_t *written;
};

/* `columns` are word_uses. `take` returns false to stop. Damage is left in the reader. */
bool samples_each(struct trace_reader *reader, struct sampling sampling, const GArray *columns,
                  bool (*take)(void *context, const struct sample *sample), void *context,
                  struct progress *progress, GError **error);

#endif
