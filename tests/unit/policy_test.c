/* Drives the policies with scripted loops, in a model of time that needs no engine or worker. */
#include "tests/unit/suites.h"
#include "vm/speculate/policy/policy.h"

#include <math.h>

#define INSTRUCTION_TIME 0.1
#define JOB_COST 3000.0 /* to the main run */

enum { GAP = 40000, UNITS = 100000, MOST_WORKERS = 64, LOOK_UNITS = 64 };

struct script {
    const struct policy *policy;
    unsigned workers;
    uint64_t (*gap)(uint64_t unit); /* NULL for GAP throughout */
    double first_worker_speed;      /* 0 for that of the others, which is the main run's */
    bool mispredicts;
};

struct scripted_job {
    struct placement placement;
    unsigned worker;
    double started_at, ends_at;
};

/* One loop. Several may share an account. */
struct scene {
    struct script script;
    struct account *account;
    struct loop_record loop;
    uint64_t first_unit, end_unit; /* of the visit */
    GQueue jobs;
    struct placement last;
    double free_at[MOST_WORKERS];
    double now, plain_time, longest_job;
    unsigned posted, dropped;
    bool gave_up;
};

static struct outlook outlook_of(const struct scene *scene)
{
    return (struct outlook){.tuning = &default_tuning,
                            .costs = &native_costs,
                            .account = scene->account,
                            .workers = scene->script.workers,
                            .loop = &scene->loop,
                            .horizon = UNKNOWN,
                            .stretch_end = UNKNOWN,
                            .jobs_out = scene->jobs.length,
                            .last = scene->last};
}

static struct scene adopted(struct script script, struct account *account)
{
    struct scene scene = {.script = script, .account = account, .loop = {.gap = GAP, .period = 1}};
    scene.script.policy = script.policy ? script.policy : &adaptive_policy;
    record_adopt(&scene.loop, &default_tuning, INSTRUCTION_TIME);
    scene.loop.demands.readiness = MODEL_READY;
    return scene;
}

static uint64_t instructions_in(const struct scene *scene, uint64_t start, uint64_t units)
{
    uint64_t sum = 0;
    for (uint64_t unit = start; unit < MIN(start + units, scene->end_unit); unit++)
        sum += scene->script.gap ? scene->script.gap(unit - scene->first_unit) : GAP;
    return sum;
}

static double worker_time(const struct scene *scene, unsigned worker, uint64_t instructions)
{
    const double speed = worker == 0 ? scene->script.first_worker_speed : 0;
    return (double)instructions * INSTRUCTION_TIME / (speed > 0 ? speed : 1);
}

static void post_jobs(struct scene *scene)
{
    for (;;) {
        const struct outlook outlook = outlook_of(scene);
        struct scripted_job job = {.placement = scene->script.policy->place(&outlook)};
        if (job.placement.length == 0)
            return;
        ck_assert_uint_ge(job.placement.start, outlook.jobs_out > 0
                                                   ? scene->last.start + scene->last.length
                                                   : scene->loop.position + 1);
        ck_assert(outlook.jobs_out < 2 * outlook.workers);
        for (unsigned i = 0; i < outlook.workers; i++)
            job.worker = scene->free_at[i] < scene->free_at[job.worker] ? i : job.worker;
        job.started_at = MAX(scene->now, scene->free_at[job.worker]);
        job.ends_at = scene->free_at[job.worker] =
            job.started_at +
            worker_time(scene, job.worker,
                        instructions_in(scene, job.placement.start, job.placement.length));
        g_queue_push_tail(&scene->jobs, g_memdup2(&job, sizeof job));
        scene->last = job.placement;
        scene->longest_job = MAX(scene->longest_job, job.placement.time);
        scene->posted++;
    }
}

/* Its worker is free again, and the jobs that waited for it move up. */
static void cut_short(struct scene *scene, const struct scripted_job *job)
{
    const double gained = MAX(job->ends_at - MAX(scene->now, job->started_at), 0);
    scene->free_at[job->worker] -= gained;
    for (GList *link = scene->jobs.head; link; link = link->next) {
        struct scripted_job *later = link->data;
        later->started_at -= later->worker == job->worker ? gained : 0;
        later->ends_at -= later->worker == job->worker ? gained : 0;
    }
}

