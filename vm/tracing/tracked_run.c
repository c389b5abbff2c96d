#include "vm/tracing/tracked_run.h"

#include "state/failure.h"
#include "vm/speculate/clock.h"
#include "vm/speculate/recognize/recognizer.h"
#include "vm/speculate/workers/pool.h"

#include <string.h>

enum {
    LONGEST_SEGMENT = 1 << 26,
    LONGEST_STRETCH = 1 << 22, /* of a record outside any loop */
    FIRST_STEPS = 256,
    MOST_STEPS = 1 << 16,
    NEAR_THE_LIMIT = 4 * EXACT_MARGIN,
};

#define PATIENCE SECONDS(3600)

struct tracked_run {
    struct speculation_options options;
    struct space *space;
    struct engine *engine;
    struct tracked_listener listener;
    struct pool *pool;
    GArray *scratch;

    guest_addr head; /* 0 between loops */
    uint64_t period;
    uint64_t arrivals_left;
    bool in_unit;
    uint64_t pending; /* instructions since the last record */

    /* A record is written while the worker is busy with the next segment. */
    bool record_due;
    uint64_t due_instructions;
    uint64_t due_arrivals;
    bool listener_is_done;

    uint64_t steps; /* to take before the worker is asked again; 0 if it did well */
    uint64_t segments;
    uint64_t next_freeze;
    bool stale_habits;
    bool continues; /* nothing has happened since the last entry was applied */
};

struct tracked_run *tracked_run_create(const struct speculation_options *options,
                                       struct space *space, struct engine *engine,
                                       struct tracked_listener listener)
{
    struct tracked_run run = {.options = *options,
                              .space = space,
                              .engine = engine,
                              .listener = listener,
                              .pool = local_pool_create(1, space->state.memory, options->engine),
                              .scratch = g_array_new(false, false, sizeof(uint64_t)),
                              .head = options->at,
                              .period = MAX(options->period, 1),
                              .arrivals_left = options->at ? 0 : UNLIMITED};
    space->state.memory->timeless = true;
    return g_memdup2(&run, sizeof run);
}

void tracked_run_destroy(struct tracked_run *run)
{
    engine_watch(run->engine, 0);
    pool_destroy(run->pool);
    g_array_unref(run->scratch);
    g_free(run);
}

void tracked_run_count(struct tracked_run *run)
{
    run->pending++;
}

uint64_t tracked_run_pending(const struct tracked_run *run)
{
    return run->pending;
}

static const struct block *current_block(const struct tracked_run *run)
{
    return code_block(engine_code(run->engine), run->space->state.registers.rip);
}

/* The native engine borrows flags that are dead, so no record shows them. */
static void cut_record(struct tracked_run *run, uint64_t arrivals)
{
    if (run->pending == 0)
        return;
    if (code_flags_dead(engine_code(run->engine), current_block(run), 0, PAST_DIRECT_BRANCHES))
        memset(run->space->state.registers.flags, 0, FLAG_COUNT);
    run->record_due = true;
    run->due_instructions = run->pending;
    run->due_arrivals = arrivals;
    run->pending = 0;
}

static void write_due_record(struct tracked_run *run)
{
    if (run->record_due && run->listener.record)
        run->listener_is_done =
            !run->listener.record(run->listener.context, run->due_instructions, run->due_arrivals);
    run->record_due = false;
}

static void cut_if_due(struct tracked_run *run)
{
    if (run->space->state.registers.rip == run->head && run->arrivals_left == 0) {
        cut_record(run, run->in_unit ? run->period : 0);
        run->in_unit = true;
        run->arrivals_left = run->period;
    } else if (!run->in_unit && run->pending >= LONGEST_STRETCH) {
        cut_record(run, 0);
    }
}

static void turn(struct tracked_run *run, guest_addr head, uint64_t gap)
{
    cut_record(run, 0);
    run->head = head;
    run->period = run->options.period ? run->options.period : period_for(gap);
    run->arrivals_left = head ? 0 : UNLIMITED;
    run->in_unit = false;
}

static void on_step(void *journal, const struct execution *execution)
{
    if (journal)
        journal_note_lanes(journal, &execution->instruction->use);
}

static struct stop step(struct tracked_run *run, uint64_t limit)
{
    run->continues = false;
    engine_watch(run->engine, run->head);
    engine_observe(run->engine, on_step, run->listener.journal);
    struct stop stop =
        engine_run(run->engine, (struct run_limits){MAX(run->steps, 1), limit, run->arrivals_left});
    engine_observe(run->engine, NULL, NULL);
    return stop;
}

