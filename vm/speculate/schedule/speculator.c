#include "vm/speculate/schedule/speculator.h"

#include "vm/speculate/recall/loop_notes.h"
#include "vm/speculate/recall/storing.h"
#include "vm/speculate/recognize/recognizer.h"
#include "vm/speculate/schedule/memoizer.h"
#include "vm/speculate/schedule/scheduler.h"
#include "vm/speculate/workers/remote_pool.h"

enum { LOCKSTEP_UNITS = 4, GARBAGE_TOLERANCE = 4 };

struct speculator {
    struct speculation_options options;
    struct main_run run;
    struct pool *pool;
    struct proxy proxy;
    struct recognizer *recognizer;
    struct scheduler scheduler;
    struct memoizer *memoizer;
    struct recall *recall; /* NULL without a store, like the next */
    struct storing *storing;
    GPtrArray *passed_over; /* armed loops that reported during another's visit */

    /* Instruction counts. */
    uint64_t next_survey, survey_interval;
    uint64_t next_choice;
    uint64_t system_calls[2]; /* the latest first */
};

static void on_branch(void *context, const struct instruction *branch)
{
    struct speculator *speculator = context;
    if (branch->kind == KIND_CALL)
        memoizer_note_call(speculator->memoizer, (guest_addr)branch->immediate);
    else
        recognizer_loop(speculator->recognizer, (guest_addr)branch->immediate);
}

/* It is followed from its first arrival. If it fails, it is learnt afresh. */
static struct loop *expect_loop(void *context, guest_addr head, uint64_t gap, uint64_t period)
{
    struct speculator *speculator = context;
    struct loop *loop = recognizer_loop(speculator->recognizer, head);
    if (loop->model)
        return NULL;
    loop->record.gap = MAX(gap, 1);
    scheduler_adopt(&speculator->scheduler, loop, false);
    loop->record.period = period;
    loop->is_between_visits = true;
    model_restart(loop->model);
    recognizer_arm(speculator->recognizer, loop);
    return loop;
}

static void expect_known_loops(struct speculator *speculator)
{
    const struct speculation_options *options = &speculator->options;
    const struct trained_model *trained = options->trained;
    if (trained && options->workers > 0) {
        const uint64_t unit =
            trained->unit_instructions ? trained->unit_instructions : UNIT_INSTRUCTIONS;
        model_use_trained(
            expect_loop(speculator, trained->head, unit / trained->period, trained->period)->model,
            trained);
    } else if (options->store && !options->at && !options->period) {
        loop_notes_restore(options->store, expect_loop, speculator);
    }
}

static void open_workers(struct speculator *speculator)
{
    const struct speculation_options *options = &speculator->options;
    struct main_run *run = &speculator->run;
    struct exchange *exchange = options->store ? store_exchange(options->store) : NULL;
    proxy_open(&speculator->proxy, run, false);
    speculator->pool =
        options->simulates
            ? simulated_pool_create(options->workers, run->state, options->engine, &run->clock)
            : local_pool_create(options->workers, run->state->memory, options->engine, true);
    if (options->store) {
        speculator->recall = recall_create(run);
        speculator->storing = storing_create(speculator->recall, &speculator->proxy);
    }
    if (exchange)
        speculator->pool = remote_pool_create(speculator->pool, exchange, run->state->memory,
                                              speculator->recall->hashes, options);
    scheduler_open(&speculator->scheduler, run, speculator->pool);
    speculator->scheduler.bounds = options->store ? storing_bounds(speculator->storing) : NULL;
}

struct speculator *speculator_create(const struct speculation_options *options, struct state *state,
                                     struct engine *engine)
{
    struct speculator *speculator = g_new0(struct speculator, 1);
    struct tuning *tuning = &speculator->options.tuning;
    speculator->options = *options;
    if (options->lockstep && tuning->job_units == 0)
        tuning->job_units = LOCKSTEP_UNITS;
    /* Small runs should show what long ones do. */
    if (options->lockstep && tuning->long_visit == default_tuning.long_visit)
        tuning->long_visit = 0;
    if (options->learners.garbage) {
        tuning->most_misses *= GARBAGE_TOLERANCE;
        tuning->most_futile_misses *= GARBAGE_TOLERANCE;
    }
    main_run_open(&speculator->run, &speculator->options, state, engine);
    open_workers(speculator);
    speculator->recognizer = recognizer_create(engine, state);
    speculator->memoizer = memoizer_create(&speculator->proxy);
    speculator->passed_over = g_ptr_array_new();
    speculator->survey_interval = (uint64_t)tuning->first_survey;
    speculator->next_survey = options->at ? 0 : speculator->survey_interval;
    speculator->next_choice = UNLIMITED;
    engine_report_branches(engine, on_branch, speculator);
    expect_known_loops(speculator);
    return speculator;
}

