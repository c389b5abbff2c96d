#include "vm/speculate/schedule/scheduler.h"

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

void scheduler_open(struct scheduler *scheduler, struct main_run *run, struct pool *pool)
{
    *scheduler = (struct scheduler){.run = run, .pool = pool, .window = {run, pool}};
}

static void end_study(struct scheduler *scheduler)
{
    if (scheduler->study)
        POOL(scheduler->pool, release, g_steal_pointer(&scheduler->study), false);
    scheduler->studied = NULL;
}

void scheduler_close(struct scheduler *scheduler)
{
    window_drop(&scheduler->window, UNLIMITED);
    end_study(scheduler);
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
    record_adopt(record, &options->tuning, main_run_instruction_time(run));
    record->period = options->period     ? options->period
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
    scheduler->resets++;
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
        /* Pages that workers have open for another loop would be conditions of this one's entries.
         */
        scheduler->resets += loop->page_misses > 0;
        main_run_estimate(run, COST_WATCH, 1);
        main_run_tell(run,
                      (struct event){.kind = EVENT_ADOPTED, .position = loop->record.position});
    }
    if (loop->frame != 0 && loop->frame != rsp)
        model_move_frame(loop->model, rsp - loop->frame);
    loop->frame = rsp;
    visit_begin(&scheduler->visit, run, loop, loop->is_between_visits);
    scheduler->observed = UNKNOWN;
    scheduler->next_look = 0;
}

static void leave(struct scheduler *scheduler, bool at_exit)
{
    window_drop(&scheduler->window, UNLIMITED);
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
    if (model_observe(visit->loop->model, record->position / record->period, &snapshot,
                      run->state)) {
        window_drop(&scheduler->window, UNLIMITED);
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

static void post_jobs(struct scheduler *scheduler)
{
    struct window *window = &scheduler->window;
    const struct loop *loop = scheduler->visit.loop;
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
    if (record->demands.readiness == MODEL_NEEDS_STUDY)
        study(scheduler, loop);
    else if (record->demands.readiness == MODEL_READY && !scheduler->visit.is_between_frames)
        post_jobs(scheduler);
    scheduler->next_look = next_look(scheduler);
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
        window_drop(&scheduler->window, UNLIMITED);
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
        loop->record.recursive || model_is_trained(loop->model))
        return;
    const uint64_t gap = stop->instructions / stop->arrivals;
    const bool is_tiny = period_for(gap) > MAX_TINY_UNITS * loop->record.period;
    scheduler->tiny_units = is_tiny ? scheduler->tiny_units + 1 : 0;
    if (scheduler->tiny_units == MAX_TINY_UNITS) {
        loop->record.gap = gap;
        adopt_anew(scheduler);
    }
}

static void serve_units(struct scheduler *scheduler)
{
    struct main_run *run = scheduler->run;
    /* A loop whose state repeats could be served from the cache for ever. */
    while (is_at_new_unit(scheduler) && !run->failure && !engine_is_interrupted(run->engine)) {
        observe(scheduler);
        const struct forwarding done = fast_forward(&scheduler->window, scheduler->visit.loop);
        scheduler->jobs_reached += done.jobs;
        if (!done.has_skipped) {
            plan(scheduler);
            return;
        }
        scheduler->visit.arrived_at = run->now;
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
    record_give_up(&loop->record, &run->options->tuning, run->now);
    /* Pages that stayed frozen would each cost a fault, for nothing. */
    if (run->account.saved < run->account.executed / 10)
        main_run_thaw(run);
}

enum progress scheduler_advance(struct scheduler *scheduler, const struct stop *stop, uint64_t time)
{
    struct main_run *run = scheduler->run;
    struct visit *visit = &scheduler->visit;
    struct loop *loop = visit->loop;
    const uint64_t start = run->now - stop->instructions;
    record_main_ran(&loop->record, stop->instructions, stop->arrivals, (double)time,
                    scheduler->window.jobs.length > 0);
    loop->arrivals_before_job += loop->has_had_job ? 0 : stop->arrivals;
    visit->arrived_at = stop->arrivals > 0 ? run->now : visit->arrived_at;

    if (stop->reason < STOP_INTERRUPT)
        locate(scheduler, stop->reason == STOP_PROBE);
    if (visit->loop)
        correct_period(scheduler, stop);
    if (stop->reason < STOP_INTERRUPT)
        serve_units(scheduler);
    if (visit->loop && run->now - visit->arrived_at >= visit_absence_limit(visit, run->now))
        leave(scheduler, false);

    const struct booking booking = main_run_take_booking(run);
    record_book(&loop->record, &run->account, &run->options->tuning, booking,
                scheduler->jobs_reached);
    scheduler->jobs_reached = 0;
    loop->instructions_followed += run->now - start;
    loop->time_followed += (uint64_t)(booking.executed + booking.cost);
    const struct outlook outlook = scheduler_outlook(scheduler, loop);
    if (!run->options->policy->gives_up(&outlook))
        return visit->loop ? LOOP_GOES_ON : LOOP_LEFT;
    give_up(scheduler, loop);
    return LOOP_FAILED;
}
