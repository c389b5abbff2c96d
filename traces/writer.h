/* traces/writer.h - encodes items, and cuts them into chunks. */
#ifndef ASCVM_TRACES_WRITER_H
#define ASCVM_TRACES_WRITER_H

#include "state/state.h"
#include "traces/container.h"
#include "traces/items.h"

struct trace_writer;

/* Takes over the container, and writes `state` to it as the initial one. */
struct trace_writer *trace_writer_create(struct container_writer *container,
                                         const struct state *state, uint64_t instruction);
/* Adds the counts and the state's hash to `summary`, and frees the writer. */
bool trace_writer_finish(struct trace_writer *writer, const struct state *state, json_t *summary,
                         GError **error);

void trace_put_symbols(struct trace_writer *writer, const json_t *symbols);
void trace_put_change(struct trace_writer *writer, guest_addr address, const uint8_t *old,
                      const uint8_t *now, size_t size);
/* Whatever in the range is not zero. */
void trace_put_fill(struct trace_writer *writer, const struct memory *memory, struct range range);
/* For the tags from ITEM_PROTECT to ITEM_MAYBE_READ. Only the first has flags. */
void trace_put_range(struct trace_writer *writer, enum item_tag tag, struct range range,
                     unsigned flags);

/* How a record ends. */
struct record_end {
    const struct registers *registers;
    /* The lanes that may have changed, besides the registers that have none; NULL for all. */
    const struct lanes *written;
    uint64_t instructions;
    uint64_t arrivals;   /* 0 unless it is a unit */
    const uint8_t *code; /* at the rip that it began with; may be NULL */
    size_t code_size;
};

/* False once the file has failed. */
bool trace_end_record(struct trace_writer *writer, const struct record_end *end);

/* The registers as the last record left them. */
const struct registers *trace_registers(const struct trace_writer *writer);

#endif
