/* vm/speculate/rounds.c - sizes rounds, and hands their jobs to the workers. */
#include "vm/speculate/recall/recall.h"
#include "vm/speculate/workers/remote_pool.h"

#include <math.h>

enum {
    LOCKSTEP_UNITS = 4,
    MANY_WORKERS = 8,
    UNITS_PER_RUN_IN = 6,      /* a run-in is thrown away, so it must be a small part of a job */
    MAX_STEPWISE_UNITS = 64,   /* each one costs the main run a prediction */
    SHORTEST_ROUND = 1 << 16,  /* instructions */
    SHORTEST_TRAVEL_SHARE = 4, /* of the stint that distant workers need */
    OPEN_END = 4,              /* how many stints the last job may cover */
    LARGE_UNIT = 1 << 18,      /* instructions; too many to track without frozen pages */
    STUDY_NANOSECONDS_PER_INSTRUCTION = 1000, /* of one iteration; it follows several */
    LONGEST_STUDIED_ITERATION = 1 << 20,
    STUDIED_INSTRUCTIONS = 1 << 16,
};

/* Freezing costs the main run a fault for each page it goes on to write, so a loop first has to
 * show promise. It is repeated, ever more rarely, if workers read much that has thawed. */
static void freeze_if_due(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    bool promising = trial->loop->hits > 0 || unit_instructions(trial) >= LARGE_UNIT;
    if (trial->frozen ? !trial->wants_refreeze || trial->rounds < trial->refreeze_round
                      : !promising)
        return;
    memory_freeze(scheduler->state->memory);
    trial->frozen = true;
    trial->wants_refreeze = false;
    trial->refreeze_round = 4 * trial->rounds + 4;
    scheduler->habits++;
}

/* Visits are taken to grow or shrink as the last two did. UNLIMITED if the end is not in sight. */
static uint64_t arrivals_left_in_visit(const struct trial *trial)
{
    const uint64_t *earlier = trial->loop->visit_arrivals;
    bool steady = earlier[1] != 0 && earlier[1] < 2 * earlier[0];
    uint64_t expected = steady ? 2 * earlier[0] - earlier[1] : earlier[0];
    uint64_t done = trial->position - trial->visit_position;
    bool overdue = done > expected + expected / 8;
    return trial->visit_position == UNLIMITED || trial->loop->exit == 0 || expected == 0 || overdue
               ? UNLIMITED
               : expected - MIN(done, expected);
}

/* With some to spare, since a job that ends past it is lost whole. */
static uint64_t arrivals_before_horizon(const struct scheduler *scheduler)
{
    double arrivals = (double)(scheduler->horizon - scheduler->skipped) /
                      scheduler->trial.pace.instructions_per_arrival;
    return (uint64_t)MIN(arrivals * 7 / 8, (double)BIT(48));
}

/* The main run's stint and each worker's, in units. False if the visit is too near its end. */
static bool size_round(const struct scheduler *scheduler, unsigned workers, uint64_t *lead,
                       uint64_t *length)
{
    const struct trial *trial = &scheduler->trial;
    const struct model *model = trial->loop->model;
    const uint64_t run_in = model_run_in_units(model);
    uint64_t least = MAX(run_in * UNITS_PER_RUN_IN, 1);
    uint64_t most =
        model_is_stepwise(model) ? MAX(MAX_STEPWISE_UNITS / workers, least) : UINT32_MAX;
    double efficiency = pace_efficiency(&trial->pace);
    double stint = (double)pace_main_arrivals(&trial->pace);
    double last_stint =
        (double)MIN(arrivals_left_in_visit(trial), arrivals_before_horizon(scheduler)) /
        (1 + efficiency * workers);

    /* A recursive loop has few iterations, of any size, so each job starts as soon as it can. */
    if (trial->loop->recursive) {
        *lead = run_in + (trial->position == trial->observed_position);
        *length = 1;
        return !trial->between_frames;
    }
    if (scheduler->options.lockstep) {
        *lead = MAX(LOCKSTEP_UNITS, run_in + 1);
        *length = LOCKSTEP_UNITS;
        return true;
    }
    /* The last round of a visit takes all that is left, and ends for everyone at once. */
    *lead = (uint64_t)(last_stint < 1.5 * stint ? last_stint : stint) / trial->loop->period;
    *lead = CLAMP(*lead, least, most);
    /* Jobs are a little short, so as to be done in time. Among many workers it is cheaper that the
     * main run waits than that they all do. */
    double in_time = (double)*lead * efficiency;
    *length = MAX((uint64_t)(workers < MANY_WORKERS ? in_time * 7 / 8 : ceil(in_time)), 1);
    return last_stint * trial->pace.instructions_per_arrival >=
           MAX(SHORTEST_ROUND,
               (double)trial->pace.travel_stint * trial->pace.main_speed / SHORTEST_TRAVEL_SHARE);
}

