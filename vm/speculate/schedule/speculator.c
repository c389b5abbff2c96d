#include "vm/speculate/schedule/speculator.h"

#include "vm/speculate/clock.h"
#include "vm/speculate/recall/loop_notes.h"
#include "vm/speculate/recall/recall.h"
#include "vm/speculate/schedule/memoizer.h"

#include <math.h>

enum {
    FIRST_SURVEY = 1 << 20, /* instructions; shorter programs pay nothing */
    FIRST_CALL_SURVEY = 1 << 22,
    SURVEY_LENGTH = 1 << 17, /* before the first choice among the candidates */
    LONGEST_SURVEY_INTERVAL = 1 << 28,
    TIME_PER_CREDIT = 128, /* a stop costs more than the clock shows: it disturbs the caches */
    TIME_PER_OVERDRAFT = 200,
    TIME_PER_AMNESTY = 48,
    GAPS_BEFORE_A_GAMBLE = 64,
    GAMBLE_PENALTY = 16,
    INSTRUCTIONS_PER_SKIPPED = 3, /* at most, in a loop that gains well */
    PRODUCTIVE_YIELD = 55,
    EXCELLENT_YIELD = 84,
    MISSES_IN_A_GAMBLE = 4, /* in a row */
    MEAGRE_MISSES = 12,     /* in all, in a loop that gains little */
    LONG_ITERATION = 1 << 14,
    GAMBLING_GAP = 1 << 20, /* trying a loop with shorter iterations risks little */
};

#define FIRST_ALLOWANCE MILLISECONDS(5)
#define FIRST_AMNESTY MILLISECONDS(20)
#define LARGEST_SINGLE_LOSS MILLISECONDS(1)
#define LARGEST_CREDIT MILLISECONDS(40)
/* Estimates of what the engine spends on speculation's behalf, outside these functions. */
#define THAW_COST MICROSECONDS(7)
#define STOP_COST 200
#define WATCH_COST MICROSECONDS(300)
/* Beyond this, an enclosing loop has little to add. */
#define LONG_VISIT MILLISECONDS(200)
#define BRIEF_VISIT MILLISECONDS(2)

/* The instruction counts at some earlier moment. */
struct checkpoint {
    uint64_t instructions;
    uint64_t skipped;
};

struct speculator {
    struct scheduler scheduler;
    struct recognizer *recognizer;
    struct memoizer *memoizer;
    bool gambling;         /* the current loop displaced speculation that was paying */
    bool displaced_hits;   /* it displaced a loop that had any */
    uint64_t run_start;    /* nanoseconds */
    int64_t credit;        /* nanoseconds that looking and trying may still cost */
    uint64_t next_amnesty; /* on the main run's clock */
    uint64_t thaws_seen;
    uint64_t next_survey;
    uint64_t survey_interval;
    uint64_t next_choice;
    bool stands_in; /* the main engine was given no budget, to leave this run to the keeper */
    struct checkpoint checkpoints[2]; /* older first */
};

static void on_branch(void *context, const struct instruction *branch)
{
    struct speculator *speculator = context;
    if (branch->kind == KIND_CALL)
        memoizer_note_call(speculator->memoizer, (guest_addr)branch->immediate);
    else
        recognizer_note_branch(speculator->recognizer, branch);
}

/* It counts as proven, so it is adopted at its first arrival. If it fails, it is learnt afresh. */
static void expect_preset_loop(struct speculator *speculator,
                               const struct speculation_options *options)
{
    const struct preset *preset = options->preset;
    struct loop *loop = recognizer_loop(speculator->recognizer, preset->head);
    loop->model = model_create(options->learners, EFFORT_ALGEBRA, &speculator->scheduler.scores);
    model_preset(loop->model, preset);
    loop->period = preset->period;
    loop->gap = MAX((preset->unit_instructions ? preset->unit_instructions : UNIT_INSTRUCTIONS) /
                        preset->period,
                    1);
    loop->proven = true;
    recognizer_survey_one(speculator->recognizer, loop, 0, NULL);
}

