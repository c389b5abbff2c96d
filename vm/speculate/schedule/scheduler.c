#include "vm/speculate/schedule/scheduler.h"

#include "vm/speculate/clock.h"
#include "vm/speculate/recall/recall.h"
#include "vm/speculate/workers/remote_pool.h"

enum {
    UNITS_NEAR_HORIZON = 16,
    MAX_TINY_UNITS = 32, /* in a row */
    ROUNDS_PER_REVIEW = 16,
    MEAGRE_SHARE = 10,   /* one instruction in this many skipped */
    LOOKS_PER_STINT = 8, /* for a loop that has been seen to start over */
    MAX_FAILED_ROUNDS = 20,
    MAX_BARREN_ROUNDS = 5,
    TOLERATED_LOSS = 32, /* a loop may cost one part in this of its own time */
    LEAST_LEARNING_UNITS = 10,
    MOST_LEARNING_UNITS = 1024,
    LEARNING_INSTRUCTIONS = 1 << 24, /* doubled with each failure */
};

#define FIRST_BALANCE MILLISECONDS(3)

void scheduler_open(struct scheduler *scheduler, const struct speculation_options *options,
                    struct state *state, struct engine *engine)
{
    struct exchange *exchange = options->store ? store_exchange(options->store) : NULL;
    const unsigned most_workers = exchange ? MAX_WORKERS : options->workers;
    *scheduler = (struct scheduler){
        .options = *options,
        .state = state,
        .committer = {state, engine, options->verify, g_array_new(false, false, sizeof(uint64_t)),
                      NULL},
        .extra_worker = most_workers,
        .has_cluster = exchange != NULL,
        .cache = cache_create(options->cache_bytes),
        .round.assignments = g_new0(struct assignment, most_workers),
        .notes = g_new0(struct worker_notes, most_workers),
        .clock.costs = options->simulates ? &scheduler->options.costs : NULL,
        .clock.nominal =
            options->lockstep && !options->simulates ? &scheduler->options.costs : NULL,
    };
    state->memory->timeless |= options->lockstep;
    scheduler->pool = options->simulates
                          ? simulated_pool_create(options->workers, state->memory, options->engine,
                                                  &scheduler->clock)
                          : local_pool_create(options->workers, state->memory, options->engine);
    scheduler->keeper = options->store ? keeper_create(scheduler) : NULL;
    if (exchange)
        scheduler->pool = cluster_create(scheduler, exchange);
}

void scheduler_count_workers(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    if (!scheduler->has_cluster)
        return;
    const unsigned workers = cluster_workers(scheduler->pool);
    trial->pace.travel_stint = cluster_least_stint(scheduler->pool);
    if (workers == scheduler->options.workers)
        return;
    scheduler->options.workers = trial->width_limit = workers;
    trial->width = MIN(MAX(trial->width, FIRST_WIDTH), workers);
}

void scheduler_close(struct scheduler *scheduler)
{
    rounds_close(scheduler);
    pool_destroy(scheduler->pool);
    if (scheduler->keeper)
        keeper_destroy(scheduler->keeper);
    if (scheduler->stitch_thread)
        g_thread_pool_free(scheduler->stitch_thread, false, true);
    cache_destroy(scheduler->cache);
    g_array_unref(scheduler->committer.scratch);
    g_clear_error(&scheduler->committer.failure);
    g_free(scheduler->round.assignments);
    g_free(scheduler->notes);
}

void scheduler_tell(struct scheduler *scheduler, struct event event)
{
    const struct event_listener *listener = &scheduler->options.listener;
    tally_add(&scheduler->tally, event);
    if (!listener->hear)
        return;
    event.at = clock_now(&scheduler->clock);
    event.loop = scheduler->trial.loop;
    event.state = scheduler->state;
    event.cache_bytes = cache_size_bytes(scheduler->cache);
    listener->hear(listener->context, &event);
}

uint64_t scheduler_note_run(struct scheduler *scheduler, uint64_t instructions, uint64_t measured)
{
    const uint64_t ran =
        clock_steering(&scheduler->clock, COST_INSTRUCTION, instructions, measured);
    scheduler->main_time += ran;
    scheduler_tell(scheduler, (struct event){.kind = EVENT_MAIN_RAN,
                                             .instructions = instructions,
                                             .nanoseconds = measured});
    return ran;
}

/* Costly learners are for a loop that keeps coming back, in a run long enough to repay them. */
static enum effort effort_for(const struct loop *loop, uint64_t main_time)
{
    if (loop->failures >= 3 && main_time > SECONDS(10))
        return EFFORT_GRADIENTS;
    return loop->failures >= 2 && main_time > MILLISECONDS(500) ? EFFORT_REGRESSION
                                                                : EFFORT_ALGEBRA;
}

