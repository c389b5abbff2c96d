#include "vm/tracing/tracer.h"

#include "state/failure.h"
#include "vm/tracing/tracked_run.h"

#include <string.h>

enum { LONGEST_BLOCK_BYTES = 4096, STEPS_BETWEEN_CHECKS = 1 << 16 };

struct tracer {
    struct trace_options options;
    struct speculation_options speculation;
    struct space *space;
    struct engine *engine;
    struct container_writer *container;
    enum { WAITING, TRACING, DONE } status;
    GError *failure;

    uint64_t start_count;     /* UNLIMITED if it starts at an address */
    guest_addr start_address; /* 0 until its symbol has been found */

    struct trace_writer *writer;
    struct journal *journal;
    struct tracked_run *tracked; /* at loop level */
    size_t tables_written;

    bool any_may_differ; /* registers have changed in ways that no lanes describe */

    /* At block level, the record so far. */
    uint64_t instructions;
    struct lanes written;
    size_t code_size;
    uint8_t code[LONGEST_BLOCK_BYTES + MAX_INSTRUCTION_BYTES];
};

struct tracer *tracer_create(struct container_writer *container, struct trace_options options,
                             const struct speculation_options *speculation, struct space *space,
                             struct engine *engine)
{
    struct tracer *tracer = g_new(struct tracer, 1);
    *tracer = (struct tracer){.options = options,
                              .speculation = *speculation,
                              .space = space,
                              .engine = engine,
                              .container = container};
    if (options.start && !g_ascii_string_to_unsigned(options.start, 10, 0, UNLIMITED - 1,
                                                     &tracer->start_count, NULL))
        tracer->start_count = UNLIMITED;
    return tracer;
}

static void put_new_symbols(struct tracer *tracer)
{
    const json_t *tables = symbols_tables(tracer->space->symbols);
    while (tracer->tables_written < json_array_size(tables))
        trace_put_symbols(tracer->writer, json_array_get(tables, tracer->tables_written++));
}

static void close_trace(struct tracer *tracer)
{
    g_autoptr(json_t) summary = json_object();
    tracer->status = DONE;
    journal_destroy(tracer->journal);
    tracer->container = NULL;
    trace_writer_finish(tracer->writer, &tracer->space->state, summary,
                        tracer->failure ? NULL : &tracer->failure);
}

/* Returns false once the trace has ended. */
static bool write_record(struct tracer *tracer, struct record_end *end)
{
    end->registers = &tracer->space->state.registers;
    if (tracer->any_may_differ)
        end->written = NULL;
    tracer->any_may_differ = false;
    if (!journal_end_record(tracer->journal, end) || --tracer->options.most_records == 0)
        close_trace(tracer);
    return tracer->status == TRACING;
}

static bool end_record(void *context, uint64_t instructions, uint64_t arrivals)
{
    struct tracer *tracer = context;
    const struct lanes written = tracer->written;
    struct record_end end = {.written = tracer->tracked ? NULL : &written,
                             .instructions = instructions,
                             .arrivals = arrivals,
                             .code = tracer->code_size > 0 ? tracer->code : NULL,
                             .code_size = tracer->code_size};
    tracer->instructions = tracer->code_size = 0;
    tracer->written = (struct lanes){0};
    return write_record(tracer, &end);
}

static void add_instruction(struct tracer *tracer, const struct instruction *instruction)
{
    const struct lane_use *use = &instruction->use;
    const struct lanes written = {use->written.gpr | use->maybe_written.gpr,
                                  use->written.vector | use->maybe_written.vector, 0};
    if (instruction->kind == KIND_EMULATED || instruction_uses_x87(instruction))
        tracer->any_may_differ = true;
    if (tracer->options.level == TRACE_INSTRUCTION) {
        write_record(tracer, &(struct record_end){.written = &written,
                                                  .instructions = 1,
                                                  .code = instruction->bytes,
                                                  .code_size = instruction->length});
        return;
    }
    memcpy(tracer->code + tracer->code_size, instruction->bytes, sizeof instruction->bytes);
    tracer->code_size += instruction->length;
    tracer->written.gpr |= written.gpr;
    tracer->written.vector |= written.vector;
    tracer->instructions++;
    if (instruction_ends_block(instruction) || tracer->code_size > LONGEST_BLOCK_BYTES)
        end_record(tracer, tracer->instructions, 0);
}

static void on_step(void *context, const struct execution *execution)
{
    struct tracer *tracer = context;
    if (tracer->status == TRACING)
        add_instruction(tracer, execution->instruction);
}

