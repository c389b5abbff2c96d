/* vm/speculate/policy/adaptive.c - the default policy. It goes by measured times: it risks little
 * until a loop has paid, and then sizes each wave so that all cores finish together. */
#include "vm/speculate/policy/policy.h"

#include <math.h>

enum {
    VISITS_TO_JUDGE = 4,
    HITS_TO_JUDGE = 24,
    LEAST_ARRIVALS_IN_PLACE = 4,
    UNITS_PER_RUN_IN = 6,    /* a run-in is thrown away, so it must be a small part of a job */
    MAX_STEPWISE_UNITS = 64, /* each one costs the main run a prediction */
    OPEN_END = 4,            /* how many times its share an open-ended job may cover */
    SHORTEST_SLICED_JOB = 8, /* as a fraction of its wave's time */
    LEAST_LEARNING_UNITS = 10,
    MOST_LEARNING_UNITS = 1024,
};

/* While an enclosing loop is tried, the loops in it gain nothing. That loss is weighed against what
 * it could add, if the run lasts as long again. */
static bool is_worth_its_stake(const struct outlook *outlook)
{
    const struct tuning *tuning = outlook->tuning;
    const struct account *account = outlook->account;
    const double speedup = MAX(outlook->loop->inner_speedup, 1);
    const struct trial *last = &outlook->loop->trial;
    /* A retry is more patient than the trial that failed. */
    const double time =
        MAX(tuning->trial_iterations * record_time_for(outlook->loop, outlook->loop->gap),
            last->hits == 0 ? 4 * last->time : 0);
    const double stake = time * (1 - 1 / speedup);
    const double prize = MAX(account->executed + account->saved, tuning->least_run) *
                         (1 / speedup - 1 / (0.95 * (outlook->workers + 1)));
    /* What a young trial gains says little, so a slow loop around it waits for the next survey. */
    if (outlook->loop->holds_trial &&
        record_time_for(outlook->loop, outlook->loop->gap) > tuning->inner_wait)
        return false;
    return stake <= tuning->trial_stake * prize;
}

static bool adopts(const struct outlook *outlook)
{
    const struct loop_record *loop = outlook->loop;
    const enum purpose purpose = loop->failures > 1 ? PURPOSE_RETRY
                                 : (double)loop->gap >= outlook->tuning->long_iteration ||
                                         (loop->is_hot && loop->failures == 0)
                                     ? PURPOSE_MAIN_LOOP
                                     : PURPOSE_TRIAL;
    return !loop->is_time_loop && is_worth_its_stake(outlook) &&
           (outlook->is_patient || account_affords(outlook->account, outlook->tuning, purpose));
}

static bool has_learnt_too_long(const struct outlook *outlook)
{
    const struct loop_record *loop = outlook->loop;
    const double unit = record_gap(loop) * (double)loop->period;
    double limit = outlook->tuning->learning_instructions * (1U << MIN(loop->failures, 4));
    if (!loop->recursive)
        limit = CLAMP(limit, unit * LEAST_LEARNING_UNITS, unit * MOST_LEARNING_UNITS);
    /* A loop that is ready and has no room for jobs keeps the workers from the loops in it. */
    const bool is_in_the_way = loop->trial.visits > 0 && !loop->recursive &&
                               !loop->demands.is_given &&
                               record_gap(loop) >= outlook->tuning->shortest_visit;
    return (loop->demands.readiness < MODEL_NEEDS_STUDY || is_in_the_way) &&
           (double)loop->trial.instructions_without_job > limit;
}

/* What a loop may lose beyond its allowance, before its jobs have grown. */
static double further_allowance(const struct outlook *outlook)
{
    const struct tuning *tuning = outlook->tuning;
    const struct loop_record *loop = outlook->loop;
    /* Trying the learners may use up the allowance, and a slice is then still worth a study. */
    const bool awaits_study =
        !loop->demands.sliced && loop->demands.readiness != MODEL_READY && loop->trial.misses > 0;
    /* So may starting the workers, which must not cost a long visit its gain. */
    const bool has_prospect = loop->failures == 0 && loop->trial.hits < HITS_TO_JUDGE &&
                              loop->visit_end != UNKNOWN && loop->visit_end > loop->position;
    const double prospect = has_prospect ? (double)(loop->visit_end - loop->position) *
                                               record_unit_time(loop) / (double)loop->period
                                         : 0;
    return MAX(awaits_study ? tuning->trial_allowance : 0,
               MIN(prospect * tuning->income * 2, tuning->sweep_allowance));
}