struct speculator *speculator_create(const struct speculation_options *options, struct state *state,
                                     struct engine *engine)
{
    struct speculator *speculator = g_new0(struct speculator, 1);
    scheduler_open(&speculator->scheduler, options, state, engine);
    speculator->recognizer = recognizer_create(engine, true);
    speculator->memoizer = memoizer_create(&speculator->scheduler);
    engine_report_branches(engine, on_branch, speculator);
    speculator->credit = FIRST_ALLOWANCE;
    speculator->next_survey = options->at ? 0 : FIRST_SURVEY;
    speculator->survey_interval = FIRST_SURVEY;
    speculator->next_choice = UNLIMITED;
    if (options->preset && options->workers > 0)
        expect_preset_loop(speculator, options);
    if (options->store)
        loop_notes_restore(&speculator->scheduler, speculator->recognizer);
    return speculator;
}

void speculator_destroy(struct speculator *speculator)
{
    engine_report_branches(speculator->scheduler.committer.engine, NULL, NULL);
    if (speculator->scheduler.keeper)
        loop_notes_save(&speculator->scheduler, speculator->recognizer);
    memoizer_destroy(speculator->memoizer);
    scheduler_close(&speculator->scheduler);
    recognizer_destroy(speculator->recognizer);
    g_free(speculator);
}

static struct run_limits loop_limits(const struct speculator *speculator)
{
    return speculator->scheduler.trial.loop ? scheduler_limits(&speculator->scheduler)
                                            : (struct run_limits){UNLIMITED, UNLIMITED, UNLIMITED};
}

static uint64_t until_due(const struct speculator *speculator, uint64_t now)
{
    uint64_t due = MIN(speculator->next_survey, speculator->next_choice);
    return due - MIN(due, now);
}

struct run_limits speculator_before_run(struct speculator *speculator, uint64_t now)
{
    struct keeper *keeper = speculator->scheduler.keeper;
    struct run_limits limits = loop_limits(speculator);
    limits.budget = MIN(limits.budget, until_due(speculator, now));
    speculator->stands_in = keeper && stand_in_wants_turn(keeper);
    if (keeper)
        limits.budget = speculator->stands_in ? 0 : MIN(limits.budget, EXACT_MARGIN);
    speculator->run_start = clock_now(&speculator->scheduler.clock);
    return limits;
}

/* A loop that has failed at most once may run up a debt, and one with long iterations a larger one.
 * So failures among small loops never keep ascvm from the one that matters. NULL asks about a
 * survey. */
static bool can_afford(const struct speculator *speculator, const struct loop *loop)
{
    const struct speculation_options *options = &speculator->scheduler.options;
    uint64_t overdraft = FIRST_ALLOWANCE + speculator->scheduler.main_time / TIME_PER_OVERDRAFT;
    if (!loop || (loop->failures <= 1 && loop->gap >= LONG_ITERATION))
        overdraft *= 3;
    else if (loop->failures > 1)
        overdraft = 0;
    return speculator->credit > -(int64_t)overdraft || options->lockstep || options->verify ||
           options->at;
}

/* How much of the recent past was skipped, in percent of what the workers could at best. */
static double recent_yield(struct speculator *speculator, uint64_t now)
{
    const struct scheduler *scheduler = &speculator->scheduler;
    struct checkpoint *checkpoints = speculator->checkpoints;
    struct checkpoint current = {now, scheduler->tally.instructions_skipped};
    if (now > checkpoints[1].instructions + checkpoints[1].instructions / 4) {
        checkpoints[0] = checkpoints[1];
        checkpoints[1] = current;
    }
    double share = (double)(current.skipped - checkpoints[0].skipped) /
                   (double)(now - checkpoints[0].instructions + 1);
    if (scheduler->trial.loop)
        share = MAX(share, (double)scheduler->trial.instructions_skipped /
                               (double)(scheduler->trial.instructions + 1));
    /* With many workers, what counts is how little is left to the main run. */
    const unsigned workers = MAX(scheduler->options.workers, 1);
    return workers == 1 ? 200 * share : 100 * log(1 / (1 - share)) / log(workers + 1);
}