static void begin(struct tracer *tracer)
{
    struct state *state = &tracer->space->state;
    struct tracked_listener listener = {0};
    tracer->status = TRACING;
    tracer->any_may_differ = true;
    if (tracer->container) {
        container_use_thread(tracer->container);
        tracer->writer = trace_writer_create(tracer->container, state, tracer->space->instructions);
        tracer->journal =
            journal_create(tracer->writer, state, tracer->options.level == TRACE_LOOP);
        listener =
            (struct tracked_listener){tracer->journal, tracer->container, tracer, end_record};
        put_new_symbols(tracer);
    }
    if (tracer->options.level == TRACE_LOOP)
        tracer->tracked =
            tracked_run_create(&tracer->speculation, tracer->space, tracer->engine, listener);
}

/* A library's symbols are known once the program's own code begins. */
static void find_start(struct tracer *tracer)
{
    const struct space *space = tracer->space;
    tracer->start_address = names_find(symbols_names(space->symbols), tracer->options.start);
    if (tracer->start_address == 0 && tracer->space->state.registers.rip == space->entry) {
        fail(&tracer->failure, STATUS_FAILED,
             "--trace-start: the program has no symbol '%s'; give one, a hexadecimal address or an "
             "instruction count",
             tracer->options.start);
        tracer->status = DONE;
    } else if (tracer->start_address == 0) {
        engine_probe(tracer->engine, space->entry);
    } else {
        engine_watch(tracer->engine, tracer->start_address);
    }
}

static struct stop run_to_start(struct tracer *tracer, uint64_t limit)
{
    uint64_t until_start = tracer->start_count - tracer->space->instructions;
    struct stop stop = {.reason = STOP_BUDGET};
    if (tracer->start_count == UNLIMITED && tracer->start_address == 0)
        find_start(tracer);
    if (tracer->status == WAITING)
        stop = engine_run(
            tracer->engine,
            (struct run_limits){
                UNLIMITED, tracer->start_count == UNLIMITED ? limit : MIN(limit, until_start), 0});
    if (stop.reason == STOP_EXACT && stop.instructions < limit)
        stop.reason = STOP_BUDGET;
    return stop;
}

struct stop tracer_run(struct tracer *tracer, uint64_t limit)
{
    if (tracer->status == WAITING &&
        (tracer->space->instructions == tracer->start_count ||
         (tracer->start_address != 0 &&
          tracer->space->state.registers.rip == tracer->start_address))) {
        engine_watch(tracer->engine, 0);
        begin(tracer);
    }
    if (tracer->status == DONE)
        return (struct stop){.reason = STOP_BUDGET};
    if (tracer->status == WAITING)
        return run_to_start(tracer, limit);
    if (tracer->tracked)
        return tracked_run_advance(tracer->tracked, limit, &tracer->failure);
    /* The kernel may have entered a handler, or switched to another thread. */
    tracer->any_may_differ = true;
    if (tracer->instructions == 0 && journal_has_news(tracer->journal) && !end_record(tracer, 0, 0))
        return (struct stop){.reason = STOP_BUDGET};
    engine_observe(tracer->engine, on_step, tracer);
    struct stop stop =
        engine_run(tracer->engine, (struct run_limits){STEPS_BETWEEN_CHECKS, limit, UNLIMITED});
    engine_observe(tracer->engine, NULL, NULL);
    if ((stop.reason == STOP_EXACT || stop.reason == STOP_FAULT) && tracer->status == TRACING &&
        tracer->instructions > 0)
        end_record(tracer, tracer->instructions, 0);
    return stop;
}

void tracer_note_system(struct tracer *tracer, const struct instruction *instruction)
{
    if (tracer->status != TRACING || !tracer->writer)
        return;
    put_new_symbols(tracer);
    tracer->any_may_differ = true;
    if (!tracer->tracked) {
        add_instruction(tracer, instruction);
        return;
    }
    journal_note_lanes(tracer->journal, &instruction->use);
    tracked_run_count(tracer->tracked);
}

bool tracer_is_done(const struct tracer *tracer)
{
    return tracer->status == DONE || tracer->failure;
}

bool tracer_finish(struct tracer *tracer, GError **error)
{
    if (tracer->status == WAITING && !tracer->failure)
        fail(&tracer->failure, STATUS_FAILED,
             "--trace-start: the run never reached %s, so there is no trace; start earlier",
             tracer->options.start);
    if (tracer->status == TRACING && tracer->writer) {
        uint64_t instructions =
            tracer->tracked ? tracked_run_pending(tracer->tracked) : tracer->instructions;
        tracer->any_may_differ = true;
        if ((instructions == 0 && !journal_has_news(tracer->journal)) ||
            end_record(tracer, instructions, 0))
            close_trace(tracer);
    }
    if (tracer->container)
        container_abandon(tracer->container);
    if (tracer->tracked)
        tracked_run_destroy(tracer->tracked);
    bool failed = tracer->failure != NULL;
    if (failed)
        g_propagate_error(error, tracer->failure);
    g_free(tracer);
    return !failed;
}
