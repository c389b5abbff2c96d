#include "vm/speculate/schedule/scheduler.h"

#include "vm/speculate/policy/split.h"
#include "vm/speculate/schedule/fast_forward.h"

enum {
    LOOKS_PER_JOB = 8,   /* at a loop whose end would pass unseen */
    MAX_TINY_UNITS = 32, /* in a row, before the period is chosen anew */
    BUDGET_FACTOR = 4,   /* a job may take so many times the instructions that are expected */
    TRUSTED_BUDGET_FACTOR = 64, /* once its start is likely to be right */
    LARGE_UNIT = 1 << 18,       /* instructions; too many to track without frozen pages */
    STUDIED_INSTRUCTIONS = 1 << 16,
    STUDIED_ITERATIONS = 8,
    LONGEST_STUDIED_ITERATION = 1 << 20,
};

#define STUDY_PATIENCE SECONDS(20)

static void drop_jobs(struct scheduler *scheduler)
{
    window_drop(&scheduler->window, UNLIMITED);
    sweeper_follow_window(&scheduler->sweeper, UNLIMITED);
}

/* The main run is about to touch what a worker was granted. */
static void revoke_grants(void *context)
{
    struct scheduler *scheduler = context;
    drop_jobs(scheduler);
    sweeper_note_failure(&scheduler->sweeper, NULL);
    record_miss(&scheduler->visit.loop->record, false);
}

void scheduler_open(struct scheduler *scheduler, struct main_run *run, struct pool *pool)
{
    *scheduler = (struct scheduler){.run = run, .pool = pool, .window = {run, pool}};
    sweeper_open(&scheduler->sweeper, run, revoke_grants, scheduler);
}

static void end_study(struct scheduler *scheduler)
{
    if (scheduler->study)
        POOL(scheduler->pool, release, g_steal_pointer(&scheduler->study), false);
    scheduler->studied = NULL;
}

void scheduler_close(struct scheduler *scheduler)
{
    drop_jobs(scheduler);
    end_study(scheduler);
    sweeper_close(&scheduler->sweeper);
}

struct outlook scheduler_outlook(struct scheduler *scheduler, const struct loop *loop)
{
    const struct main_run *run = scheduler->run;
    const struct speculation_options *options = run->options;
    const struct pool_status status = POOL(scheduler->pool, status);
    return (struct outlook){
        .tuning = &options->tuning,
        .costs = &options->costs,
        .account = &run->account,
        .workers = status.workers,
        .starting_workers = options->lockstep ? 0 : status.starting,
        .travel_time = (double)status.travel_time,
        .is_patient = speculation_is_patient(options),
        .loop = &loop->record,
        .horizon = main_run_room(run),
        .stretch_end = UNKNOWN,
        .jobs_out = scheduler->window.jobs.length,
        .last = scheduler->window.last,
    };
}

/* Costly learners are for a loop that keeps coming back, in a run long enough to repay them. */
static enum effort effort_for(const struct loop *loop, double run_time)
{
    if (loop->record.failures >= 3 && run_time > SECONDS(10))
        return EFFORT_GRADIENTS;
    return loop->record.failures >= 2 && run_time > MILLISECONDS(500) ? EFFORT_REGRESSION
                                                                      : EFFORT_ALGEBRA;
}

/* An entry that is stored, sent or verified has to hold its writes. */
static bool may_run_in_place(const struct scheduler *scheduler, const struct loop *loop)
{
    const struct speculation_options *options = scheduler->run->options;
    return options->engine.kind == ENGINE_NATIVE && !options->never_in_place && !options->store &&
           !options->verify && !options->unmasked && options->period == 0 &&
           (options->tuning.job_units == 0 || options->lockstep) &&
           options->policy == &adaptive_policy && !loop->record.recursive &&
           !loop->in_place_has_failed &&
           !(options->trained && options->trained->head == loop->head);
}

