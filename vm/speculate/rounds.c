/* vm/speculate/rounds.c - hands jobs to the workers and takes their entries back. */
#include "vm/speculate/scheduler.h"

#include "vm/speculate/clock.h"

enum {
    LOCKSTEP_UNITS = 4,
    UNITS_PER_RUN_IN = 6,     /* a run-in is thrown away, so it must be a small part of a job */
    MAX_STEPWISE_UNITS = 64,  /* each one costs the main run a prediction */
    SHORTEST_ROUND = 1 << 16, /* instructions */
    OPEN_END = 4,             /* how many stints the last job may cover */
    LARGE_UNIT = 1 << 18,     /* instructions; too many to track without frozen pages */
    STUDY_NANOSECONDS_PER_INSTRUCTION = 1000, /* of one iteration; it follows several */
    LONGEST_STUDIED_ITERATION = 1 << 20,
    STUDIED_INSTRUCTIONS = 1 << 16,
    SHORTEST_KEPT_ENTRY = 2048, /* instructions; a lookup that finds a shorter one does not pay */
};

/* Copying costs the main run time, and few large entries are ever used twice. */
#define LARGEST_KEPT_ENTRY KIB(64)
#define LARGEST_STITCHED_ENTRY KIB(512)
#define LOCKSTEP_PATIENCE SECONDS(20)
#define YIELD_PATIENCE MILLISECONDS(4)

void rounds_close(struct assignment *assignment)
{
    entry_unref(g_steal_pointer(&assignment->kept));
    assignment->status = UNASSIGNED;
}

uint64_t rounds_next_start(const struct scheduler *scheduler)
{
    uint64_t start = UNLIMITED;
    for (unsigned i = 0; i < scheduler->options.workers; i++)
        if (scheduler->assignments[i].status != UNASSIGNED)
            start = MIN(start, scheduler->assignments[i].start);
    return start;
}

void rounds_drop(struct scheduler *scheduler, uint64_t position)
{
    for (unsigned i = 0; i < scheduler->options.workers; i++) {
        struct assignment *assignment = &scheduler->assignments[i];
        if (assignment->status == UNASSIGNED || assignment->start >= position)
            continue;
        if (assignment->status == RUNNING)
            pool_request(scheduler->pool, i, JOB_CANCEL);
        rounds_close(assignment);
    }
}

static void count_result(struct scheduler *scheduler, unsigned worker,
                         const struct job_result *result)
{
    if (result && scheduler->assignments[worker].result_uncounted) {
        scheduler->assignments[worker].result_uncounted = false;
        tally_add(&scheduler->tally,
                  (struct event){EVENT_JOB_DONE, result->instructions, result->nanoseconds});
    }
}

static void keep(struct scheduler *scheduler, struct entry *entry)
{
    guest_addr cells[2 * ROW_WORDS];
    cache_insert(scheduler->cache, entry, cells,
                 model_key_cells(scheduler->trial.loop->model, cells));
}

static void receive(struct scheduler *scheduler, unsigned worker, const struct job_result *result)
{
    struct trial *trial = &scheduler->trial;
    struct assignment *assignment = &scheduler->assignments[worker];
    const struct entry *entry =
        result->segment.outcome == SEGMENT_COMPLETE ? pool_entry(scheduler->pool, worker) : NULL;

    count_result(scheduler, worker, result);
    assignment->status = DONE;
    assignment->entry = entry;
    assignment->taught_something =
        model_learn_from_result(trial->loop->model, &assignment->plan, result->segment, entry);
    pace_worker_progress(&trial->pace,
                         result->cut_short || result->instructions >= UNIT_INSTRUCTIONS);
    if (!entry)
        return;
    pace_worker_ran(&trial->pace, result->instructions, result->nanoseconds, result->cut_short);
    trial->wants_refreeze = entry_wants_freeze(entry);
    if (entry->step_count == 0 && entry->header.instructions >= SHORTEST_KEPT_ENTRY &&
        entry_size(entry) <=
            (scheduler->options.workers > 1 ? LARGEST_STITCHED_ENTRY : LARGEST_KEPT_ENTRY)) {
        struct entry_parts parts = entry_parts(entry);
        assignment->kept = entry_create(&parts);
        keep(scheduler, assignment->kept);
    }
}