static void drop_jobs(struct scene *scene)
{
    scene->dropped += scene->jobs.length;
    g_queue_clear_full(&scene->jobs, g_free);
    for (unsigned i = 0; i < MOST_WORKERS; i++)
        scene->free_at[i] = scene->now;
}

/* The main run takes as many units as the worker has done. */
static struct booking reach_job(struct scene *scene)
{
    g_autofree struct scripted_job *job = g_queue_pop_head(&scene->jobs);
    const uint64_t start = job->placement.start;
    uint64_t units = 0;
    uint64_t instructions = 0;
    for (; units < MIN(job->placement.length, scene->end_unit - start); units++) {
        const uint64_t more = instructions + instructions_in(scene, start + units, 1);
        if (job->started_at + worker_time(scene, job->worker, more) > scene->now + 1)
            break;
        instructions = more;
    }
    cut_short(scene, job);
    record_job(&scene->loop,
               (struct job_report){.instructions = instructions,
                                   .time = worker_time(scene, job->worker, instructions),
                                   .is_late = units == 0});
    if (units > 0 && scene->script.mispredicts) {
        record_miss(&scene->loop, false);
        drop_jobs(scene);
        return (struct booking){.cost = JOB_COST};
    }
    if (units > 0)
        record_hit(&scene->loop, 1, instructions, units);
    return (struct booking){.cost = JOB_COST, .saved = (double)instructions * INSTRUCTION_TIME};
}

static struct booking execute(struct scene *scene, uint64_t next_start)
{
    const uint64_t units = MIN(MIN(next_start, scene->end_unit) - scene->loop.position, LOOK_UNITS);
    const uint64_t instructions = instructions_in(scene, scene->loop.position, units);
    const double time = (double)instructions * INSTRUCTION_TIME;
    record_main_ran(&scene->loop, instructions, units, time, scene->jobs.length > 0);
    return (struct booking){.executed = time};
}

/* A visit of so many units, of which `foreseen` are expected; that may be UNKNOWN. Returns its
 * speedup, or that up to the point where the policy gives up. */
static double visit(struct scene *scene, uint64_t units, uint64_t foreseen)
{
    struct loop_record *loop = &scene->loop;
    const double start = scene->now;
    const double plain_start = scene->plain_time;
    scene->first_unit = loop->position;
    scene->end_unit = loop->position + units;
    loop->visit_end = foreseen == UNKNOWN ? UNKNOWN : loop->position + foreseen;
    while (loop->position < scene->end_unit && !scene->gave_up) {
        const struct scripted_job *next = g_queue_peek_head(&scene->jobs);
        if (loop->demands.readiness == MODEL_READY &&
            !(next && next->placement.start == loop->position))
            post_jobs(scene);
        next = g_queue_peek_head(&scene->jobs);
        const bool reaches = next && next->placement.start == loop->position;
        const struct booking booking =
            reaches ? reach_job(scene) : execute(scene, next ? next->placement.start : UNKNOWN);
        scene->now += booking.executed + booking.cost;
        scene->plain_time += booking.executed + booking.saved;
        record_book(loop, scene->account, &default_tuning, booking, reaches);
        if (booking.saved > 0 && scene->jobs.length > 0)
            post_jobs(scene);
        const struct outlook outlook = outlook_of(scene);
        scene->gave_up = scene->script.policy->gives_up(&outlook);
    }
    drop_jobs(scene);
    record_visit_ended(loop, instructions_in(scene, scene->first_unit, units));
    return (scene->plain_time - plain_start) / (scene->now - start);
}

static double speedup_of(struct script script)
{
    struct account account = account_open(&default_tuning);
    struct scene scene = adopted(script, &account);
    const double speedup = visit(&scene, UNITS, UNITS);
    ck_assert(!scene.gave_up);
    return speedup;
}

START_TEST(even_iterations_keep_every_core_busy)
{
    for (unsigned cores = 2; cores <= 16; cores *= 2)
        ck_assert_double_gt(speedup_of((struct script){.workers = cores - 1}), 0.9 * cores);
}