static bool gives_up(const struct outlook *outlook)
{
    const struct tuning *tuning = outlook->tuning;
    const struct demands *demands = &outlook->loop->demands;
    const struct trial *trial = &outlook->loop->trial;
    if (demands->readiness == MODEL_HOPELESS || trial->misses > tuning->most_misses ||
        trial->futile_misses > tuning->most_futile_misses || has_learnt_too_long(outlook))
        return true;
    if (trial->visits >= VISITS_TO_JUDGE && !outlook->loop->recursive && !demands->is_given &&
        (double)trial->longest_visit < tuning->shortest_visit)
        return true;
    /* A visit in place begins with iterations that the main run keeps. */
    if (trial->visits > 0 && outlook->loop->is_in_place &&
        trial->most_arrivals < LEAST_ARRIVALS_IN_PLACE &&
        record_gap(outlook->loop) >= tuning->shortest_visit)
        return true;
    return trial->ledger.balance < -further_allowance(outlook) && !outlook->is_patient &&
           !demands->is_given;
}

/* A worker's speed over the main run's. */
static double efficiency(const struct outlook *outlook)
{
    const double own = record_time_for(outlook->loop, 1);
    const double seen =
        own / rate_or(outlook->loop->worker_time, own / outlook->tuning->first_efficiency);
    /* Jobs that miss or are cut short may be very slow, and the trial must not last for that. */
    return outlook->loop->trial.hit_streak > 0 ? seen
                                               : MAX(seen, outlook->tuning->first_efficiency / 4);
}

/* The longer of the last whole visit and this one, or infinity if there has been none. */
static double likely_visit_time(const struct loop_record *loop)
{
    return loop->trial.visits == 0 ? INFINITY : MAX(loop->trial.visit_time, loop->visit_time);
}

/* The workers that a job posted now can count on. Those that start do so in growing numbers. */
static unsigned available_workers(const struct outlook *outlook)
{
    const unsigned ready = outlook->workers - outlook->starting_workers;
    return MIN(2 * ready + 1, outlook->workers);
}

/* The share of a unit's time that a slice takes to pass it. */
static double slice_share(const struct loop_record *loop)
{
    return loop->demands.sliced
               ? rate_or(loop->lead_up_time, 0) * (double)loop->period / record_unit_time(loop)
               : 0;
}

/* Beyond this many, another job costs the main run more than it takes off the others. `work` is the
 * plain time of what is left to place. */
static double useful_width(const struct outlook *outlook, double work)
{
    const double share = slice_share(outlook->loop);
    double width = sqrt(work / rate_or(outlook->loop->job_cost, outlook->costs->of[COST_POST]));
    /* About so many fit before `shorten_for_slice` ends the wave. */
    if (share > 0)
        width = MIN(width, log(SHORTEST_SLICED_JOB) / share + 1);
    return MIN(width, available_workers(outlook));
}

static unsigned wave_width(const struct outlook *outlook, double work)
{
    const struct tuning *tuning = outlook->tuning;
    const struct loop_record *loop = outlook->loop;
    double width = tuning->first_width + tuning->width_per_hit * loop->trial.hit_streak;
    /* The end that is in sight may be a mirage, so it counts on no more work than it has seen. */
    width = MIN(width, MAX(useful_width(outlook, loop->trial.hit_time), tuning->first_width));
    width = MIN(width, useful_width(outlook, work));
    if (loop->demands.stepwise)
        width = MIN(width, MAX_STEPWISE_UNITS / 4.0);
    return (unsigned)CLAMP(width, 1, available_workers(outlook));
}

/* Each job has its overhead, and a miss or an unforeseen end loses one or two. The sum is least
 * when a job takes the geometric mean of its overhead and of the time between such surprises. */
static double wave_time(const struct outlook *outlook, unsigned width)
{
    const struct tuning *tuning = outlook->tuning;
    const struct loop_record *loop = outlook->loop;
    const struct trial *trial = &loop->trial;
    const double shortest = MIN(tuning->shortest_job * (1U << trial->late_jobs),
                                MAX(tuning->longest_warm_up, tuning->shortest_job));
    const double overhead = tuning->job_overhead + width * rate_or(loop->job_cost, 0);
    const double life = MIN(trial->hit_time / width,
                            loop->visit_end == UNKNOWN ? likely_visit_time(loop) : INFINITY);
    double time = MIN(sqrt(overhead * life), tuning->longest_job);
    if (trial->longest_job > 0)
        time = MIN(time, trial->longest_job);
    return MAX(MAX(time, shortest), outlook->travel_time);
}

/* Where starts are dear to foresee or jobs to send, none waits in a queue. */
static bool queues(const struct outlook *outlook)
{
    const struct loop_record *loop = outlook->loop;
    return !loop->recursive && !loop->demands.sliced && !loop->demands.stepwise &&
           outlook->travel_time == 0 && outlook->tuning->queue_depth >= 2 &&
           outlook->tuning->job_units < 1;
}

/* The wave after unit `from`, with `left` units in sight. Its first job is returned. */
static struct placement plan_wave(const struct outlook *outlook, uint64_t from, double left)
{
    const struct loop_record *loop = outlook->loop;
    const double unit_time = record_unit_time(loop);
    const double speed = efficiency(outlook);
    const bool is_first = outlook->jobs_out == 0;
    unsigned width = wave_width(outlook, left * unit_time);
    double time = wave_time(outlook, width);

