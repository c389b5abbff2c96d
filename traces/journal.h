/* traces/journal.h - watches a state, and turns what happens to it into records. */
#ifndef ASCVM_TRACES_JOURNAL_H
#define ASCVM_TRACES_JOURNAL_H

#include "state/sparse.h"
#include "traces/writer.h"

struct journal;

/* Observes the state's memory until it is destroyed. With `masks`, records also say what was read
 * and written. */
struct journal *journal_create(struct trace_writer *writer, struct state *state, bool masks);
void journal_destroy(struct journal *journal);

/* For reads that do not go through the memory's functions, and for registers. */
void journal_note_read(struct journal *journal, guest_addr line, uint64_t mask);
void journal_note_lanes(struct journal *journal, const struct lane_use *use);
void journal_note_pages(struct journal *journal, struct range pages);

/* False once the file has failed. */
bool journal_end_record(struct journal *journal, const struct record_end *end);
/* True if the state differs from what the records say. */
bool journal_has_news(const struct journal *journal);

#endif