static uint64_t rising(uint64_t unit)
{
    return 1000 + unit;
}

static uint64_t falling(uint64_t unit)
{
    return 1000 + UNITS - unit;
}

static uint64_t spiky(uint64_t unit)
{
    return unit * 7919 % 101 == 0 ? 50 * GAP : GAP / 2;
}

START_TEST(uneven_iterations_scale)
{
    uint64_t (*const gaps[])(uint64_t) = {rising, falling, spiky};
    for (size_t i = 0; i < G_N_ELEMENTS(gaps); i++)
        for (unsigned cores = 2; cores <= 16; cores *= 2)
            ck_assert_double_gt(speedup_of((struct script){.workers = cores - 1, .gap = gaps[i]}),
                                0.75 * cores);
}

START_TEST(a_slow_worker_costs_only_its_own_share)
{
    ck_assert_double_gt(speedup_of((struct script){.workers = 1, .first_worker_speed = 0.25}),
                        0.95 * 1.25);
    ck_assert_double_gt(speedup_of((struct script){.workers = 7, .first_worker_speed = 0.25}),
                        0.5 * 7.25);
}

START_TEST(a_loop_that_ends_early_wastes_one_window)
{
    struct account account = account_open(&default_tuning);
    struct scene scene = adopted((struct script){.workers = 7}, &account);
    ck_assert_double_gt(visit(&scene, UNITS / 4, 100 * (uint64_t)UNITS), 6);
    ck_assert(scene.dropped <= 2 * scene.script.workers);
    ck_assert(!scene.gave_up);

    /* One that ends where it was expected to wastes none. */
    scene.dropped = 0;
    visit(&scene, UNITS / 4, UNITS / 4);
    ck_assert_uint_eq(scene.dropped, 0);
}

START_TEST(loops_that_alternate_are_judged_apart)
{
    struct account account = account_open(&default_tuning);
    struct scene first = adopted((struct script){.workers = 3}, &account);
    struct scene second = adopted((struct script){.workers = 3, .gap = spiky}, &account);
    struct scene wrong = adopted((struct script){.workers = 3, .mispredicts = true}, &account);
    for (int step = 0; step < 50; step++) {
        const double speedup = visit(&first, 1000, 1000);
        const double uneven_speedup = visit(&second, 1000, 1000);
        ck_assert(step == 0 || (speedup > 3 && uneven_speedup > 2.5));
        visit(&wrong, 1000, 1000);
    }
    ck_assert(!first.gave_up && !second.gave_up && wrong.gave_up);
}

/* Ten seconds of loops whose every job misses, each tried whenever the policy agrees. */
START_TEST(a_hopeless_program_loses_a_bounded_share)
{
    struct account account = account_open(&default_tuning);
    struct scene scene = adopted((struct script){.workers = 63, .mispredicts = true}, &account);
    const double watch = 2e6; /* what a trial takes to set up: far more than usual */
    double lost = 0;
    while (account.executed < 1e10) {
        const struct outlook outlook = outlook_of(&scene);
        if (adaptive_policy.adopts(&outlook)) {
            const uint64_t before = scene.loop.retry_at;
            record_adopt(&scene.loop, &default_tuning, INSTRUCTION_TIME);
            scene.loop.demands.readiness = MODEL_READY;
            scene.gave_up = false;
            scene.posted = 0;
            visit(&scene, UNITS, UNITS);
            ck_assert(scene.gave_up);
            ck_assert_double_le(scene.posted, 2 * default_tuning.first_width *
                                                  (default_tuning.most_futile_misses + 1));
            for (int half = 0; half < 2; half++)
                account_book(&account, &default_tuning, NULL, (struct booking){.cost = watch / 2});
            lost += watch;
            record_give_up(&scene.loop, &default_tuning, before);
            ck_assert_uint_gt(scene.loop.retry_at, before);
        }
        account_book(&account, &default_tuning, NULL, (struct booking){.executed = 1e6});
    }
    ck_assert_uint_gt(scene.loop.failures, 10);
    ck_assert_double_lt(lost + scene.now - scene.plain_time, account.executed / 100);
}