void speculator_destroy(struct speculator *speculator)
{
    engine_report_branches(speculator->run.engine, NULL, NULL);
    scheduler_close(&speculator->scheduler);
    POOL(speculator->pool, destroy);
    if (speculator->recall) {
        loop_notes_save(&speculator->run, recognizer_loops(speculator->recognizer));
        storing_destroy(speculator->storing);
        recall_destroy(speculator->recall);
    }
    memoizer_destroy(speculator->memoizer);
    proxy_close(&speculator->proxy);
    recognizer_destroy(speculator->recognizer);
    main_run_close(&speculator->run);
    g_ptr_array_unref(speculator->passed_over);
    g_free(speculator);
}

static bool affords_survey(struct speculator *speculator)
{
    const struct main_run *run = &speculator->run;
    return speculation_is_patient(run->options) ||
           account_affords(&run->account, &run->options->tuning, PURPOSE_MAIN_LOOP);
}

/* No job can pass a system call, so a run that parses or prints has little to gain. Returns the
 * instructions after which it may have turned to other work, or 0. */
static uint64_t busy_with_kernel_for(const struct speculator *speculator)
{
    const struct main_run *run = &speculator->run;
    const uint64_t end = speculator->system_calls[1] + (uint64_t)run->options->tuning.quiet_stretch;
    const bool looks_anyway =
        speculation_is_patient(run->options) || speculator->storing ||
        account_affords(&run->account, &run->options->tuning, PURPOSE_LONG_SHOT);
    return looks_anyway ? 0 : end - MIN(end, run->now);
}

static void survey(struct speculator *speculator)
{
    struct main_run *run = &speculator->run;
    const struct speculation_options *options = run->options;
    const struct tuning *tuning = &options->tuning;
    const uint64_t delay = busy_with_kernel_for(speculator);
    if (delay > 0)
        speculator->survey_interval = (uint64_t)tuning->first_survey;
    speculator->next_survey = run->now + MAX(speculator->survey_interval, delay);
    if (delay > 0 || !affords_survey(speculator))
        return;
    speculator->survey_interval =
        MIN(2 * speculator->survey_interval, (uint64_t)tuning->longest_survey_interval);
    main_run_tell(run, (struct event){.kind = EVENT_SURVEY});
    /* Calls are looked at only where loops leave most of the run to the main run. */
    if (!options->at && (double)run->now >= tuning->first_call_survey &&
        account_affords(&run->account, tuning, PURPOSE_RETRY) &&
        run->account.saved < run->account.executed / 3)
        memoizer_survey(speculator->memoizer);
    if (options->workers == 0 && !speculator->recall)
        return;
    if (options->at)
        recognizer_survey_one(speculator->recognizer,
                              recognizer_loop(speculator->recognizer, options->at), run->now);
    else
        recognizer_survey(speculator->recognizer, run->now);
}

static void survey_soon(struct speculator *speculator, uint64_t delay)
{
    speculator->survey_interval = (uint64_t)speculator->options.tuning.first_survey;
    speculator->next_survey = MIN(speculator->next_survey, speculator->run.now + delay);
}

/* The loops that were passed over meanwhile may be in mid-visit. */
static void after_visit(struct speculator *speculator, struct loop *loop, enum progress progress)
{
    for (guint i = 0; i < speculator->passed_over->len; i++) {
        struct loop *other = speculator->passed_over->pdata[i];
        other->is_between_visits = false;
        if (other->is_armed)
            recognizer_arm(speculator->recognizer, other);
    }
    g_ptr_array_set_size(speculator->passed_over, 0);
    if (progress >= LOOP_FAILED) {
        recognizer_disarm(speculator->recognizer, loop);
        /* Only then may a loop within it have visits that are long enough. */
        if (record_gap(&loop->record) >= speculator->options.tuning.shortest_visit ||
            loop->shape.recurses)
            survey_soon(speculator, 0);
    } else {
        recognizer_arm(speculator->recognizer, loop);
    }
}

