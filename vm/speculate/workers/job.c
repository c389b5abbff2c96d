#include "vm/speculate/workers/job.h"

#include "vm/speculate/clock.h"

#include <string.h>

enum {
    CALL_PAGES = 128, /* a call that uses more will hardly be repeated */
    MAX_ATTEMPTS = 32,
    LONGEST_LEAD_UP = 1 << 24,
    MAX_RUN_IN_LINES = 4096,
    MOST_STUDIED_INSTRUCTIONS = 1 << 22,
    STUDIED_ITERATIONS = 4,
    MAX_STUDIED_NODES = 1 << 15,
};

struct attempt {
    const struct job *job;
    struct engine *engine;
    struct state *state;
    const _Atomic uint32_t *request;
    struct segment_start start;
    struct job_result result;
};

static void start_from(struct attempt *attempt, const struct guess *guess, bool with_plan)
{
    attempt->state->registers = guess->registers;
    attempt->start.guesses = (struct sparse){guess->lines, guess->line_count};
    attempt->start.carries_words = with_plan;
}

/* A recursive function may come back to its return address from deeper down. */
static bool is_deeper_call(const struct attempt *attempt, const struct stop *stop)
{
    return attempt->job->kind == JOB_CALL && stop->reason == STOP_ARRIVAL &&
           attempt->state->registers.gpr[RSP] <= attempt->job->start.registers.gpr[RSP];
}

/* A job that others follow leaves a gap if it ends early, so it may take more. */
static uint32_t most_pages(const struct job *job)
{
    return job->kind == JOB_CALL ? CALL_PAGES
           : job->deadline != 0  ? SEGMENT_PAGES
                                 : 4 * SEGMENT_PAGES;
}

static bool may_go_on(const struct attempt *attempt)
{
    const uint64_t yield_at = attempt->job->yield_at;
    return *attempt->request == JOB_CONTINUE && (yield_at == 0 || host_nanoseconds() < yield_at);
}

/* True if the segment is complete and made all its arrivals. */
static bool run_segment(struct attempt *attempt, guest_addr watch, uint64_t arrivals)
{
    struct stop stop = {.reason = STOP_FAULT};
    uint64_t instructions = 0;
    /* The budget is for the segment itself, not for what leads up to it. */
    const uint64_t budget = attempt->start.carries_words
                                ? attempt->job->budget
                                : MAX(attempt->job->budget, LONGEST_LEAD_UP);

    engine_watch(attempt->engine, watch);
    engine_set_floor(attempt->engine,
                     watch == attempt->job->start.registers.rip ? attempt->job->floor : 0,
                     attempt->job->exit);
    for (bool going = engine_begin_segment(attempt->engine, &attempt->start); going;) {
        stop = engine_run(attempt->engine,
                          (struct run_limits){STRETCH_INSTRUCTIONS, UNLIMITED, arrivals});
        arrivals += is_deeper_call(attempt, &stop) - stop.arrivals;
        instructions += stop.instructions;
        going = (stop.reason == STOP_BUDGET || is_deeper_call(attempt, &stop)) &&
                may_go_on(attempt) && instructions < budget &&
                !engine_segment_is_full(attempt->engine, most_pages(attempt->job));
    }
    attempt->result.instructions += instructions;
    attempt->result.cut_short =
        stop.reason != STOP_ARRIVAL && stop.reason != STOP_PROBE && may_go_on(attempt);
    attempt->result.left_loop = stop.reason == STOP_PROBE;
    attempt->result.segment = *attempt->request == JOB_CANCEL
                                  ? (struct segment_result){SEGMENT_REFUSED, 0}
                                  : engine_end_segment(attempt->engine);
    return stop.reason == STOP_ARRIVAL && attempt->result.segment.outcome == SEGMENT_COMPLETE;
}