static void survey(struct speculator *speculator, uint64_t now)
{
    struct scheduler *scheduler = &speculator->scheduler;
    speculator->next_survey = now + speculator->survey_interval;
    if (!can_afford(speculator, NULL))
        return;
    speculator->survey_interval = MIN(2 * speculator->survey_interval, LONGEST_SURVEY_INTERVAL);
    speculator->next_choice = now + SURVEY_LENGTH;
    scheduler_tell(scheduler, (struct event){.kind = EVENT_SURVEY});
    if (!scheduler->options.at && now >= FIRST_CALL_SURVEY && speculator->credit > 0 &&
        recent_yield(speculator, now) < PRODUCTIVE_YIELD)
        memoizer_survey(speculator->memoizer, now);
    if (scheduler->options.workers == 0 && !scheduler->keeper)
        return;
    if (scheduler->options.at)
        recognizer_survey_one(speculator->recognizer,
                              recognizer_loop(speculator->recognizer, scheduler->options.at), now,
                              scheduler->trial.loop);
    else
        recognizer_survey(speculator->recognizer, now, scheduler->trial.loop);
}

/* The part of a trial that is held against its loop. */
static uint64_t instructions_without_gain(const struct trial *trial)
{
    return trial->instructions -
           MIN(trial->instructions, INSTRUCTIONS_PER_SKIPPED * trial->instructions_skipped);
}

static void release(struct speculator *speculator, enum progress progress, uint64_t now)
{
    const struct trial *trial = &speculator->scheduler.trial;
    struct loop *loop = trial->loop;
    const uint64_t length = instructions_without_gain(trial);
    scheduler_release(&speculator->scheduler);
    recognizer_release(speculator->recognizer, loop,
                       progress == LOOP_FAILED || (progress == LOOP_ENDED && !loop->proven), now,
                       speculator->gambling ? GAMBLE_PENALTY * length : length);
}

/* The longest iteration that is worth a try. Brief visits lose some time at each of their ends,
 * however well they do otherwise. */
static uint64_t largest_gap(const struct trial *trial, double yield, uint64_t now)
{
    if (yield < PRODUCTIVE_YIELD)
        return UNLIMITED;
    if (yield < EXCELLENT_YIELD || (trial->loop && visits_are_shorter_than(trial, BRIEF_VISIT)))
        return now / GAPS_BEFORE_A_GAMBLE;
    return trial->loop ? 0 : GAMBLING_GAP;
}

/* Trying a loop wastes several of its iterations. While speculation pays, that is risked only for
 * a loop that may enclose short visits, and whose iterations are a small part of the run so far. */
static void choose(struct speculator *speculator, const struct loop *just_reported, uint64_t now)
{
    const struct trial *trial = &speculator->scheduler.trial;
    double yield = recent_yield(speculator, now);
    bool productive = yield >= PRODUCTIVE_YIELD;
    struct loop *best =
        recognizer_best(speculator->recognizer, now, largest_gap(trial, yield, now));
    struct keeper *keeper = speculator->scheduler.keeper;
    if (keeper && best && !trial->loop)
        stand_in_offer_anchor(keeper, best, false);
    if (keeper && now < keeper->quiet_until)
        return;
    if (!best || speculator->scheduler.options.workers == 0 ||
        !(best->proven || can_afford(speculator, best)))
        return;
    const bool had_hits = trial->loop && trial->instructions_skipped > 0;
    if (trial->loop) {
        bool outer =
            loop_encloses(best, trial->loop, (uint64_t)trial->pace.instructions_per_arrival);
        bool returning =
            best->proven && (model_is_preset(best->model) ||
                             (!trial->loop->proven && trial->instructions_skipped == 0 &&
                              !loop_outranks(trial->loop, best)));
        if (model_is_preset(trial->loop->model) ||
            (!returning && (!outer || (productive && !visits_are_shorter_than(trial, LONG_VISIT)))))
            return;
        release(speculator, LOOP_GOES_ON, now);
    }
    speculator->gambling = productive && !best->proven && best->gap >= GAMBLING_GAP;
    speculator->displaced_hits = had_hits;
    recognizer_adopt(speculator->recognizer, best);
    scheduler_adopt(&speculator->scheduler, best, best == just_reported);
    speculator->credit -= (int64_t)WATCH_COST;
}