static void advance(struct speculator *speculator, const struct stop *stop, uint64_t time)
{
    struct loop *loop = speculator->scheduler.visit.loop;
    const enum progress progress = scheduler_advance(&speculator->scheduler, stop, time);
    if (progress != LOOP_GOES_ON)
        after_visit(speculator, loop, progress);
    if (progress == LOOP_MISPLACED)
        recognizer_survey_one(speculator->recognizer,
                              recognizer_loop(speculator->recognizer, loop->shape.after_test),
                              speculator->run.now);
}

static void abandon_visit(struct speculator *speculator)
{
    struct loop *loop = speculator->scheduler.visit.loop;
    if (!loop)
        return;
    scheduler_abandon(&speculator->scheduler);
    after_visit(speculator, loop, LOOP_LEFT);
}

/* A loop that a model file names is never displaced. */
static bool may_displace(struct speculator *speculator, struct loop *loop)
{
    struct loop *followed = speculator->scheduler.visit.loop;
    return !followed || (!model_is_trained(followed->model) &&
                         ((loop->is_armed && model_is_trained(loop->model)) ||
                          recognizer_encloses(speculator->recognizer, loop, followed,
                                              (uint64_t)record_gap(&followed->record))));
}

static bool is_free_to_follow(struct speculator *speculator)
{
    return POOL(speculator->pool, status).workers > 0 &&
           !(speculator->recall && speculator->run.now < speculator->recall->quiet_until);
}

/* The main run is at the head of an armed loop. */
static void arrive(struct speculator *speculator, struct loop *loop)
{
    recognizer_shape(speculator->recognizer, loop);
    if (!is_free_to_follow(speculator) || !may_displace(speculator, loop)) {
        g_ptr_array_add(speculator->passed_over, loop);
        return;
    }
    abandon_visit(speculator);
    if (speculator->storing)
        storing_set_anchor(speculator->storing, loop);
    main_run_book(&speculator->run, NULL); /* what came before is not the loop's */
    scheduler_follow(&speculator->scheduler, loop);
    advance(speculator, &(struct stop){0}, 0);
}

/* What is no loop would keep the workers from those that it calls. It may still anchor stored
 * entries. */
static struct loop *take_best(struct speculator *speculator)
{
    const bool takes_any = speculator->options.at || speculator->storing;
    struct loop *best = NULL;
    while ((best = recognizer_take_best(speculator->recognizer, speculator->run.now)) &&
           !takes_any) {
        if (best->survey.was_left && best->record.gap >= UNIT_INSTRUCTIONS)
            continue;
        if (!recognizer_shape(speculator->recognizer, best)->is_no_loop)
            break;
        best->record.retry_at = UNLIMITED;
    }
    return best;
}

static void choose(struct speculator *speculator, const struct loop *just_reported)
{
    struct main_run *run = &speculator->run;
    struct loop *best = take_best(speculator);
    speculator->next_choice = UNLIMITED;
    if (!best || !may_displace(speculator, best))
        return;
    struct loop *anchor = speculator->storing ? storing_anchor(speculator->storing) : NULL;
    if (speculator->storing && !speculator->scheduler.visit.loop &&
        (!anchor || recognizer_outranks(speculator->recognizer, best, anchor)))
        storing_set_anchor(speculator->storing, best);

    best->record.is_time_loop =
        speculator->scheduler.sweeper.rewritten_at > best->survey.first.instructions;
    best->record.main_time =
        (struct rate){loop_surveyed_time(best, main_run_instruction_time(run)), 1};
    const struct outlook outlook = scheduler_outlook(&speculator->scheduler, best);
    if (!is_free_to_follow(speculator) || !run->options->policy->adopts(&outlook))
        return;
    best->record.recursive |= recognizer_shape(speculator->recognizer, best)->recurses;
    scheduler_adopt(&speculator->scheduler, best, best == just_reported);
    best->is_armed = true;
    if (run->state->registers.rip == best->head)
        arrive(speculator, best);
    else
        recognizer_arm(speculator->recognizer, best);
}

/* A short loop may lie in one that is about to report, so the choice waits a little. */
static void on_probe(struct speculator *speculator)
{
    struct main_run *run = &speculator->run;
    const uint64_t wait = (uint64_t)run->options->tuning.survey_length;
    struct loop *loop = recognizer_report(speculator->recognizer, main_run_mark(run));
    if (loop && loop->is_armed)
        arrive(speculator, loop);
    else if (loop && loop->record.gap >= wait / FIRST_SNAPSHOTS)
        choose(speculator, loop);
    else if (loop)
        speculator->next_choice = MIN(speculator->next_choice, run->now + wait);
}

