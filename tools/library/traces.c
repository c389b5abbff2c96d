/* tools/library/traces.c - a trace, record by record. */
#include "tools/library/ascvm.h"
#include "traces/playback.h"

#include <string.h>

struct ascvm_trace {
    struct trace_reader *reader;
    struct playback playback;
    GError *error; /* of opening */
};

struct ascvm_trace *ascvm_trace_open(const char *path)
{
    struct ascvm_trace *trace = g_new0(struct ascvm_trace, 1);
    trace->reader = trace_open(path, &trace->error);
    if (trace->reader)
        playback_open(&trace->playback, trace->reader, &trace->error);
    return trace;
}

void ascvm_trace_close(struct ascvm_trace *trace)
{
    if (!trace)
        return;
    if (!trace->error)
        playback_close(&trace->playback);
    if (trace->reader)
        trace_close(trace->reader);
    g_clear_error(&trace->error);
    g_free(trace);
}

bool ascvm_trace_next(struct ascvm_trace *trace, struct ascvm_record *record)
{
    for (struct item item; !trace->error && playback_next(&trace->playback, &item);) {
        if (!item_ends_record(&item))
            continue;
        *record = (struct ascvm_record){item.instructions,
                                        item.tag == ITEM_END_UNIT ? item.number : 0,
                                        trace->reader->registers.rip,
                                        {0}};
        memcpy(record->gpr, trace->reader->registers.gpr, sizeof record->gpr);
        return true;
    }
    return false;
}

bool ascvm_trace_read(const struct ascvm_trace *trace, uint64_t address, void *bytes, size_t size)
{
    return !trace->error && memory_read(trace->playback.memory, address, bytes, size);
}

const char *ascvm_trace_error(const struct ascvm_trace *trace)
{
    const GError *error = trace->error ? trace->error : trace->reader->failure;
    return error                               ? error->message
           : trace->reader->container->summary ? NULL
                                               : "the trace is truncated";
}