static bool submit(struct tracked_run *run, uint64_t now, uint64_t limit)
{
    struct job *job = pool_claim(run->pool, 0);
    if (!job)
        return false;
    job->kind = JOB_FOLLOW;
    job->start.registers = run->space->state.registers;
    job->arrivals = run->arrivals_left;
    job->budget = MIN(limit - NEAR_THE_LIMIT / 2, run->in_unit ? LONGEST_SEGMENT : LONGEST_STRETCH);
    job->following = (struct following){run->head, now, run->options.at == 0,
                                        run->space->interpreter, run->continues};
    job->forget_habits = run->stale_habits;
    run->stale_habits = false;
    pool_submit(run->pool, 0);
    return true;
}

static void note_reads(struct journal *journal, const struct entry *entry)
{
    struct entry_parts parts = entry_parts(entry);
    for (size_t i = 0; i < parts.equal.count; i++)
        journal_note_read(journal, parts.equal.lines[i].address, parts.equal.lines[i].mask);
    for (size_t i = 0; i < parts.page_count; i++)
        journal_note_pages(journal, parts.pages[i]);
}

static struct stop take(struct tracked_run *run, const struct job_result *result, uint64_t limit)
{
    struct state *state = &run->space->state;
    const struct entry *entry = pool_entry(run->pool, 0);
    if (result->segment.outcome != SEGMENT_COMPLETE ||
        entry_check(entry, state, limit - EXACT_MARGIN, &(guest_addr){0}) != VERDICT_VALID) {
        run->steps = CLAMP(2 * run->steps, FIRST_STEPS, MOST_STEPS);
        return step(run, limit);
    }
    if (run->listener.journal)
        note_reads(run->listener.journal, entry);
    entry_apply(entry, state, run->scratch);
    run->steps = 0;
    /* A full segment would leave the next one no room. */
    run->continues = !result->cut_short;
    if (++run->segments >= run->next_freeze && entry_wants_freeze(entry)) {
        memory_freeze(state->memory);
        run->stale_habits = true;
        run->next_freeze = run->segments + run->segments / 8 + 2;
    }
    return (struct stop){.reason = STOP_BUDGET,
                         .instructions = entry->header.instructions,
                         .arrivals = entry->header.arrivals};
}

static struct stop run_piece(struct tracked_run *run, uint64_t now, uint64_t limit, GError **error)
{
    bool for_worker = limit > NEAR_THE_LIMIT &&
                      current_block(run)->instructions[0].kind < KIND_SYSTEM &&
                      !state_is_paged(&run->space->state) && !engine_is_interrupted(run->engine);
    bool submitted = for_worker && submit(run, now, limit);
    write_due_record(run);
    /* Compression then fits between this process's turns, and does not keep the worker waiting. */
    if (run->listener.container && !run->listener_is_done)
        local_pool_spare_core(run->pool, container_is_busy(run->listener.container));
    const struct job_result *result = submitted ? pool_result(run->pool, 0, PATIENCE) : NULL;
    if (run->listener_is_done)
        return (struct stop){.reason = STOP_PROBE};
    if (for_worker && !result) {
        /* A signal that ends the run may have been sent to the worker too. */
        if (engine_is_interrupted(run->engine))
            return step(run, limit);
        fail(error, STATUS_FAILED, "the process that tracks the run was lost; run again");
        return (struct stop){.reason = STOP_INTERRUPT};
    }
    struct stop stop = result ? take(run, result, limit) : step(run, limit);
    run->pending += stop.instructions;
    run->arrivals_left -= stop.arrivals;
    if (result && result->turns)
        turn(run, result->next_head, result->next_gap);
    return stop;
}

struct stop tracked_run_advance(struct tracked_run *run, uint64_t limit, GError **error)
{
    const uint64_t start = run->space->instructions;
    struct stop stop;
    uint64_t done = 0;
    run->continues = false;
    do {
        cut_if_due(run);
        stop = run_piece(run, start + done, limit == UNLIMITED ? limit : limit - done, error);
        done += stop.instructions;
    } while (stop.reason == STOP_BUDGET || stop.reason == STOP_ARRIVAL);
    write_due_record(run);
    stop.instructions = done;
    return stop;
}