static void attend(struct speculator *speculator, const struct stop *stop, uint64_t time)
{
    struct main_run *run = &speculator->run;
    const uint64_t stopped_at = run->now;
    recognizer_note_stop(speculator->recognizer, run->now);
    if (speculator->scheduler.visit.loop)
        advance(speculator, stop, time);
    /* A skipped call would pass by the checks of a loop in place. */
    if (stop->reason == STOP_PROBE && run->now == stopped_at)
        memoizer_report(speculator->memoizer, speculator->scheduler.sweeper.phase == SWEEPER_IDLE);
    /* If the state has moved on from a probe, that waits for the next arrival. */
    if (stop->reason == STOP_PROBE && run->now == stopped_at)
        on_probe(speculator);
    else if (stop->reason == STOP_PROBE)
        engine_probe(run->engine, stop->address);
    if (run->now != stopped_at)
        recognizer_note_skip(speculator->recognizer, run->now);
    if (run->now >= speculator->next_survey)
        survey(speculator);
    if (run->now >= speculator->next_choice && stop->reason < STOP_INTERRUPT)
        choose(speculator, NULL);
}

/* Stored entries count no arrivals, so the visit has to be joined anew. */
static bool recall_from_store(struct speculator *speculator, const struct stop *stop)
{
    struct main_run *run = &speculator->run;
    if (stop->reason >= STOP_INTERRUPT || !recall_entries(speculator->recall, stop))
        return false;
    abandon_visit(speculator);
    if (stop->reason == STOP_PROBE)
        engine_probe(run->engine, stop->address);
    recognizer_note_skip(speculator->recognizer, run->now);
    speculator->next_survey = speculator->next_choice = UNLIMITED;
    survey_soon(speculator, (uint64_t)run->options->tuning.first_survey);
    return true;
}

/* Loops that were passed over while the store wanted quiet get their turn again. */
static void rearm_if_idle(struct speculator *speculator)
{
    if (speculator->passed_over->len > 0 && !speculator->scheduler.visit.loop &&
        is_free_to_follow(speculator))
        after_visit(speculator, speculator->passed_over->pdata[0], LOOP_LEFT);
}

static struct stop run_piece(struct speculator *speculator)
{
    struct main_run *run = &speculator->run;
    const uint64_t now = run->now;
    rearm_if_idle(speculator);
    const uint64_t due = MIN(speculator->next_survey, speculator->next_choice);
    struct run_limits limits = scheduler_limits(&speculator->scheduler);
    uint64_t time = 0;
    struct stop stop;
    if (speculator->storing) {
        const bool has_distant_workers =
            speculator->scheduler.visit.loop && POOL(speculator->pool, status).travel_time > 0;
        stop = storing_run(speculator->storing, limits, due - MIN(due, now), has_distant_workers,
                           &time);
    } else {
        limits.budget = MIN(limits.budget, due - MIN(due, now));
        stop = main_run_execute(run, limits, &time);
    }
    if (!speculator->recall || !recall_from_store(speculator, &stop)) {
        /* A hit would jump over the start of the next stored entry. */
        if (speculator->recall && recall_room(speculator->recall) != UNLIMITED)
            run->horizon =
                MIN(run->horizon, run->now + recall_room(speculator->recall) + EXACT_MARGIN);
        attend(speculator, &stop, time);
    }
    if (speculator->recall)
        recall_freeze_if_due(speculator->recall);
    main_run_book(run, NULL);
    if (stop.reason == STOP_SYSTEM) {
        speculator->system_calls[1] = speculator->system_calls[0];
        speculator->system_calls[0] = run->now;
    }
    if (!affords_survey(speculator))
        recognizer_pause(speculator->recognizer);
    return stop;
}

struct stop speculator_run(struct speculator *speculator, uint64_t now, uint64_t horizon)
{
    struct stop stop;
    main_run_resume(&speculator->run, now, horizon);
    do
        stop = run_piece(speculator);
    while (scheduler_has_grants_out(&speculator->scheduler));
    stop.instructions = speculator->run.now - now;
    return stop;
}

const struct main_run *speculator_main_run(const struct speculator *speculator)
{
    return &speculator->run;
}

const GPtrArray *speculator_loops(const struct speculator *speculator)
{
    return recognizer_loops(speculator->recognizer);
}

const struct learner_scores *speculator_scores(const struct speculator *speculator)
{
    return &speculator->scheduler.scores;
}

const char *speculator_trouble(const struct speculator *speculator)
{
    const char *trouble = POOL(speculator->pool, status).trouble;
    return trouble ? trouble : POOL(speculator->proxy.pool, status).trouble;
}