    /* Waves shrink towards a visit's end, so that uneven iterations leave no core a long tail. */
    const double last_time = left * unit_time / (1 + speed * width);
    const bool is_last = last_time < MAX(outlook->tuning->job_overhead * (width == 1 ? 10 : 2),
                                         outlook->travel_time);
    const double share = left * unit_time / (1 + speed * useful_width(outlook, left * unit_time));
    time = is_last ? last_time : MIN(time, MAX(share / 2, outlook->tuning->job_overhead));
    const double least = (double)MAX(loop->demands.run_in * UNITS_PER_RUN_IN, 1);
    const double most = loop->demands.stepwise ? (double)MAX_STEPWISE_UNITS / width : 0x1p32;
    double length = MAX(MIN(round(time * speed / unit_time), most), least);
    if (is_last && length * (width + 1) > left)
        width = (unsigned)CLAMP(left / length - 1, 1, width);
    time = length * unit_time / speed;

    /* Between two waves the main run has the commits to do as well. */
    const double busy = is_first ? 0 : width * rate_or(loop->job_cost, 0);
    double lead = MAX(round((time - busy) / unit_time), is_first ? least : 0);
    if (is_last && width > 1)
        width = (unsigned)CLAMP(ceil((left - lead) / length), 1, available_workers(outlook));
    if (lead >= left || last_time < outlook->travel_time / 4 ||
        last_time * width < 2 * rate_or(loop->job_cost, outlook->costs->of[COST_POST]))
        length = 0;
    return (struct placement){from + (uint64_t)lead, (uint64_t)length, width - 1, time, false};
}

/* A job first runs its slice past all that lies before it, so each has less time than the last. */
static struct placement shorten_for_slice(const struct outlook *outlook, struct placement job)
{
    const double whole = job.time / record_unit_time(outlook->loop);
    const double left =
        whole - (double)(job.start - outlook_unit(outlook)) * slice_share(outlook->loop);
    job.length = (uint64_t)CLAMP(left * efficiency(outlook), 1, (double)job.length);
    job.followers = left < MAX(whole / SHORTEST_SLICED_JOB, 1) ? 0 : job.followers;
    return job;
}

/* A recursive loop has few iterations, of any size, so each of its jobs starts as soon as it can.
 */
static struct placement plan_fixed_wave(const struct outlook *outlook, uint64_t from)
{
    const struct loop_record *loop = outlook->loop;
    const uint64_t units = loop->recursive ? 1 : (uint64_t)outlook->tuning->job_units;
    return (struct placement){from + MAX(units, loop->demands.run_in + 1), units,
                              wave_width(outlook, INFINITY) - 1, outlook->tuning->longest_job,
                              false};
}

/* For another job in the window, with `left` units to go before the limit. */
static bool has_room(const struct outlook *outlook, double left)
{
    const unsigned width = wave_width(outlook, INFINITY);
    /* A stretch of the usual length is the main run's own share. */
    if (outlook->jobs_out == 0)
        return outlook->stretch_end == UNKNOWN ||
               (queues(outlook) &&
                left * record_unit_time(outlook->loop) >= 2 * wave_time(outlook, width));
    return outlook->jobs_out < 2 * width &&
           (outlook->last.followers > 0 ||
            (queues(outlook) && outlook->loop->trial.hit_streak > 0));
}

static struct placement place(const struct outlook *outlook)
{
    const struct loop_record *loop = outlook->loop;
    const struct placement *last = &outlook->last;
    const uint64_t fixed = (uint64_t)outlook->tuning->job_units;
    const uint64_t from =
        outlook->jobs_out > 0 ? last->start + last->length : outlook_unit(outlook);
    const uint64_t visit_end =
        loop->visit_end == UNKNOWN ? UNKNOWN : (loop->visit_end + loop->period - 1) / loop->period;
    const uint64_t limit = outlook_last_unit(outlook);
    const bool slides = queues(outlook);
    struct placement next = {from, last->length, last->followers - 1, last->time, false};

    if (!has_room(outlook, (double)(limit - MIN(limit, from))))
        return (struct placement){0};
    if (outlook->jobs_out == 0 || last->followers == 0)
        next = loop->recursive || fixed > 0
                   ? plan_fixed_wave(outlook, from)
                   : plan_wave(outlook, from, (double)(MAX(MIN(visit_end, limit), from) - from));
    if (next.length == 0 || next.start >= limit || (fixed == 0 && next.start >= visit_end))
        return (struct placement){0};
    if (fixed == 0 && slice_share(loop) > 0)
        next = shorten_for_slice(outlook, next);

    /* With no job after it, it may as well go on until the main run comes. */
    next.open_ended = fixed == 0 && (slides ? next.start + next.length * 3 / 2 >= visit_end
                                            : next.followers == 0);
    if (next.open_ended) {
        next.length = OPEN_END * (next.length + 2);
        next.followers = 0;
    }
    next.length = MIN(next.length, limit - next.start);
    return next;
}

const struct policy adaptive_policy = {"adaptive", adopts, gives_up, place};