void scheduler_adopt(struct scheduler *scheduler, struct loop *loop, bool at_its_report)
{
    const struct main_run *run = scheduler->run;
    const struct speculation_options *options = run->options;
    struct loop_record *record = &loop->record;
    if (scheduler->studied == loop)
        end_study(scheduler);
    if (loop->model)
        model_destroy(loop->model);
    loop->model = model_create(options->learners, effort_for(loop, run->account.executed),
                               &scheduler->scores);
    if (record->failures > 0)
        model_be_patient(loop->model);
    record_adopt(record, &options->tuning,
                 loop_surveyed_time(loop, main_run_instruction_time(run)));
    record->is_in_place = may_run_in_place(scheduler, loop);
    record->unchecked_time = record->is_in_place ? loop_surveyed_time(loop, 0) : 0;
    loop->adopted_at = run->now;
    record->period = record->is_in_place ? 1
                     : options->period   ? options->period
                     : record->recursive ? 1
                                         : period_for(record->gap);
    record->position = 0;
    loop->frame = loop->page_misses = 0;
    loop->is_between_visits = false;
    /* The survey's snapshots spare a slow loop two iterations of watching. */
    while (at_its_report && loop->survey.snapshots && !record->recursive && record->period == 1 &&
           record->position < FIRST_SNAPSHOTS - 1) {
        model_observe(loop->model, record->position, &loop->survey.snapshots[record->position],
                      run->state);
        record->position++;
    }
    scheduler->resets += !record->is_in_place;
}

static void release(struct scheduler *scheduler, bool has_failed)
{
    struct main_run *run = scheduler->run;
    if (!scheduler->latest)
        return;
    main_run_tell(run, (struct event){.kind = EVENT_RELEASED,
                                      .count = has_failed,
                                      .position = scheduler->latest->record.position});
    run->loop = scheduler->latest = NULL;
}

void scheduler_follow(struct scheduler *scheduler, struct loop *loop)
{
    struct main_run *run = scheduler->run;
    const guest_addr rsp = run->state->registers.gpr[RSP];
    if (loop != scheduler->latest) {
        release(scheduler, false);
        run->loop = scheduler->latest = loop;
        /* A study may take a worker for a long time. */
        if (scheduler->study && scheduler->studied != loop &&
            !POOL(scheduler->pool, await, scheduler->study, 0))
            end_study(scheduler);
        /* Pages that workers have open for another loop would be conditions of this one's entries.
         */
        scheduler->resets += loop->page_misses > 0;
        main_run_estimate(run, COST_WATCH, !loop->record.is_in_place);
        main_run_tell(run,
                      (struct event){.kind = EVENT_ADOPTED, .position = loop->record.position});
    }
    if (loop->frame != 0 && loop->frame != rsp)
        model_move_frame(loop->model, rsp - loop->frame);
    loop->frame = rsp;
    if (loop->record.is_in_place)
        sweeper_begin_visit(&scheduler->sweeper, loop);
    else
        engine_watch(run->engine, loop->head);
    visit_begin(&scheduler->visit, run, loop, loop->is_between_visits);
    scheduler->observed = UNKNOWN;
    scheduler->next_look = 0;
}

static void leave(struct scheduler *scheduler, bool at_exit)
{
    drop_jobs(scheduler);
    sweeper_end_visit(&scheduler->sweeper);
    visit_end(&scheduler->visit, scheduler->run, at_exit);
}

void scheduler_abandon(struct scheduler *scheduler)
{
    struct loop *loop = scheduler->visit.loop;
    scheduler->visit.is_whole = false;
    leave(scheduler, false);
    loop->is_between_visits = false;
}

/* The main run is at the head, but in a new visit. */
static void start_over(struct scheduler *scheduler, bool is_whole)
{
    struct loop *loop = scheduler->visit.loop;
    leave(scheduler, false);
    loop->is_between_visits = is_whole;
    scheduler_follow(scheduler, loop);
}

static void adopt_anew(struct scheduler *scheduler)
{
    struct loop *loop = scheduler->visit.loop;
    scheduler_abandon(scheduler);
    release(scheduler, false);
    scheduler_adopt(scheduler, loop, false);
}