void scheduler_adopt(struct scheduler *scheduler, struct loop *loop, bool at_its_report)
{
    const struct tally *tally = &scheduler->tally;
    if (loop->model && !loop->proven)
        model_destroy(g_steal_pointer(&loop->model));
    if (!loop->model) {
        loop->model = model_create(scheduler->options.learners,
                                   effort_for(loop, scheduler->main_time), &scheduler->scores);
        if (loop->failures > 0)
            model_be_patient(loop->model);
        loop->period = scheduler->options.period ? scheduler->options.period
                       : loop->recursive         ? 1
                                                 : period_for(loop->gap);
    }
    /* The recognizer's snapshots spare a slow loop two iterations of watching. */
    for (size_t i = 0; at_its_report && loop->snapshots && !loop->recursive && loop->period == 1 &&
                       i < FIRST_SNAPSHOTS - 1;
         i++)
        model_observe(loop->model, loop->next_unit++, &loop->snapshots[i], scheduler->state);

    scheduler->trial = (struct trial){
        .loop = loop,
        .pace = pace_start(loop->gap, (double)(tally->main_instructions + 1) /
                                          (double)(scheduler->main_time + 1)),
        .position = loop->next_unit * loop->period,
        .observed_position = UNLIMITED,
        .visit_start = loop->time_spent,
        .visit_position = loop->proven ? loop->next_unit * loop->period : UNLIMITED,
        .balance = (int64_t)(FIRST_BALANCE << MIN(loop->failures, 3)),
        .width = loop->proven ? MAX(loop->width, FIRST_WIDTH) : FIRST_WIDTH,
        .width_limit = scheduler->options.workers,
        .needs_every_unit = true,
    };
    scheduler->trial.width = MIN(scheduler->trial.width, scheduler->trial.width_limit);
    if (loop->proven) {
        model_restart(loop->model);
        pace_resume(&scheduler->trial.pace, loop->time_spent, visits_blind_time(&scheduler->trial));
    }
    if (loop->exit != 0 && !loop->recursive)
        engine_probe(scheduler->committer.engine, loop->exit);
    scheduler->habits++;
    if (scheduler->keeper)
        stand_in_offer_anchor(scheduler->keeper, loop, true);
    engine_watch(scheduler->committer.engine, loop->head);
    visits_set_floor(scheduler, loop->recursive ? loop->stack : 0);
    scheduler_tell(scheduler,
                   (struct event){.kind = EVENT_ADOPTED, .position = scheduler->trial.position});
}

void scheduler_release(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    rounds_close(scheduler);
    scheduler_tell(scheduler, (struct event){.kind = EVENT_RELEASED,
                                             .count = trial->failed,
                                             .position = trial->position});
    trial->loop->width = trial->width;

    if (trial->studying)
        pool_request(scheduler->pool, 0, JOB_CANCEL);
    if (trial->position != trial->visit_position)
        visits_end(trial);
    trial->loop->next_unit = trial->position / trial->loop->period + 2;
    trial->loop->gap = (uint64_t)trial->pace.instructions_per_arrival;
    trial->loop->proven = trial->instructions_skipped > trial->instructions / 8;
    /* Pages that stayed frozen would each cost a fault, for nothing. */
    if (trial->failed && trial->frozen &&
        scheduler->tally.instructions_skipped < scheduler->tally.main_instructions / MEAGRE_SHARE)
        memory_thaw_data(scheduler->state->memory);
    visits_set_floor(scheduler, 0);
    trial->loop = NULL;
    engine_watch(scheduler->committer.engine, 0);
}

static uint64_t absence_limit(const struct trial *trial)
{
    /* One iteration of a recursive loop may outlast all the deeper ones that were seen. */
    uint64_t gap = trial->floor != 0 && !trial->between_frames
                       ? 2 * (trial->instructions - trial->instructions_since_arrival)
                       : (uint64_t)trial->pace.instructions_per_arrival;
    return absence_that_ends(gap);
}

struct run_limits scheduler_limits(const struct scheduler *scheduler)
{
    const struct trial *trial = &scheduler->trial;
    const uint64_t period = trial->loop->period;
    uint64_t job_start = rounds_next_start(scheduler);
    uint64_t next_unit =
        (trial->position + (trial->position == trial->observed_position) + period - 1) / period;
    /* Each look would cut a tracked stint into one more entry. */
    const bool seldom =
        trial->studying || (scheduler->keeper && stand_in_is_active(scheduler->keeper));
    uint64_t units_between_looks =
        pace_main_arrivals(&trial->pace) / period / (seldom ? 1 : LOOKS_PER_STINT);