/* Hits on the first part of each iteration do not make up for the loop that it displaced. */
static bool has_disappointed(const struct speculator *speculator)
{
    const struct trial *trial = &speculator->scheduler.trial;
    const unsigned misses = speculator->gambling ? MEAGRE_MISSES / 2 : MEAGRE_MISSES;
    return (speculator->gambling && trial->failed_rounds >= MISSES_IN_A_GAMBLE) ||
           (speculator->displaced_hits && trial->misses >= misses &&
            instructions_without_gain(trial) > 0);
}

static uint64_t attend_to_loops(struct speculator *speculator, const struct stop *stop,
                                uint64_t now, uint64_t horizon)
{
    struct scheduler *scheduler = &speculator->scheduler;
    const struct loop *reported = NULL;
    if (stop->reason == STOP_PROBE)
        reported = recognizer_report(speculator->recognizer, scheduler->state, now);
    if (stop->reason == STOP_PROBE && scheduler->options.simulates)
        clock_charge(&scheduler->clock, COST_LOOKUP, 1, 0);
    enum progress progress = scheduler->trial.loop ? scheduler_progress(scheduler) : LOOP_GOES_ON;
    if (scheduler->trial.loop && has_disappointed(speculator))
        progress = LOOP_FAILED;
    if (progress != LOOP_GOES_ON) {
        release(speculator, progress, now);
        speculator->survey_interval = FIRST_SURVEY;
        speculator->next_survey = now;
    }
    if (now >= speculator->next_survey)
        survey(speculator, now);

    bool settled = speculator->next_choice == UNLIMITED;
    if (now < speculator->next_choice && !(reported && (settled || reported->proven)))
        return 0;
    if (now >= speculator->next_choice)
        speculator->next_choice = UNLIMITED;
    const struct loop *before = scheduler->trial.loop;
    choose(speculator, reported, now);
    return scheduler->trial.loop != before
               ? scheduler_advance(scheduler, &(struct stop){0}, 0, horizon)
               : 0;
}

/* A program that spent the credit while it set up must still get to its main loop. As the time
 * between amnesties grows with the run, their cost is logarithmic. */
static void grant_amnesty(struct speculator *speculator)
{
    uint64_t elapsed = speculator->scheduler.main_time;
    if (elapsed < speculator->next_amnesty)
        return;
    speculator->next_amnesty = MAX(elapsed + elapsed / 2, FIRST_AMNESTY);
    const int64_t forgiven = MIN(speculator->credit + (int64_t)(elapsed / TIME_PER_AMNESTY),
                                 -(int64_t)(FIRST_ALLOWANCE / 2));
    speculator->credit = MAX(speculator->credit, forgiven);
}

static void settle_accounts(struct speculator *speculator, uint64_t ran, uint64_t spent,
                            uint64_t skipped)
{
    struct scheduler *scheduler = &speculator->scheduler;
    const struct tally *tally = &scheduler->tally;
    uint64_t thaws = scheduler->state->memory->thaw_count;
    uint64_t cost = spent + (thaws - speculator->thaws_seen) * THAW_COST;
    double saved = scheduler_time_for(scheduler, skipped);

    /* One long delay may be the host's doing, and should not end a trial by itself. */
    cost = MIN(cost, (uint64_t)saved + ran / 8 + LARGEST_SINGLE_LOSS);
    if (scheduler->options.simulates)
        clock_charge(&scheduler->clock, COST_THAW, thaws - speculator->thaws_seen, 0);
    speculator->thaws_seen = thaws;
    /* A program that has gained somewhere is worth twice the looking. */
    bool has_gained = tally->instructions_skipped > tally->main_instructions / TIME_PER_CREDIT;
    speculator->credit +=
        (int64_t)((ran << has_gained) / TIME_PER_CREDIT) + (int64_t)(saved / 8) - (int64_t)cost;
    speculator->credit = MIN(speculator->credit, (int64_t)LARGEST_CREDIT);
    grant_amnesty(speculator);
    if (!can_afford(speculator, NULL))
        recognizer_pause(speculator->recognizer);
    if (scheduler->trial.loop)
        scheduler_charge(scheduler, cost);
}