struct run_limits scheduler_limits(const struct scheduler *scheduler)
{
    const struct visit *visit = &scheduler->visit;
    if (!visit->loop)
        return (struct run_limits){UNLIMITED, UNLIMITED, UNLIMITED};
    const struct loop_record *record = &visit->loop->record;
    const uint64_t earliest = record->position + (record->position == scheduler->observed);
    const uint64_t look = MIN(MAX(earliest, scheduler->next_look), UINT64_MAX / 2);
    const uint64_t unit = (look + record->period - 1) / record->period;
    return (struct run_limits){
        .budget = visit_absence_limit(visit, scheduler->run->now),
        .exact = UNLIMITED,
        .arrivals =
            MIN(unit * record->period, window_next_start(&scheduler->window)) - record->position,
    };
}

static void observe(struct scheduler *scheduler)
{
    struct main_run *run = scheduler->run;
    struct visit *visit = &scheduler->visit;
    const struct loop_record *record = &visit->loop->record;
    const uint64_t start = clock_now(&run->clock);
    struct snapshot snapshot;
    snapshot_take(&snapshot, run->state);
    scheduler->observed = record->position;
    /* Where a counter jumps, the jobs are wrong; and if no exit is known, a visit has ended. */
    scheduler->is_surprised =
        model_observe(visit->loop->model, record->position / record->period, &snapshot, run->state);
    if (scheduler->is_surprised) {
        drop_jobs(scheduler);
        if (visit->loop->shape.exit_count == 0)
            visit_start_over(visit, run);
    }
    visit_foresee(visit, run->state);
    clock_charge(&run->clock, COST_LOOKUP, 1, start);
    main_run_tell(run, (struct event){.kind = EVENT_OBSERVED, .position = record->position});
}

/* Nothing is skipped during a study, so it must be short beside the run so far. */
static void begin_study(struct scheduler *scheduler, struct loop *loop)
{
    const struct main_run *run = scheduler->run;
    const double gap = record_gap(&loop->record);
    if (gap > LONGEST_STUDIED_ITERATION ||
        STUDIED_ITERATIONS * gap * run->options->costs.of[COST_STUDIED_INSTRUCTION] >
            MAX(run->account.executed, run->options->tuning.study_allowance)) {
        model_adopt_slice(loop->model, NULL);
        return;
    }
    end_study(scheduler);
    if (!(scheduler->study = POOL(scheduler->pool, claim)))
        return;
    struct job *job = scheduler->study->job;
    scheduler->studied = loop;
    model_fill_study(loop->model, job);
    job->generation = run->freezer.generation + scheduler->resets;
    /* A slice that failed may have missed a rare path, so the next study is longer. */
    job->segment.extent.budget = (uint64_t)STUDIED_INSTRUCTIONS
                                 << MIN(2 * loop->record.failures, 4);
    POOL(scheduler->pool, submit, scheduler->study, run->options->lockstep ? 0 : ANY_WORKER);
    window_flush(&scheduler->window);
}

/* Has a worker study the loop, or takes its slice. */
static void study(struct scheduler *scheduler, struct loop *loop)
{
    struct main_run *run = scheduler->run;
    if (scheduler->studied != loop)
        begin_study(scheduler, loop);
    if (scheduler->studied != loop || !POOL(scheduler->pool, await, scheduler->study,
                                            run->options->lockstep ? STUDY_PATIENCE : 0))
        return;
    const struct job_result *result = scheduler->study->result;
    clock_measure(&run->clock, COST_STUDIED_INSTRUCTION, result->instructions, result->nanoseconds);
    model_adopt_slice(loop->model, slot_entry(scheduler->study) ? scheduler->study->output : NULL);
    end_study(scheduler);
    if (model_uses_slice(loop->model))
        record_start_afresh(&loop->record, &run->options->tuning);
}