START_TEST(a_long_visit_outlasts_a_dear_start)
{
    struct account account = account_open(&default_tuning);
    struct scene scene = adopted((struct script){.workers = 1}, &account);
    const struct outlook outlook = outlook_of(&scene);
    scene.loop.trial.ledger.balance = -default_tuning.trial_allowance;
    scene.loop.visit_end = UNITS;
    ck_assert(!adaptive_policy.gives_up(&outlook));
    scene.loop.visit_end = UNITS / 10;
    ck_assert(adaptive_policy.gives_up(&outlook));
    scene.loop.visit_end = UNKNOWN;
    ck_assert(adaptive_policy.gives_up(&outlook));
}

START_TEST(a_loop_that_is_never_learnt_is_left)
{
    struct account account = account_open(&default_tuning);
    struct scene scene = adopted((struct script){.workers = 1}, &account);
    scene.loop.demands.readiness = MODEL_STUCK;
    visit(&scene, UNITS, UNITS);
    ck_assert(scene.gave_up && scene.posted == 0);
    ck_assert_uint_lt(scene.loop.position, UNITS / 100);
}

static unsigned first_wave_width(struct outlook outlook)
{
    return adaptive_policy.place(&outlook).followers + 1;
}

START_TEST(a_wave_fits_the_workers_that_are_ready_and_the_horizon)
{
    struct account account = account_open(&default_tuning);
    struct scene scene = adopted((struct script){.workers = 63}, &account);
    scene.loop.visit_end = UNKNOWN;
    ck_assert_double_eq(first_wave_width(outlook_of(&scene)), default_tuning.first_width);
    visit(&scene, UNITS, UNITS);
    struct outlook outlook = outlook_of(&scene);
    ck_assert_uint_eq(first_wave_width(outlook), 63);
    outlook.starting_workers = 61; /* the 2 that are ready will soon be 5 */
    ck_assert_uint_eq(first_wave_width(outlook), 5);

    outlook.horizon = 100 * (uint64_t)GAP;
    const struct placement job = adaptive_policy.place(&outlook);
    ck_assert(job.length > 0 && job.start + job.length <= scene.loop.position + 100);
}

START_TEST(jobs_shrink_by_what_their_slice_takes)
{
    struct account account = account_open(&default_tuning);
    struct scene scene = adopted((struct script){.workers = 63}, &account);
    visit(&scene, UNITS, UNITS);
    const double unit_time = record_unit_time(&scene.loop);
    scene.loop.demands.sliced = true;
    scene.loop.lead_up_time = (struct rate){unit_time / 4, 1};
    post_jobs(&scene);
    ck_assert(scene.jobs.length > 2 && scene.jobs.length < 16);
    for (GList *link = scene.jobs.head; link->next; link = link->next) {
        const struct placement *job = link->data;
        const double units = (double)(job->start - scene.loop.position) / 4 + (double)job->length;
        ck_assert_double_le(units * unit_time, job->time * 1.01);
    }
    drop_jobs(&scene);
}

START_TEST(newage_looks_a_fixed_way_ahead)
{
    struct account account = account_open(&default_tuning);
    struct scene scene = adopted((struct script){.policy = &newage_policy, .workers = 3}, &account);
    post_jobs(&scene);
    ck_assert(scene.posted == 3 && scene.last.start == 3 && scene.last.length == 1);
    drop_jobs(&scene);
    ck_assert_double_gt(visit(&scene, 1000, UNKNOWN), 1.1);
    ck_assert_ptr_eq(policy_find("NewAge", NULL), &newage_policy);
    ck_assert_ptr_null(policy_find("newer", NULL));
}

SUITE(policy, even_iterations_keep_every_core_busy, uneven_iterations_scale,
      a_slow_worker_costs_only_its_own_share, a_loop_that_ends_early_wastes_one_window,
      loops_that_alternate_are_judged_apart, a_hopeless_program_loses_a_bounded_share,
      a_long_visit_outlasts_a_dear_start, a_loop_that_is_never_learnt_is_left,
      a_wave_fits_the_workers_that_are_ready_and_the_horizon, jobs_shrink_by_what_their_slice_takes,
      newage_looks_a_fixed_way_ahead)