/* `deadline` is 0 for all but an open-ended job. */
static void assign(struct scheduler *scheduler, unsigned worker, struct job *job, uint64_t unit,
                   uint64_t length, uint64_t deadline)
{
    const struct trial *trial = &scheduler->trial;
    const struct loop *loop = trial->loop;
    struct round *round = &scheduler->round;
    struct worker_notes *notes = &scheduler->notes[worker];
    uint64_t start = clock_now(&scheduler->clock);

    rounds_count_result(scheduler, worker, pool_result(scheduler->pool, worker, 0));
    model_fill_job(loop->model, unit, loop->period, job);
    if (scheduler->keeper)
        bounds_extend_plan(&scheduler->keeper->bounds, &job->plan, false);
    job->exit = loop->exit;
    job->floor = trial->floor;
    job->arrivals = length * loop->period;
    job->budget =
        (uint64_t)(trial->pace.instructions_per_arrival * (double)job->arrivals) * OPEN_END +
        LARGE_UNIT + (loop->recursive ? OPEN_END * trial->instructions : 0);
    job->deadline = deadline;
    job->unmasked = scheduler->options.unmasked;
    job->wary = trial->page_misses > 1;
    job->forget_habits = notes->habits != scheduler->habits;
    *notes = (struct worker_notes){scheduler->habits, true};
    round->plan = job->plan;
    round->has_run_in = job->run_in > 0;
    /* In a simulation each core predicts its own start, so the main run pays for one. */
    uint64_t now = round->count == 0 || !scheduler->options.simulates
                       ? clock_charge(&scheduler->clock, COST_PREDICT, 1, start)
                       : start;
    round->assignments[round->count++] = (struct assignment){.worker = worker,
                                                             .start = unit * loop->period,
                                                             .submitted_at = now,
                                                             .started_cold = job->forget_habits};
    scheduler_tell(scheduler, (struct event){.kind = EVENT_JOB_OUT,
                                             .worker = worker,
                                             .position = unit * loop->period,
                                             .job = job});
    pool_submit(scheduler->pool, worker);
}

/* Nothing is skipped during a study, so it must be short beside the run so far. */
static bool can_afford_study(const struct scheduler *scheduler)
{
    double time =
        scheduler->trial.pace.instructions_per_arrival * STUDY_NANOSECONDS_PER_INSTRUCTION;
    return scheduler->trial.pace.instructions_per_arrival < LONGEST_STUDIED_ITERATION &&
           time < (double)MAX(scheduler->main_time, MILLISECONDS(100));
}