static void fill_job(struct scheduler *scheduler, struct placement placement, struct job *job)
{
    const struct main_run *run = scheduler->run;
    const struct loop *loop = scheduler->visit.loop;
    const struct loop_record *record = &loop->record;
    struct segment_job *segment = &job->segment;
    const uint64_t arrivals = placement.length * record->period;
    const uint64_t expected = (uint64_t)(record_gap(record) * (double)arrivals) +
                              (record->recursive ? record->trial.instructions : 0);

    model_fill_job(loop->model, placement.start, record->period, job);
    if (scheduler->bounds)
        bounds_extend_plan(scheduler->bounds, &segment->plan, false);
    visit_stop_points(&scheduler->visit, &segment->stops);
    segment->extent = extent_of(
        arrivals,
        (record->trial.hits > 0 ? TRUSTED_BUDGET_FACTOR : BUDGET_FACTOR) * expected + LARGE_UNIT);
    /* A job that others follow leaves a gap if it ends early, so it may take more. */
    segment->extent.pages *= placement.followers > 0 ? BUDGET_FACTOR : 1;
    segment->unmasked = run->options->unmasked;
    segment->wary = loop->page_misses > 1;
    segment->keeps_flags = loop->needs_flags;
    job->generation = run->freezer.generation + scheduler->resets + loop->needs_flags;
    job->due_in = (uint64_t)(placement.time * (placement.open_ended ? 1 : 1.5));
}

/* They go before the job `next`, which may be NULL. */
static void post_as_placed(struct scheduler *scheduler, struct outlook outlook, GList *next)
{
    struct main_run *run = scheduler->run;
    struct loop *loop = scheduler->visit.loop;
    const double unit_time = record_unit_time(&loop->record);
    for (; outlook.workers > 0; outlook.jobs_out++) {
        const struct placement placement = run->options->policy->place(&outlook);
        struct slot *slot = placement.length > 0 ? POOL(scheduler->pool, claim) : NULL;
        if (!slot)
            break;
        /* Freezing costs the main run, so a loop first has to show promise. */
        if (!run->freezer.is_frozen && (loop->record.trial.hits > 0 ||
                                        unit_time >= record_time_for(&loop->record, LARGE_UNIT)))
            main_run_note_waste(run, (uint64_t)placement.time);
        const uint64_t start = clock_now(&run->clock);
        fill_job(scheduler, placement, slot->job);
        window_post(&scheduler->window, slot, placement, loop->record.period, next);
        clock_charge(&run->clock, COST_POST, 1, start);
        outlook.last = placement;
        loop->has_had_job = true;
    }
}

static void post_wave_in_place(struct scheduler *scheduler)
{
    struct main_run *run = scheduler->run;
    struct sweeper *sweeper = &scheduler->sweeper;
    struct loop *loop = scheduler->visit.loop;
    const struct known_plan *known = sweeper->known;
    const struct outlook outlook = scheduler_outlook(scheduler, loop);
    const struct split split =
        policy_split(&outlook, (struct sweep_outlook){sweeper->base + known->plan.barrier,
                                                      known->plan.swept_bytes, known->efficiency,
                                                      !run->clock.is_virtual});
    if (split.jobs == 0 || outlook.workers == 0)
        return;
    sweeper_begin_wave(sweeper, split.first_job, split.end);
    for (uint64_t index = 1, start = split.first_job; index <= split.jobs; index++) {
        const uint64_t end = split.first_job + (split.end - split.first_job) * index / split.jobs;
        const struct placement placement = {start, end - start, (unsigned)(split.jobs - index),
                                            split.time, false};
        struct slot *slot = POOL(scheduler->pool, claim);
        if (!slot)
            break;
        const uint64_t began = clock_now(&run->clock);
        fill_job(scheduler, placement, slot->job);
        slot->job->segment.plan.fold_counters = false;
        sweeper_grant(sweeper, start, end, &slot->job->segment.grants);
        window_post(&scheduler->window, slot, placement, 1, NULL);
        clock_charge(&run->clock, COST_POST, 1, began);
        loop->has_had_job = true;
        start = end;
    }
    sweeper_follow_window(sweeper, window_next_start(&scheduler->window));
    window_flush(&scheduler->window);
}

static void post_jobs(struct scheduler *scheduler)
{
    struct window *window = &scheduler->window;
    const struct loop *loop = scheduler->visit.loop;
    if (loop->record.is_in_place) {
        if (window->jobs.length == 0 && scheduler->sweeper.known &&
            !scheduler->sweeper.is_plan_spoilt && !scheduler->is_surprised)
            post_wave_in_place(scheduler);
        return;
    }
    struct outlook outlook = scheduler_outlook(scheduler, loop);
    if (window->jobs.length > 0 && POOL(scheduler->pool, status).has_idle_worker) {
        struct outlook stretch = outlook;
        stretch.stretch_end = window_next_start(window) / loop->record.period;
        stretch.jobs_out = 0;
        post_as_placed(scheduler, stretch, window->jobs.head);
        outlook.jobs_out = window->jobs.length;
    }
    post_as_placed(scheduler, outlook, NULL);
    window_flush(window);
}