/* Starts from the job's guess, improved by `better`. The caller owns the result. */
static GArray *improve_guess(struct attempt *attempt, struct sparse better)
{
    start_from(attempt, &attempt->job->start, true);
    for (; better.count > 0 && is_register_address(better.lines[better.count - 1].address);
         better.count--) {
        const struct line *line = &better.lines[better.count - 1];
        line_apply(line, state_writable(attempt->state, line->address, LINE_BYTES));
    }
    if (better.count > MAX_RUN_IN_LINES)
        better.count = 0;
    return sparse_overlay(attempt->start.guesses, better);
}

static GArray *run_in(struct attempt *attempt)
{
    const struct job *job = attempt->job;
    start_from(attempt, &job->start, false);
    if (!run_segment(attempt, job->start.registers.rip, job->run_in))
        return NULL;
    g_autoptr(GArray) resting = sparse_create();
    for (size_t i = 0; i < G_N_ELEMENTS(job->resting) && job->resting[i] != 0; i++)
        sparse_set(resting, job->resting[i], sizeof(uint64_t), 0);
    g_autoptr(GArray) results =
        sparse_subtract(entry_parts(attempt->start.entry).write, sparse_of(resting));
    return improve_guess(attempt, sparse_of(results));
}

static GArray *run_slice(struct attempt *attempt)
{
    const struct job *job = attempt->job;
    engine_lend_code(attempt->engine, job->slice.code, job->slice.code_size);
    start_from(attempt, &job->known, false);
    attempt->state->registers.rip = SLICE_ADDRESS;
    bool complete = run_segment(attempt, SLICE_ADDRESS, job->slice_arrivals);
    attempt->result.slice_instructions += attempt->result.instructions;
    attempt->result.instructions = 0;
    if (!complete)
        return NULL;

    /* What it left alone has the known values; what it used as scratch is of no use. */
    g_autoptr(GArray) results =
        sparse_overlay(attempt->start.guesses, entry_parts(attempt->start.entry).write);
    for (guint i = 0; i < results->len; i++) {
        struct line *line = &g_array_index(results, struct line, i);
        line->mask &= slice_mask(&job->slice, line->address);
    }
    g_autoptr(GArray) computed = sparse_subtract(sparse_of(results), (struct sparse){NULL, 0});
    return improve_guess(attempt, sparse_of(computed));
}

static void on_branch(void *context, const struct instruction *branch)
{
    struct standing_in *own = context;
    if (own->branch_count < MAX_NEW_BRANCHES)
        own->branches[own->branch_count++] = branch->address;
}

static void stand_in(struct attempt *attempt, struct standing_in *own)
{
    const struct job *job = attempt->job;
    struct engine *engine = attempt->engine;
    struct stop stop = {.reason = STOP_FAULT};
    uint64_t done = 0;
    uint64_t last_arrival = 0;
    uint64_t arrivals = job->arrivals;

    attempt->state->registers = job->start.registers;
    attempt->start.carries_words = attempt->start.keeps_flags = true;
    handover_import(engine, &own->points);
    engine_report_branches(engine, on_branch, own);
    for (bool going = engine_begin_segment(engine, &attempt->start); going;) {
        const bool lands = done >= job->budget;
        stop = engine_run(engine,
                          (struct run_limits){lands ? STRETCH_INSTRUCTIONS
                                                    : MIN(STRETCH_INSTRUCTIONS, job->budget - done),
                                              own->exact - done, lands ? 0 : arrivals});
        done += stop.instructions;
        arrivals -= stop.arrivals;
        last_arrival = stop.arrivals > 0 ? done : last_arrival;
        going = stop.reason == STOP_BUDGET && *attempt->request == JOB_CONTINUE &&
                done < job->budget + own->landing && done - last_arrival < own->absence &&
                !engine_segment_is_full(engine, SEGMENT_PAGES);
    }
    engine_report_branches(engine, NULL, NULL);
    own->reason = stop.reason == STOP_PROBE || (stop.reason == STOP_ARRIVAL && arrivals == 0)
                      ? stop.reason
                      : STOP_BUDGET;
    attempt->result.instructions = done;
    attempt->result.segment = engine_end_segment(engine);
}