    if (!trial->needs_every_unit && trial->floor == 0 && trial->observed_position != UNLIMITED)
        next_unit = MAX(next_unit, trial->observed_position / period + units_between_looks);
    return (struct run_limits){
        .budget = absence_limit(trial),
        .exact = UNLIMITED,
        .arrivals = MIN(next_unit * period, job_start) - trial->position,
    };
}

static void observe(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    struct snapshot snapshot;
    snapshot_take(&snapshot, scheduler->state);
    trial->observed_position = trial->position;
    if (model_observe(trial->loop->model, trial->position / trial->loop->period, &snapshot,
                      scheduler->state)) {
        rounds_drop(scheduler, UNLIMITED);
        visits_end(trial);
        trial->visit_position = UNLIMITED;
    }
}

static uint64_t learning_limit(const struct scheduler *scheduler)
{
    const struct trial *trial = &scheduler->trial;
    double unit = unit_instructions(trial);
    double patience = (double)((uint64_t)LEARNING_INSTRUCTIONS << MIN(trial->loop->failures, 4));
    if (trial->loop->recursive)
        return (uint64_t)patience;
    return (uint64_t)CLAMP(patience, unit * LEAST_LEARNING_UNITS, unit * MOST_LEARNING_UNITS);
}

static void judge(struct scheduler *scheduler, enum readiness readiness)
{
    const struct speculation_options *options = &scheduler->options;
    struct trial *trial = &scheduler->trial;
    unsigned tolerance = options->learners.garbage ? 4 : 1;
    bool time_matters = !options->lockstep && !options->verify &&
                        !model_is_preset(trial->loop->model) &&
                        options->learners.members == learner_set_default().members;
    /* Trying the learners may use up the balance, and a slice is then still worth a study. */
    bool awaits_study = readiness == MODEL_NEEDS_STUDY || readiness == MODEL_STUCK ||
                        (readiness == MODEL_LEARNING && trial->failed_rounds > 0 &&
                         !model_uses_slice(trial->loop->model));
    /* A loop that gains a little may be keeping the workers from one that would gain much. */
    if (trial->rounds >= trial->review.rounds + ROUNDS_PER_REVIEW) {
        trial->failed |=
            (trial->instructions_skipped - trial->review.skipped) * MEAGRE_SHARE * tolerance <
                trial->instructions - trial->review.instructions &&
            trial->review.rounds > 0;
        trial->review =
            (struct review){trial->rounds, trial->instructions, trial->instructions_skipped};
    }
    trial->failed |= time_matters && trial->frozen &&
                     pace_is_known_below(&trial->pace, 1.0 / MEAGRE_SHARE / options->workers);
    trial->failed |= readiness == MODEL_HOPELESS ||
                     trial->failed_rounds > MAX_FAILED_ROUNDS * tolerance ||
                     trial->barren_rounds > MAX_BARREN_ROUNDS * tolerance ||
                     (readiness != MODEL_READY && readiness != MODEL_NEEDS_STUDY &&
                      trial->instructions_without_job > learning_limit(scheduler)) ||
                     (trial->balance < 0 && time_matters && !awaits_study);
}

static void plan_ahead(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    struct model *model = trial->loop->model;
    /* A slice has to cover every unit since the last observation, so it waits for a fresh one. */
    if (rounds_next_start(scheduler) != UNLIMITED || trial->observed_position == UNLIMITED ||
        (model_uses_slice(model) && trial->observed_position != trial->position)) {
        trial->needs_every_unit |= rounds_next_start(scheduler) == UNLIMITED;
        return;
    }
    enum readiness readiness =
        trial->studying ? MODEL_NEEDS_STUDY
                        : model_readiness(model, unit_instructions(trial) < 2 * UNIT_INSTRUCTIONS &&
                                                     trial->floor == 0);
    judge(scheduler, readiness);
    if (trial->failed)
        return;
    if (readiness == MODEL_NEEDS_STUDY) {
        trial->needs_every_unit = rounds_study(scheduler);
        if (model_uses_slice(model)) {
            trial->instructions_without_job = trial->failed_rounds = trial->barren_rounds = 0;
            trial->balance = MAX(trial->balance, (int64_t)FIRST_BALANCE);
        }
        return;
    }
    trial->needs_every_unit =
        readiness != MODEL_READY || model_has_doubts(model) || model_is_stepwise(model);
    if (readiness != MODEL_READY)
        return;
    if (rounds_dispatch(scheduler))
        trial->instructions_without_job = 0;
    else /* Past a near horizon there is room for a round again. */
        trial->needs_every_unit =
            (double)(scheduler->horizon - scheduler->skipped) <
            UNITS_NEAR_HORIZON * MAX(unit_instructions(trial), UNIT_INSTRUCTIONS);
}