/* Each look costs a stop, so it looks only as often as the model or the visit's end needs. */
static uint64_t next_look(const struct scheduler *scheduler)
{
    const struct loop *loop = scheduler->visit.loop;
    const struct loop_record *record = &loop->record;
    const struct window *window = &scheduler->window;
    const struct demands *demands = &record->demands;
    const double arrival_time = record_unit_time(record) / (double)record->period;
    if (record->recursive || (demands->readiness != MODEL_READY && scheduler->studied != loop) ||
        demands->stepwise || model_has_doubts(loop->model))
        return 0;
    /* Its own stretch may turn out long enough to share, and a visit with no exits may end. */
    const double least =
        loop->shape.exit_count > 0 ? scheduler->run->options->tuning.job_overhead : 0;
    if (window->jobs.length > 0)
        return record->position +
               (uint64_t)(MAX(window->last.time / LOOKS_PER_JOB, least) / arrival_time);
    /* There may be room for jobs again past the horizon, or if the visit does not end when due. */
    const double arrivals = MIN(scheduler->run->options->tuning.shortest_job / arrival_time,
                                (double)main_run_room(scheduler->run) / record_gap(record));
    return MIN(record->position + (uint64_t)arrivals, record->visit_end);
}

/* Just after an observation. */
static void plan(struct scheduler *scheduler)
{
    struct loop *loop = scheduler->visit.loop;
    struct loop_record *record = &loop->record;
    const struct window *window = &scheduler->window;
    const bool units_are_short =
        record_gap(record) * (double)record->period < 2 * UNIT_INSTRUCTIONS && !record->recursive;
    if (scheduler->studied != loop && (window->jobs.length == 0 || window->last.followers == 0))
        record->demands = model_demands(loop->model, units_are_short);
    /* A slice would run on the memory that others write. */
    if (record->is_in_place && record->demands.readiness == MODEL_NEEDS_STUDY)
        scheduler->verdict = SWEEPER_LEAVES_TO_COPIES;
    else if (record->demands.readiness == MODEL_NEEDS_STUDY)
        study(scheduler, loop);
    else if (record->demands.readiness == MODEL_READY && !scheduler->visit.is_between_frames)
        post_jobs(scheduler);
    scheduler->next_look = next_look(scheduler);
    if (record->is_in_place && window->jobs.length > 0)
        scheduler->next_look = UNLIMITED;
    else if (record->is_in_place)
        scheduler->next_look =
            scheduler->is_surprised
                ? 0
                : MIN(scheduler->next_look, sweeper_next_look(&scheduler->sweeper));
}

static bool is_at_new_unit(const struct scheduler *scheduler)
{
    const struct registers *registers = &scheduler->run->state->registers;
    const struct loop *loop = scheduler->visit.loop;
    return loop && registers->rip == loop->head && registers->gpr[RSP] >= scheduler->visit.floor &&
           loop->record.position % loop->record.period == 0 &&
           loop->record.position != scheduler->observed;
}

static void locate(struct scheduler *scheduler, bool may_be_at_exit)
{
    struct loop *loop = scheduler->visit.loop;
    switch (visit_locate(&scheduler->visit, scheduler->run, may_be_at_exit)) {
    case VISIT_LEFT:
        leave(scheduler, true);
        break;
    case VISIT_RECURSES:
        loop->record.recursive = true;
        adopt_anew(scheduler);
        break;
    case VISIT_LEFT_FRAME:
        drop_jobs(scheduler);
        break;
    case VISIT_NEW_FRAME: /* Each caller's iterations are longer, and what was learnt holds. */
        start_over(scheduler, false);
        break;
    default:
        break;
    }
}

