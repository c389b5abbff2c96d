/* traces/reader.h - decodes a trace item by item, holding one chunk at a time. */
#ifndef ASCVM_TRACES_READER_H
#define ASCVM_TRACES_READER_H

#include "state/state.h"
#include "traces/container.h"
#include "traces/items.h"

struct trace_reader {
    struct container *container;
    struct registers registers; /* with the items so far applied */
    uint64_t record;            /* how many have ended */
    uint64_t instruction;
    bool in_initial_state; /* the last item was part of it */
    GError *failure;

    size_t next_chunk;
    GByteArray *bytes;
    struct cursor cursor;
    guest_addr last_address;
    uint64_t word[2]; /* the old value and the flips of a register */
};

/* Starts before the items of the initial state. */
struct trace_reader *trace_open(const char *path, GError **error);
void trace_close(struct trace_reader *reader);
/* Closes it. False, with `error` set, if reading had failed. */
bool trace_finish(struct trace_reader *reader, GError **error);

/* The item lasts until the next call. False at the end, and on a failure. */
bool trace_next(struct trace_reader *reader, struct item *item);
void trace_rewind(struct trace_reader *reader);
/* Moves to the start of a record, or to the end if there are fewer. Items in the same chunk that
 * are skipped go to `skipped`, which may be NULL. */
void trace_seek(struct trace_reader *reader, uint64_t record,
                void (*skipped)(void *context, const struct item *item), void *context);
/* The share of the file that has been read. */
double trace_progress(const struct trace_reader *reader);
/* Fails the reader, blaming the current chunk. Returns false. */
bool trace_refuse(struct trace_reader *reader, const char *how);

/* A string of the manifest, or "". */
const char *trace_manifest_text(const struct trace_reader *reader, const char *key);

#endif