static void run_attempt(struct attempt *attempt)
{
    const struct job *job = attempt->job;
    bool improves = job->slice_arrivals > 0 || job->run_in > 0;
    g_autoptr(GArray) guesses = !improves                 ? NULL
                                : job->slice_arrivals > 0 ? run_slice(attempt)
                                                          : run_in(attempt);

    if (improves && !guesses) {
        attempt->result.segment = (struct segment_result){SEGMENT_REFUSED, 0};
        return;
    }
    if (guesses)
        attempt->start.guesses = sparse_of(guesses);
    else
        start_from(attempt, &job->start, true);
    if (job->kind == JOB_CALL) {
        run_segment(attempt, job->exit, 0);
        return;
    }
    /* What follows the loop may need what the main run has yet to write, and spoil the entry. */
    if (job->exit != 0 && job->floor == 0)
        engine_probe(attempt->engine, job->exit);
    run_segment(attempt, job->start.registers.rip, job->arrivals);
    engine_remove_probe(attempt->engine, job->exit);
}

static void on_execution(void *dependences, const struct execution *execution)
{
    dependences_add(dependences, execution);
}

static bool has_seen_enough(const struct dependences *dependences, uint64_t least_instructions)
{
    return (dependences->trace->len >= least_instructions &&
            dependences->iterations > STUDIED_ITERATIONS) ||
           dependences->trace->len >= MOST_STUDIED_INSTRUCTIONS ||
           dependences->nodes->len > MAX_STUDIED_NODES;
}

static void study(struct attempt *attempt, struct slice *slice)
{
    struct dependences *dependences = dependences_create();
    start_from(attempt, &attempt->job->start, false);
    engine_set_floor(attempt->engine, 0, 0);
    engine_observe(attempt->engine, on_execution, dependences);
    for (bool going = engine_begin_segment(attempt->engine, &attempt->start); going;) {
        struct stop stop = engine_run(
            attempt->engine, (struct run_limits){STRETCH_INSTRUCTIONS, UNLIMITED, UNLIMITED});
        attempt->result.instructions += stop.instructions;
        going = stop.reason == STOP_BUDGET && *attempt->request == JOB_CONTINUE &&
                !has_seen_enough(dependences, attempt->job->budget);
    }
    engine_observe(attempt->engine, NULL, NULL);
    slice->code_size = 0;
    /* Slices are 64-bit code, and lie where a freestanding guest has memory. */
    if (attempt->state->registers.privilege == 0 && *attempt->request == JOB_CONTINUE &&
        dependences->iterations >= STUDIED_ITERATIONS - 1)
        slice_build(slice, dependences);
    dependences_destroy(dependences);
}

struct job_result job_run(struct job *job, struct engine *engine, struct state *state,
                          const _Atomic uint32_t *request, struct entry *entry, size_t capacity)
{
    struct attempt attempt = {
        .job = job,
        .engine = engine,
        .state = state,
        .request = request,
        .start = {.plan = &job->plan,
                  .unmasked = job->unmasked,
                  .wary = job->wary,
                  .entry = entry,
                  .entry_capacity = capacity},
        .result.segment.outcome = job->kind == JOB_STUDY ? SEGMENT_REFUSED : SEGMENT_RETRY,
    };
    if (job->forget_habits)
        engine_forget_habits(engine);
    engine_heed(engine, request);
    if (job->kind == JOB_STAND_IN)
        job->standing_in.branch_count = 0;
    else
        handover_clear_probes(engine);
    if (job->kind == JOB_STUDY)
        study(&attempt, &job->slice);
    for (int i = 0; i < MAX_ATTEMPTS && attempt.result.segment.outcome == SEGMENT_RETRY; i++)
        if (job->kind == JOB_STAND_IN)
            stand_in(&attempt, &job->standing_in);
        else
            run_attempt(&attempt);
    return attempt.result;
}