/* A survey sees three arrivals, and their gaps may each span the time between two visits. */
static void correct_period(struct scheduler *scheduler, const struct stop *stop)
{
    struct loop *loop = scheduler->visit.loop;
    if (stop->reason != STOP_ARRIVAL || stop->arrivals == 0 || scheduler->run->options->period ||
        loop->record.recursive || loop->record.is_in_place || model_is_trained(loop->model))
        return;
    const uint64_t gap = stop->instructions / stop->arrivals;
    const bool is_tiny = period_for(gap) > MAX_TINY_UNITS * loop->record.period;
    scheduler->tiny_units = is_tiny ? scheduler->tiny_units + 1 : 0;
    if (scheduler->tiny_units == MAX_TINY_UNITS) {
        loop->record.gap = gap;
        adopt_anew(scheduler);
    }
}

/* False if the loop should not stay in place. */
static bool follow_sweeper(struct scheduler *scheduler, uint64_t time, bool is_at_head)
{
    const enum sweeper_phase before = scheduler->sweeper.phase;
    scheduler->verdict = sweeper_advance(&scheduler->sweeper, (double)time, is_at_head);
    if (before == SWEEPER_SIGNING && scheduler->sweeper.known)
        visit_foresee(&scheduler->visit, scheduler->run->state);
    return scheduler->verdict == SWEEPER_GOES_ON;
}

/* A model that has seen single arrivals carries on if those are its units anyway. */
static void turn_to_copies(struct scheduler *scheduler, struct loop *loop)
{
    struct loop_record *record = &loop->record;
    loop->in_place_has_failed = true;
    account_back(&scheduler->run->account, &scheduler->run->options->tuning, &record->trial.ledger,
                 false);
    record->gap = (uint64_t)record_gap(record);
    if (scheduler->visit.loop && period_for(record->gap) == 1 && record->trial.jobs == 0) {
        sweeper_end_visit(&scheduler->sweeper);
        record->is_in_place = false;
        record->unchecked_time = 0;
        scheduler->resets++;
        engine_watch(scheduler->run->engine, loop->head);
        if (scheduler->observed == record->position &&
            scheduler->run->state->registers.rip == loop->head)
            plan(scheduler);
        return;
    }
    if (scheduler->visit.loop)
        scheduler_abandon(scheduler);
    release(scheduler, false);
    scheduler_adopt(scheduler, loop, false);
}

static void serve_units(struct scheduler *scheduler)
{
    struct main_run *run = scheduler->run;
    /* A loop whose state repeats could be served from the cache for ever. */
    while (is_at_new_unit(scheduler) && !run->failure && !engine_is_interrupted(run->engine)) {
        observe(scheduler);
        if (scheduler->visit.loop->record.is_in_place && !follow_sweeper(scheduler, 0, true))
            return;
        const struct forwarding done =
            fast_forward(&scheduler->window, &scheduler->sweeper, scheduler->visit.loop);
        sweeper_follow_window(&scheduler->sweeper, window_next_start(&scheduler->window));
        scheduler->jobs_reached += done.jobs;
        if (!done.has_skipped) {
            plan(scheduler);
            return;
        }
        visit_note_arrival(&scheduler->visit, run->now);
        if (done.has_left && !scheduler->visit.loop->record.recursive)
            leave(scheduler, true);
        else
            locate(scheduler, true);
        /* The workers must not run dry during a long row of commits. */
        if (scheduler->visit.loop && scheduler->window.jobs.length > 0)
            post_jobs(scheduler);
        scheduler->next_look = 0;
    }
}

static void give_up(struct scheduler *scheduler, struct loop *loop)
{
    struct main_run *run = scheduler->run;
    if (scheduler->visit.loop)
        scheduler_abandon(scheduler);
    if (scheduler->studied == loop)
        end_study(scheduler);
    release(scheduler, true);
    engine_watch(run->engine, 0);
    /* Starts that were wrong for copies would be wrong in place. */
    loop->copies_have_failed =
        !loop->record.is_in_place && 2 * loop->record.trial.hits >= loop->record.trial.jobs;
    loop->in_place_has_failed = false;
    account_back(&run->account, &run->options->tuning, &loop->record.trial.ledger, false);
    record_give_up(&loop->record, &run->options->tuning, run->now);
    /* Pages that stayed frozen would each cost a fault, for nothing. */
    if (run->account.saved < run->account.executed / 10)
        main_run_thaw(run);
}