static bool is_at_unit(const struct scheduler *scheduler)
{
    const struct trial *trial = &scheduler->trial;
    return scheduler->state->registers.rip == trial->loop->head &&
           scheduler->state->registers.gpr[RSP] >= trial->floor &&
           trial->position % trial->loop->period == 0 &&
           trial->position != trial->observed_position;
}

static void adopt_anew(struct scheduler *scheduler, uint64_t gap, bool recursive)
{
    struct loop *loop = scheduler->trial.loop;
    scheduler_release(scheduler);
    loop->gap = gap;
    loop->proven = false;
    loop->recursive = recursive;
    loop->exit = loop->fall_through;
    loop->stack = scheduler->state->registers.gpr[RSP];
    scheduler_adopt(scheduler, loop, false);
}

/* True if `rsp` is one depth too many. */
static bool note_depth(struct trial *trial, guest_addr rsp)
{
    for (size_t i = 0; i < G_N_ELEMENTS(trial->depths); i++) {
        if (trial->depths[i] == 0 || trial->depths[i] == rsp) {
            trial->depths[i] = rsp;
            return false;
        }
    }
    return true;
}

/* A survey sees three arrivals. They may all be at one depth of a recursion, and their gaps may
 * each span the time between two visits. */
static void correct_survey(struct scheduler *scheduler, const struct stop *stop)
{
    struct trial *trial = &scheduler->trial;
    const struct loop *loop = trial->loop;
    if (stop->reason != STOP_ARRIVAL || stop->arrivals == 0 || scheduler->options.period != 0 ||
        loop->recursive || model_is_preset(loop->model))
        return;
    uint64_t gap = stop->instructions / stop->arrivals;
    trial->tiny_units = period_for(gap) > MAX_TINY_UNITS * loop->period ? trial->tiny_units + 1 : 0;
    if (trial->tiny_units == MAX_TINY_UNITS)
        adopt_anew(scheduler, gap, false);
    else if (loop->visit_arrivals[0] < FIRST_SNAPSHOTS * loop->period &&
             note_depth(trial, scheduler->state->registers.gpr[RSP]))
        adopt_anew(scheduler, gap, true);
}

/* True if it skipped to another unit. */
static bool serve_unit(struct scheduler *scheduler, uint64_t horizon)
{
    uint64_t start = clock_now(&scheduler->clock);
    observe(scheduler);
    clock_charge(&scheduler->clock, COST_LOOKUP, 1, start);
    scheduler_tell(scheduler,
                   (struct event){.kind = EVENT_OBSERVED, .position = scheduler->trial.position});
    rounds_drop(scheduler, scheduler->trial.position);
    rounds_collect(scheduler);
    bool hit = fast_forward(scheduler, horizon - scheduler->skipped);
    visits_follow(scheduler, hit);
    return hit && !scheduler->committer.failure && is_at_unit(scheduler);
}

uint64_t scheduler_advance(struct scheduler *scheduler, const struct stop *stop,
                           uint64_t nanoseconds, uint64_t horizon)
{
    struct trial *trial = &scheduler->trial;
    pace_main_ran(&trial->pace, stop->instructions, stop->arrivals, nanoseconds);
    trial->loop->time_spent += nanoseconds;
    trial->balance += (int64_t)(nanoseconds / TOLERATED_LOSS);
    trial->position += stop->arrivals;
    trial->loop->arrivals_before_job += trial->loop->has_had_job ? 0 : stop->arrivals;
    trial->instructions += stop->instructions;
    if (rounds_next_start(scheduler) == UNLIMITED)
        trial->instructions_without_job += stop->instructions;
    trial->instructions_since_arrival =
        stop->arrivals > 0 ? 0 : trial->instructions_since_arrival + stop->instructions;

    scheduler->skipped = 0;
    scheduler->horizon = horizon;
    scheduler_count_workers(scheduler);
    correct_survey(scheduler, stop);
    visits_follow(scheduler, stop->reason == STOP_PROBE);
    if (!is_at_unit(scheduler))
        return 0;
    while (serve_unit(scheduler, horizon)) {
    }
    plan_ahead(scheduler);
    return scheduler->skipped;
}

void scheduler_charge(struct scheduler *scheduler, uint64_t nanoseconds)
{
    scheduler->trial.loop->time_spent += nanoseconds;
    scheduler->trial.balance -= (int64_t)nanoseconds;
}

enum progress scheduler_progress(const struct scheduler *scheduler)
{
    const struct trial *trial = &scheduler->trial;
    if (trial->failed)
        return LOOP_FAILED;
    return trial->instructions_since_arrival >= absence_limit(trial) ? LOOP_ENDED : LOOP_GOES_ON;
}