static void stitch_neighbours(struct scheduler *scheduler)
{
    for (unsigned i = 0; i + 1 < scheduler->options.workers; i++) {
        struct assignment *first = &scheduler->assignments[i];
        struct assignment *second = first + 1;
        if (first->kept && second->kept && !first->handed_to_stitcher &&
            !second->handed_to_stitcher && first->start > scheduler->trial.position &&
            first->start + first->kept->header.arrivals == second->start) {
            first->handed_to_stitcher = second->handed_to_stitcher = true;
            stitcher_submit(scheduler->stitcher, first->kept, second->kept);
        }
    }
}

void rounds_collect(struct scheduler *scheduler)
{
    for (unsigned i = 0; i < scheduler->options.workers; i++) {
        if (scheduler->assignments[i].status != RUNNING)
            continue;
        const struct job_result *result =
            pool_result(scheduler->pool, i, scheduler->options.lockstep ? LOCKSTEP_PATIENCE : 0);
        if (result)
            receive(scheduler, i, result);
    }
    stitch_neighbours(scheduler);
    for (struct entry *joined = NULL;
         (joined = stitcher_poll(scheduler->stitcher, scheduler->options.lockstep));
         entry_unref(joined)) {
        tally_add(&scheduler->tally, (struct event){.kind = EVENT_STITCHED});
        keep(scheduler, joined);
    }
}

struct assignment *rounds_finish_here(struct scheduler *scheduler)
{
    for (unsigned i = 0; i < scheduler->options.workers; i++) {
        struct assignment *assignment = &scheduler->assignments[i];
        if (assignment->status == UNASSIGNED || assignment->start != scheduler->trial.position)
            continue;
        if (assignment->status == RUNNING && pool_has_started(scheduler->pool, i)) {
            pool_request(scheduler->pool, i, JOB_YIELD);
            const struct job_result *result =
                pool_result(scheduler->pool, i, MAX(YIELD_PATIENCE, scheduler->trial.pace.stint));
            if (result)
                receive(scheduler, i, result);
        }
        return assignment->status == DONE ? assignment : NULL;
    }
    return NULL;
}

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
    for (unsigned i = 0; i < scheduler->options.workers; i++)
        scheduler->assignments[i].has_stale_habits = true;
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

/* The main run's stint and each worker's, in units. False if the visit is too near its end. */
static bool size_round(const struct scheduler *scheduler, uint64_t *lead, uint64_t *length)
{
    const struct trial *trial = &scheduler->trial;
    const struct model *model = trial->loop->model;
    const unsigned workers = scheduler->options.workers;
    uint64_t least = model_needs_run_in(model) ? UNITS_PER_RUN_IN : 1;
    uint64_t most =
        model_is_stepwise(model) ? MAX(MAX_STEPWISE_UNITS / workers, least) : UINT32_MAX;
    double efficiency = pace_efficiency(&trial->pace);
    double stint = (double)pace_main_arrivals(&trial->pace);
    double last_stint = (double)arrivals_left_in_visit(trial) / (1 + efficiency * workers);

    /* A recursive loop has few iterations, of any size, so each job starts as soon as it can. */
    if (trial->loop->recursive) {
        *lead = (uint64_t)model_needs_run_in(model) + (trial->position == trial->observed_position);
        *length = 1;
        return !trial->between_frames;
    }
    if (scheduler->options.lockstep) {
        *lead = *length = LOCKSTEP_UNITS;
        return true;
    }
    /* The last round of a visit takes all that is left, and ends for everyone at once. */
    *lead = (uint64_t)(last_stint < 1.5 * stint ? last_stint : stint) / trial->loop->period;
    *lead = CLAMP(*lead, least, most);
    /* A little short, so that all but the last job are done and stitched in time. */
    *length = MAX((uint64_t)((double)*lead * efficiency * 7 / 8), 1);
    return last_stint * trial->pace.instructions_per_arrival >= SHORTEST_ROUND;
}

