/* traces/playback.h - rebuilds a run's states from its trace. */
#ifndef ASCVM_TRACES_PLAYBACK_H
#define ASCVM_TRACES_PLAYBACK_H

#include "traces/reader.h"

struct playback {
    struct trace_reader *reader; /* borrowed */
    struct memory *memory;
    int shared_pages; /* stands in for the files that the run shared */
};

/* Rewinds the reader. */
bool playback_open(struct playback *playback, struct trace_reader *reader, GError **error);
void playback_close(struct playback *playback);

/* Like `trace_next`, and applies the item. It fails the reader if the item does not fit the state.
 */
bool playback_next(struct playback *playback, struct item *item);
struct state playback_state(const struct playback *playback);

#endif