static uint64_t speculate(struct speculator *speculator, const struct stop *stop, uint64_t now,
                          uint64_t horizon)
{
    struct scheduler *scheduler = &speculator->scheduler;
    uint64_t start = clock_charge(&scheduler->clock, COST_INSTRUCTION, stop->instructions,
                                  speculator->run_start);
    uint64_t ran = scheduler_note_run(scheduler, stop->instructions, start - speculator->run_start);

    struct loop *loop = scheduler->trial.loop;
    uint64_t skipped = loop ? scheduler_advance(scheduler, stop, ran, horizon) : 0;
    if (skipped == 0 && stop->reason == STOP_PROBE)
        skipped = memoizer_report(speculator->memoizer, now, horizon, can_afford(speculator, NULL));
    if (skipped > 0)
        recognizer_note_skip(speculator->recognizer, now + skipped);
    /* The state has moved on from a probe, which then waits for the next arrival. */
    struct stop here = *stop;
    if (skipped > 0 && stop->reason == STOP_PROBE) {
        engine_probe(scheduler->committer.engine, stop->address);
        here.reason = STOP_BUDGET;
    }
    skipped += attend_to_loops(speculator, &here, now + skipped, horizon - skipped);
    settle_accounts(
        speculator, ran,
        clock_steering(&scheduler->clock, COST_LOOKUP, 1, clock_now(&scheduler->clock) - start) +
            (stop->reason == STOP_PROBE ? REPORT_COST : STOP_COST),
        skipped);
    if (loop) {
        loop->instructions_followed += stop->instructions + skipped;
        loop->time_followed += clock_now(&scheduler->clock) - speculator->run_start;
    }
    return skipped;
}

/* Stored entries count no arrivals, so the loop has to be found anew. */
static void after_recall(struct speculator *speculator, const struct stop *stop, uint64_t ran,
                         uint64_t now)
{
    struct scheduler *scheduler = &speculator->scheduler;
    scheduler_note_run(scheduler, stop->instructions, ran);
    if (scheduler->trial.loop) {
        struct loop *loop = scheduler->trial.loop;
        release(speculator, LOOP_GOES_ON, now);
        loop->proven = loop->hits > 0 || loop->failures == 0;
        recognizer_survey_one(speculator->recognizer, loop, now, NULL);
    }
    if (stop->reason == STOP_PROBE)
        engine_probe(scheduler->committer.engine, stop->address);
    recognizer_note_skip(speculator->recognizer, now);
    speculator->thaws_seen = scheduler->state->memory->thaw_count;
    speculator->survey_interval = FIRST_SURVEY;
    speculator->next_survey = now + FIRST_SURVEY;
    speculator->next_choice = UNLIMITED;
}

uint64_t speculator_after_run(struct speculator *speculator, const struct stop *stop, uint64_t now,
                              uint64_t horizon)
{
    struct keeper *keeper = speculator->scheduler.keeper;
    if (!keeper)
        return speculate(speculator, stop, now, horizon);

    keeper->now = now;
    scheduler_count_workers(&speculator->scheduler);
    const struct stop own =
        speculator->stands_in && stop->reason == STOP_BUDGET
            ? stand_in_run(keeper, loop_limits(speculator), until_due(speculator, now), horizon)
            : *stop;
    const uint64_t ran = host_nanoseconds() - speculator->run_start;
    horizon = own.reason < STOP_INTERRUPT ? horizon - (keeper->now - now) : 0;
    if (horizon > 0 && keeper_recall(keeper, &own, horizon) > 0)
        after_recall(speculator, &own, ran, keeper->now);
    else
        speculate(speculator, &own, keeper->now, MIN(horizon, keeper_room(keeper)));
    return keeper->now - now;
}

const GError *speculator_failure(const struct speculator *speculator)
{
    return speculator->scheduler.committer.failure;
}

const struct tally *speculator_tally(const struct speculator *speculator)
{
    return &speculator->scheduler.tally;
}

const GPtrArray *speculator_loops(const struct speculator *speculator)
{
    return recognizer_loops(speculator->recognizer);
}

const struct clock *speculator_clock(const struct speculator *speculator)
{
    return &speculator->scheduler.clock;
}

const struct learner_scores *speculator_scores(const struct speculator *speculator)
{
    return &speculator->scheduler.scores;
}