static void assign(struct scheduler *scheduler, unsigned worker, struct job *job, uint64_t unit,
                   uint64_t length)
{
    const struct trial *trial = &scheduler->trial;
    const struct loop *loop = trial->loop;
    struct assignment *assignment = &scheduler->assignments[worker];

    count_result(scheduler, worker, pool_result(scheduler->pool, worker, 0));
    model_fill_job(loop->model, unit, loop->period, job);
    job->exit = loop->exit;
    job->floor = trial->floor;
    job->arrivals = length * loop->period;
    job->budget =
        (uint64_t)(trial->pace.instructions_per_arrival * (double)job->arrivals) * OPEN_END +
        LARGE_UNIT + (loop->recursive ? OPEN_END * trial->instructions : 0);
    job->forget_habits = assignment->has_stale_habits;
    *assignment = (struct assignment){.status = RUNNING,
                                      .start = unit * loop->period,
                                      .plan = job->plan,
                                      .had_run_in = job->run_in > 0,
                                      .result_uncounted = true};
    pool_submit(scheduler->pool, worker);
}

/* Nothing is skipped during a study, so it must be short beside the run so far. */
static bool can_afford_study(const struct scheduler *scheduler)
{
    double time =
        scheduler->trial.pace.instructions_per_arrival * STUDY_NANOSECONDS_PER_INSTRUCTION;
    return scheduler->trial.pace.instructions_per_arrival < LONGEST_STUDIED_ITERATION &&
           time < (double)MAX(scheduler->tally.main_nanoseconds, MILLISECONDS(100));
}

bool rounds_study(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    uint64_t patience = scheduler->options.lockstep ? LOCKSTEP_PATIENCE : 0;
    if (!trial->studying && !can_afford_study(scheduler)) {
        model_adopt_slice(trial->loop->model, NULL);
        return true;
    }
    if (!trial->studying && scheduler->assignments[0].result_uncounted)
        pool_result(scheduler->pool, 0, patience);
    struct job *job = trial->studying ? NULL : pool_claim(scheduler->pool, 0);
    if (job) {
        count_result(scheduler, 0, pool_result(scheduler->pool, 0, 0));
        model_fill_study(trial->loop->model, job);
        /* A slice that failed may have missed a rare path, so the next study is longer. */
        job->budget = (uint64_t)STUDIED_INSTRUCTIONS << MIN(2 * trial->loop->failures, 4);
        job->forget_habits = false;
        pool_submit(scheduler->pool, 0);
        trial->studying = true;
    }
    if (!trial->studying || !pool_result(scheduler->pool, 0, patience)) {
        trial->failed |= trial->studying && !pool_is_alive(scheduler->pool, 0);
        return false;
    }
    model_adopt_slice(trial->loop->model, pool_slice(scheduler->pool, 0));
    trial->studying = false;
    return true;
}

bool rounds_dispatch(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    const uint64_t period = trial->loop->period;
    const unsigned workers = scheduler->options.workers;
    uint64_t lead = 0;
    uint64_t length = 0;

    if (!size_round(scheduler, &lead, &length))
        return false;
    freeze_if_due(scheduler);
    uint64_t unit = (trial->position + period - 1) / period + lead;
    for (unsigned i = 0; i < workers; i++) {
        if (scheduler->options.lockstep && scheduler->assignments[i].result_uncounted)
            pool_result(scheduler->pool, i, LOCKSTEP_PATIENCE);
        struct job *job = pool_claim(scheduler->pool, i);
        if (!job)
            continue;
        bool open_ended = i == workers - 1 && !scheduler->options.lockstep;
        assign(scheduler, i, job, unit, open_ended ? OPEN_END * (lead + 2) : length);
        unit += length;
    }
    bool dispatched = rounds_next_start(scheduler) != UNLIMITED;
    trial->rounds += dispatched;
    trial->loop->has_had_job |= dispatched;
    return dispatched;
}