bool rounds_study(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    uint64_t patience = scheduler->options.lockstep ? LOCKSTEP_PATIENCE : 0;
    if (!trial->studying && !can_afford_study(scheduler)) {
        model_adopt_slice(trial->loop->model, NULL);
        return true;
    }
    if (!trial->studying && scheduler->notes[0].result_uncounted)
        pool_result(scheduler->pool, 0, patience);
    struct job *job = trial->studying ? NULL : pool_claim(scheduler->pool, 0);
    if (job) {
        rounds_count_result(scheduler, 0, pool_result(scheduler->pool, 0, 0));
        model_fill_study(trial->loop->model, job);
        /* A slice that failed may have missed a rare path, so the next study is longer. */
        job->budget = (uint64_t)STUDIED_INSTRUCTIONS << MIN(2 * trial->loop->failures, 4);
        job->forget_habits = job->unmasked = false;
        pool_submit(scheduler->pool, 0);
        trial->studying = true;
    }
    const struct job_result *result =
        trial->studying ? pool_result(scheduler->pool, 0, patience) : NULL;
    if (!result) {
        trial->failed |= trial->studying && !pool_is_alive(scheduler->pool, 0);
        return false;
    }
    clock_measure(&scheduler->clock, COST_STUDIED_INSTRUCTION, result->instructions,
                  result->nanoseconds);
    model_adopt_slice(trial->loop->model, pool_slice(scheduler->pool, 0));
    trial->studying = false;
    return true;
}

static void plant_tree(struct scheduler *scheduler)
{
    const struct speculation_options *options = &scheduler->options;
    struct stitch_delay delay = {0, 0};
    if (scheduler->round.count < 2 || options->unstitched)
        return;
    if (options->simulates)
        delay = (struct stitch_delay){options->costs.of[COST_LATENCY],
                                      options->costs.of[COST_STITCHED_LINE]};
    else if (!options->lockstep && !scheduler->stitch_thread)
        scheduler->stitch_thread = stitch_thread_create();
    scheduler->round.tree =
        stitch_tree_create(scheduler->round.count, scheduler->stitch_thread, delay);
}

bool rounds_dispatch(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    const bool lockstep = scheduler->options.lockstep;
    const uint64_t period = trial->loop->period;
    const uint64_t left = arrivals_left_in_visit(trial);
    const unsigned width = MIN(
        trial->width, model_is_stepwise(trial->loop->model) ? MAX_STEPWISE_UNITS / 4 : UINT_MAX);
    uint64_t lead = 0;
    uint64_t length = 0;
    if (width == 0 || !size_round(scheduler, width, &lead, &length))
        return false;

    rounds_close(scheduler);
    freeze_if_due(scheduler);
    uint64_t unit = (trial->position + period - 1) / period + lead;
    const uint64_t last_unit = (trial->position + arrivals_before_horizon(scheduler)) / period;
    uint64_t deadline = clock_now(&scheduler->clock) + 1 +
                        (uint64_t)((double)MAX(unit * period - trial->position, 1) *
                                   trial->pace.instructions_per_arrival / trial->pace.main_speed);
    for (unsigned i = 0; i < scheduler->options.workers; i++) {
        if (lockstep && scheduler->notes[i].result_uncounted)
            pool_result(scheduler->pool, i, LOCKSTEP_PATIENCE);
        const uint64_t room = last_unit - MIN(last_unit, unit);
        struct job *job = room > 0 ? pool_claim(scheduler->pool, i) : NULL;
        if (!job)
            continue;
        bool last = scheduler->round.count + 1 == width || i + 1 == scheduler->options.workers ||
                    (!trial->loop->recursive && (unit + length) * period - trial->position > left);
        /* One that yields in mid-iteration leaves the rest to the main run, while the others idle.
         */
        bool open_ended = last && !lockstep && width < MANY_WORKERS;
        assign(scheduler, i, job, unit, MIN(open_ended ? OPEN_END * (lead + 2) : length, room),
               open_ended ? deadline : 0);
        unit += length;
        if (last)
            break;
    }
    if (scheduler->has_cluster)
        cluster_send(scheduler->pool, deadline);
    plant_tree(scheduler);
    /* A worker that ran beside the main run would see more or less of what that writes. */
    if (lockstep)
        rounds_collect(scheduler);
    bool dispatched = scheduler->round.count > 0;
    trial->rounds += dispatched;
    trial->loop->has_had_job |= dispatched;
    return dispatched;
}