/* A compiler may begin an iteration before its branch back, with a load from the next row. */
static bool may_be_misplaced(const struct scheduler *scheduler, const struct loop *loop)
{
    return scheduler->verdict >= SWEEPER_LEAVES_TO_COPIES && loop->record.failures == 0 &&
           loop->record.trial.jobs == 0 && loop->shape.after_test != 0 &&
           loop->shape.after_test != loop->head && !scheduler->run->options->at;
}

static enum progress judge(struct scheduler *scheduler, struct loop *loop)
{
    const struct main_run *run = scheduler->run;
    const struct outlook outlook = scheduler_outlook(scheduler, loop);
    const bool fails = run->options->policy->gives_up(&outlook);
    const bool is_misplaced = may_be_misplaced(scheduler, loop);
    /* Jobs in place that only miss may have met a true but harmless dependence. */
    if (fails && loop->record.is_in_place && loop->record.trial.misses > 1 &&
        !loop->copies_have_failed)
        scheduler->verdict = SWEEPER_LEAVES_TO_COPIES;
    /* That is a longer shot, and must not use up what is held back for the main loop. */
    const bool copies =
        scheduler->verdict == SWEEPER_PREFERS_COPIES ||
        (scheduler->verdict == SWEEPER_LEAVES_TO_COPIES && !is_misplaced &&
         (outlook.is_patient || account_affords(&run->account, outlook.tuning, PURPOSE_TRIAL)));
    if (copies)
        turn_to_copies(scheduler, loop);
    if (copies || (!fails && scheduler->verdict == SWEEPER_GOES_ON))
        return scheduler->visit.loop ? LOOP_GOES_ON : LOOP_LEFT;
    /* What the samples showed will not have changed soon. */
    loop->record.failures += scheduler->verdict == SWEEPER_GIVES_UP &&
                             record_gap(&loop->record) >= outlook.tuning->shortest_visit;
    give_up(scheduler, loop);
    return is_misplaced ? LOOP_MISPLACED : LOOP_FAILED;
}

enum progress scheduler_advance(struct scheduler *scheduler, const struct stop *stop, uint64_t time)
{
    struct main_run *run = scheduler->run;
    struct visit *visit = &scheduler->visit;
    struct loop *loop = visit->loop;
    const uint64_t start = run->now - stop->instructions;
    record_main_ran(&loop->record, stop->instructions, stop->arrivals,
                    sweeper_is_sampling(&scheduler->sweeper)
                        ? record_time_for(&loop->record, stop->instructions)
                        : (double)time,
                    scheduler->window.jobs.length > 0);
    loop->arrivals_before_job += loop->has_had_job ? 0 : stop->arrivals;
    if (stop->arrivals > 0)
        visit_note_arrival(visit, run->now);

    scheduler->verdict = SWEEPER_GOES_ON;
    if (loop->record.is_in_place) {
        /* What checks add to the main run's time is a cost. */
        run->unbooked.executed -=
            (double)time - MIN(record_time_for(&loop->record, stop->instructions), (double)time);
        follow_sweeper(scheduler, time, false);
    }
    /* The kernel, a signal handler or a debugger is about to see the state. */
    if (scheduler_has_grants_out(scheduler) &&
        (stop->reason >= STOP_INTERRUPT || stop->reason == STOP_EXACT))
        drop_jobs(scheduler);
    if (stop->reason < STOP_INTERRUPT)
        locate(scheduler, stop->reason == STOP_PROBE);
    if (visit->loop)
        correct_period(scheduler, stop);
    if (stop->reason < STOP_INTERRUPT && scheduler->verdict == SWEEPER_GOES_ON)
        serve_units(scheduler);
    if (visit->loop && run->now - visit->arrived_at >= visit_absence_limit(visit, run->now))
        leave(scheduler, false);

    const struct booking booking = main_run_take_booking(run);
    record_book(&loop->record, &run->account, &run->options->tuning, booking,
                scheduler->jobs_reached);
    scheduler->jobs_reached = 0;
    loop->instructions_followed += run->now - start;
    loop->time_followed += (uint64_t)(booking.executed + booking.cost);
    return judge(scheduler, loop);
}
