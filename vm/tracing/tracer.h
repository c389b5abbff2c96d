/* vm/tracing/tracer.h - writes the trace of one space. Nothing is speculated meanwhile, so no
 * timing can reach it.
 */
#ifndef ASCVM_VM_TRACING_TRACER_H
#define ASCVM_VM_TRACING_TRACER_H

#include "traces/container.h"
#include "vm/linux/kernel.h"
#include "vm/speculate/options.h"

enum trace_level { TRACE_LOOP, TRACE_BLOCK, TRACE_INSTRUCTION };

struct trace_options {
    enum trace_level level;
    const char *start; /* an instruction count, a symbol or an address; NULL for the beginning */
    uint64_t most_records;
};

struct tracer;

/* Takes over the container. Without one, the run is tracked as for a loop-level trace, and nothing
 * is written. */
struct tracer *tracer_create(struct container_writer *container, struct trace_options options,
                             const struct speculation_options *speculation, struct space *space,
                             struct engine *engine);

/* In place of `engine_run`, with only an exact limit. */
struct stop tracer_run(struct tracer *tracer, uint64_t limit);
/* For an instruction that the kernel has run. */
void tracer_note_system(struct tracer *tracer, const struct instruction *instruction);

/* True once the trace is complete, or has failed. */
bool tracer_is_done(const struct tracer *tracer);
/* Ends the trace, and frees the tracer. */
bool tracer_finish(struct tracer *tracer, GError **error);

#endif
