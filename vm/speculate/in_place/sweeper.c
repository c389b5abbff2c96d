#include "vm/speculate/in_place/sweeper.h"

#include <math.h>
#include <string.h>

enum {
    MAX_KNOWN_PLANS = 32,
    MAX_LEARNT_SCRATCH = 16,
    MAX_FAILED_SAMPLES = 3, /* a pivot row spoils two */
    MAX_FAILED_PLANS = 2,
    RECENT_VISITS = 2, /* arrays may swap */
    LEAST_NEEDS = 20000,
    TIMING_GROWTH = 8,          /* from one look to the next, since iterations may grow */
    CHEAP_ITERATION = 1 << 17,  /* instructions */
    VISITS_BETWEEN_TIMINGS = 8, /* at first; it grows by that factor */
    MISSES_BEFORE_NO_SIGNING = 8,
};

#define TIMING_NANOSECONDS 2e5
#define MOST_CARRIED_BYTES KIB(16) /* more is a time step's state, and no table of sums */

struct history {
    GQueue plans;                       /* latest first */
    struct areas scratch;               /* that samples have missed */
    struct area written[RECENT_VISITS]; /* the most in one sweep, in the first wave of each */
    uint64_t written_in;                /* the latest of those visits */
    double efficiency;
    uint64_t visits, next_timing;
    unsigned unknown_in_a_row; /* signatures */
    unsigned failed_plans;     /* since a job was kept */
};

static void free_history(gpointer history)
{
    g_queue_clear_full(&((struct history *)history)->plans, g_free);
    g_free(history);
}

void sweeper_open(struct sweeper *sweeper, struct main_run *run, void (*revoke)(void *context),
                  void *context)
{
    sweeper->run = run;
    sweeper->claims.revoke = revoke;
    sweeper->claims.context = context;
    sweeper->histories = g_hash_table_new_full(NULL, NULL, NULL, free_history);
    for (size_t i = 0; i < G_N_ELEMENTS(sweeper->samples); i++)
        sweeper->samples[i] = g_array_new(false, false, sizeof(struct need));
}

void sweeper_close(struct sweeper *sweeper)
{
    sweeper_end_visit(sweeper);
    g_hash_table_unref(sweeper->histories);
    for (size_t i = 0; i < G_N_ELEMENTS(sweeper->samples); i++)
        g_array_unref(sweeper->samples[i]);
}

static struct history *history_of(struct sweeper *sweeper)
{
    struct history *history = g_hash_table_lookup(sweeper->histories, sweeper->loop);
    if (!history) {
        g_hash_table_insert(sweeper->histories, sweeper->loop, history = g_new0(struct history, 1));
        history->efficiency = sweeper->run->options->tuning.first_efficiency;
    }
    return history;
}

/* Then a few more of them may go into learning. */
static bool iterations_are_cheap(const struct loop_record *record)
{
    return record_gap(record) < CHEAP_ITERATION;
}

static void enter(struct sweeper *sweeper, enum sweeper_phase phase)
{
    const struct main_run *run = sweeper->run;
    struct claims *claims = &sweeper->claims;
    sweeper->phase = phase;
    const bool samples = sweeper_is_sampling(sweeper);
    sweeper->phase_start = run->now;
    sweeper->phase_position = sweeper->loop->record.position;
    sweeper->timed = 0;
    if (phase == SWEEPER_TIMING) {
        engine_watch(run->engine, sweeper->loop->head);
        return;
    }
    engine_check_accesses(run->engine, sweeper->loop->head, claims);
    claims_begin(claims, samples                    ? CLAIMS_SAMPLING
                         : phase == SWEEPER_SIGNING ? CLAIMS_SIGNING
                                                    : CLAIMS_OPEN);
    if (!samples)
        return;
    claims->sample = g_array_set_size(sweeper->samples[phase == SWEEPER_SAMPLING_AGAIN], 0);
    claims->most_needs = (size_t)MAX(LEAST_NEEDS, sweeper->loop->record.trial.ledger.balance /
                                                      run->options->costs.of[COST_CLAIM]);
}

/* Where visits are never alike, signing only wastes an iteration. */
static void seek_plan(struct sweeper *sweeper)
{
    const struct history *history = history_of(sweeper);
    const bool signs = history->visits > 1 &&
                       (history->unknown_in_a_row < MISSES_BEFORE_NO_SIGNING + MAX_KNOWN_PLANS ||
                        history->visits % MAX_KNOWN_PLANS < 4);
    sweeper->known = NULL;
    sweeper->signature = 0;
    enter(sweeper, signs ? SWEEPER_SIGNING : SWEEPER_SAMPLING);
}

/* What checks cost shows only beside a run without them. The first timing also spares an inner loop
 * its translation, if the loop around it reports meanwhile. */
static double time_left_to_time(const struct sweeper *sweeper)
{
    const struct loop *loop = sweeper->loop;
    const struct cycle *cycle = loop->shape.cycle;
    const bool waits = cycle && cycle->parent && loop->record.failures == 0 &&
                       !speculation_is_patient(sweeper->run->options);
    const double wait =
        waits ? sweeper->run->options->tuning.inner_wait - loop->record.trial.time : 0;
    const double timing = sweeper->run->clock.is_virtual ? 0 : TIMING_NANOSECONDS;
    return MAX(wait, sweeper->phase == SWEEPER_TIMING ? timing - sweeper->timed : 0);
}

void sweeper_begin_visit(struct sweeper *sweeper, struct loop *loop)
{
    sweeper->loop = loop;
    sweeper->failed_samples = 0;
    sweeper->known = NULL;
    struct history *history = history_of(sweeper);
    const bool waits = iterations_are_cheap(&loop->record) && time_left_to_time(sweeper) > 0;
    /* A long iteration is worth more than its timing, until the loop is known to stay in place. */
    const bool times = history->visits >= history->next_timing && !sweeper->run->clock.is_virtual &&
                       (history->visits > 0 || iterations_are_cheap(&loop->record));
    history->visits += !waits;
    if (times)
        history->next_timing = MAX(history->visits, 1) * VISITS_BETWEEN_TIMINGS;
    if (times || waits)
        enter(sweeper, SWEEPER_TIMING);
    else
        seek_plan(sweeper);
}

static void end_timing(struct sweeper *sweeper)
{
    if (sweeper->run->now - sweeper->phase_start >= UNIT_INSTRUCTIONS)
        sweeper->loop->record.unchecked_time =
            sweeper->timed / (double)(sweeper->run->now - sweeper->phase_start);
    engine_watch(sweeper->run->engine, 0);
}

static void drop_plan(struct sweeper *sweeper)
{
    if (sweeper->is_plan_spoilt && g_queue_remove(&history_of(sweeper)->plans, sweeper->known))
        g_free(sweeper->known);
    sweeper->known = NULL;
    sweeper->is_plan_spoilt = false;
}

void sweeper_end_visit(struct sweeper *sweeper)
{
    drop_plan(sweeper);
    if (sweeper->phase == SWEEPER_TIMING)
        end_timing(sweeper);
    else if (sweeper->phase != SWEEPER_IDLE)
        engine_check_accesses(sweeper->run->engine, 0, NULL);
    sweeper->phase = SWEEPER_IDLE;
}

static void take_plan(struct sweeper *sweeper, GList *link, uint64_t base)
{
    struct history *history = history_of(sweeper);
    g_queue_unlink(&history->plans, link);
    g_queue_push_head_link(&history->plans, link);
    sweeper->known = link->data;
    sweeper->base = base;
    enter(sweeper, SWEEPER_PLANNED);
}

static void end_signing(struct sweeper *sweeper)
{
    struct history *history = history_of(sweeper);
    GList *link = history->plans.head;
    sweeper->signature = sweeper->claims.signature | 1;
    while (link && ((struct known_plan *)link->data)->signature != sweeper->signature)
        link = link->next;
    history->unknown_in_a_row = link ? 0 : history->unknown_in_a_row + 1;
    if (!link) {
        enter(sweeper, SWEEPER_SAMPLING);
        return;
    }
    take_plan(sweeper, link, sweeper->loop->record.position);
    sweeper->loop->foresight.step = sweeper->known->test_step;
}

/* What tracking and committing so many bytes would add to an iteration's time. */
static double cost_of_copies(const struct sweeper *sweeper, uint64_t bytes)
{
    const struct costs *costs = &sweeper->run->options->costs;
    const double line = costs->of[COST_TRACKED_LINE] + costs->of[COST_COMMIT_LINE];
    return (double)bytes / LINE_BYTES * line / record_unit_time(&sweeper->loop->record);
}

static enum sweeper_verdict leave_to_copies(const struct sweeper *sweeper, uint64_t bytes)
{
    const double inner = cost_of_copies(sweeper, sweeper->loop->record.inner_bytes);
    return cost_of_copies(sweeper, bytes) > 1 || inner > sweeper->run->options->tuning.cheap_copies
               ? SWEEPER_GIVES_UP
               : SWEEPER_LEAVES_TO_COPIES;
}

/* Copies leave the main run at full speed, but take long to get going in each visit. */
static bool copies_are_better(struct sweeper *sweeper, uint64_t bytes)
{
    const struct tuning *tuning = &sweeper->run->options->tuning;
    const struct loop_record *record = &sweeper->loop->record;
    /* Iterations that have grown since they were sampled are taken to go on growing. */
    const double growth = sweeper->known ? MAX(record_gap(record) / sweeper->known->gap, 1) : 1;
    const bool is_long =
        record->visit_end == UNKNOWN
            ? history_of(sweeper)->visits <= 1
            : (double)(record->visit_end - record->position) * record_unit_time(record) * growth >
                  tuning->long_visit;
    return is_long && !sweeper->loop->copies_have_failed &&
           cost_of_copies(sweeper, bytes) < tuning->cheap_copies;
}

static enum sweeper_verdict end_sampling(struct sweeper *sweeper)
{
    struct history *history = history_of(sweeper);
    g_autofree struct known_plan *known = g_new(struct known_plan, 1);
    struct plan *plan = &known->plan;
    bool is_parallel = plan_from_samples(plan, sweeper->samples);
    const bool is_cheap = iterations_are_cheap(&sweeper->loop->record);
    const bool carries_much = !is_cheap && plan->carried_bytes > MOST_CARRIED_BYTES;
    for (size_t i = 0; i < history->scratch.count; i++)
        is_parallel &= plan_add_scratch(plan, history->scratch.items[i]);
    /* Scratch is copied once for each job, and a job has at least an iteration. */
    is_parallel &= cost_of_copies(sweeper, plan->scratch_bytes) < 1 ||
                   plan->scratch_bytes < SEGMENT_PAGES * PAGE_BYTES / 16;
    /* Plans whose barriers are too near for any wave are no better. */
    if (++sweeper->failed_samples > MAX_FAILED_SAMPLES || !is_parallel || carries_much) {
        if (sweeper->failed_samples >= (is_cheap ? MAX_FAILED_SAMPLES : 1) &&
            sweeper->loop->record.trial.hits == 0)
            return carries_much || sweeper->loop->record.inner_bytes > 0
                       ? SWEEPER_GIVES_UP
                       : leave_to_copies(sweeper, MIN(plan_bytes(plan),
                                                      sample_written_bytes(sweeper->samples[1])));
        sweeper->signature = 0;
        /* A loop that has gained may be serial in this visit only. */
        enter(sweeper,
              sweeper->failed_samples < MAX_FAILED_SAMPLES ? SWEEPER_SAMPLING : SWEEPER_PLANNED);
        return SWEEPER_GOES_ON;
    }
    /* Copies need no plan, and bear dependences that do no harm. */
    const bool plans_fail = history->failed_plans >= MAX_FAILED_PLANS &&
                            !sweeper->loop->copies_have_failed &&
                            cost_of_copies(sweeper, plan->swept_bytes) < 1;
    if (plans_fail || copies_are_better(sweeper, plan_bytes(plan)))
        return SWEEPER_PREFERS_COPIES;
    if (history->plans.length == 0)
        record_back(&sweeper->loop->record, &sweeper->run->account, &sweeper->run->options->tuning);
    known->signature = sweeper->signature;
    known->test_step = sweeper->loop->foresight.step;
    known->gap = record_gap(&sweeper->loop->record);
    known->efficiency = history->efficiency;
    if (history->plans.length == MAX_KNOWN_PLANS ||
        (history->plans.head && ((struct known_plan *)history->plans.head->data)->signature == 0))
        g_free(history->plans.length == MAX_KNOWN_PLANS ? g_queue_pop_tail(&history->plans)
                                                        : g_queue_pop_head(&history->plans));
    g_queue_push_head(&history->plans, g_steal_pointer(&known));
    take_plan(sweeper, history->plans.head,
              sweeper->loop->record.position - G_N_ELEMENTS(sweeper->samples));
    return SWEEPER_GOES_ON;
}

enum sweeper_verdict sweeper_advance(struct sweeper *sweeper, double time, bool is_at_head)
{
    struct main_run *run = sweeper->run;
    const struct loop_record *record = &sweeper->loop->record;
    const bool samples = sweeper_is_sampling(sweeper);
    sweeper->timed += time;
    if (run->clock.is_virtual)
        main_run_estimate(run, COST_CLAIM, sweeper->claims.asked - sweeper->asks_booked);
    sweeper->asks_booked = sweeper->claims.asked;
    if (samples && sweeper->claims.mode != CLAIMS_SAMPLING)
        return leave_to_copies(
            sweeper,
            (uint64_t)((double)sample_written_bytes(sweeper->claims.sample) * record_gap(record) /
                       (double)(run->now - sweeper->phase_start + 1)));
    if (!is_at_head || record->position == sweeper->phase_position)
        return SWEEPER_GOES_ON;

    if (samples || sweeper->phase == SWEEPER_SIGNING)
        record_note_gap(&sweeper->loop->record, (run->now - sweeper->phase_start) /
                                                    (record->position - sweeper->phase_position));
    switch (sweeper->phase) {
    case SWEEPER_TIMING:
        if (record->position >= sweeper_next_look(sweeper)) {
            end_timing(sweeper);
            seek_plan(sweeper);
        }
        break;
    case SWEEPER_SIGNING:
        end_signing(sweeper);
        break;
    case SWEEPER_SAMPLING:
        if (!iterations_are_cheap(record) &&
            sample_written_bytes(sweeper->samples[0]) < MOST_CARRIED_BYTES &&
            copies_are_better(sweeper, sample_written_bytes(sweeper->samples[0])))
            return SWEEPER_PREFERS_COPIES;
        enter(sweeper, SWEEPER_SAMPLING_AGAIN);
        break;
    case SWEEPER_SAMPLING_AGAIN:
        return end_sampling(sweeper);
    default:
        if (sweeper->known && sweeper->claims.mode != CLAIMS_MAIN &&
            copies_are_better(sweeper, plan_bytes(&sweeper->known->plan)))
            return SWEEPER_PREFERS_COPIES;
        if (sweeper->known && sweeper->claims.mode != CLAIMS_MAIN &&
            (sweeper->is_plan_spoilt ||
             record->position > sweeper->base + sweeper->known->plan.barrier)) {
            drop_plan(sweeper);
            sweeper->signature = 0;
            enter(sweeper, SWEEPER_SAMPLING);
        }
    }
    return SWEEPER_GOES_ON;
}

uint64_t sweeper_next_look(const struct sweeper *sweeper)
{
    const struct loop_record *record = &sweeper->loop->record;
    if (sweeper->phase == SWEEPER_TIMING)
        return record->position +
               (uint64_t)MIN(time_left_to_time(sweeper) / record_unit_time(record),
                             (double)(record->position - sweeper->phase_position + 2) *
                                 TIMING_GROWTH);
    if (sweeper->phase != SWEEPER_PLANNED || sweeper->is_plan_spoilt)
        return 0;
    return sweeper->known ? sweeper->base + sweeper->known->plan.barrier + 1 : UNLIMITED;
}

void sweeper_grant(const struct sweeper *sweeper, uint64_t start, uint64_t end,
                   struct grants *grants)
{
    const struct grants *planned = &sweeper->known->plan.grants;
    memcpy(grants, planned, grants_bytes(planned));
    grants->is_in_place = true;
    /* It takes a second translation, so the loop has to last, and to use some scratch. */
    grants->settles = !sweeper->loop->scratch_varies && sweeper->loop->record.trial.hits > 0 &&
                      sweeper->known->plan.scratch_bytes >= LINE_BYTES;
    grants->share = (struct share){sweeper->wave.first, start - sweeper->base, end - sweeper->base,
                                   sweeper->wave.end};
}

/* Visits that overwrite each other's results are steps of a time loop. */
static void note_rewrites(struct sweeper *sweeper)
{
    struct history *history = history_of(sweeper);
    const struct grants *grants = &sweeper->known->plan.grants;
    struct area most = {0};
    if (history->written_in == history->visits)
        return;
    history->written_in = history->visits;
    for (size_t i = 0; i < grants->count; i++) {
        const struct area area =
            sweep_area(&grants->sweeps[i], sweeper->wave.first, sweeper->wave.end);
        most = !grants->sweeps[i].is_scratch && area_bytes(area) > area_bytes(most) ? area : most;
    }
    for (size_t i = 0; i < RECENT_VISITS; i++)
        if (area_bytes(most) > MOST_CARRIED_BYTES && areas_overlap(most, history->written[i]))
            sweeper->rewritten_at = sweeper->run->now;
    history->written[history->visits % RECENT_VISITS] = most;
}

void sweeper_begin_wave(struct sweeper *sweeper, uint64_t first_job, uint64_t end)
{
    struct main_run *run = sweeper->run;
    const struct grants *grants = &sweeper->known->plan.grants;
    const uint64_t first = sweeper->loop->record.position - sweeper->base;
    sweeper->wave = (struct share){first, first, first_job - sweeper->base, end - sweeper->base};
    note_rewrites(sweeper);
    sweeper->claims.strays.count = 0;
    sweeper->failed_samples = 0;
    /* A worker's writes would not end a page's stability. */
    for (size_t i = 0; i < grants->count && run->freezer.is_frozen; i++) {
        const struct range hull =
            sweep_area(&grants->sweeps[i], sweeper->wave.own_end, sweeper->wave.end).hull;
        if (!grants->sweeps[i].is_scratch && range_size(hull) > 0)
            memory_thaw(run->state->memory,
                        (struct range){page_floor(hull.start), page_ceiling(hull.end)});
    }
    sweeper->posted_at = clock_now(&run->clock);
    sweeper->lead = sweeper->wave.own_end - first;
}

void sweeper_follow_window(struct sweeper *sweeper, uint64_t next_start)
{
    struct claims *claims = &sweeper->claims;
    if (next_start == UNLIMITED || !sweeper->known) {
        if (claims->mode == CLAIMS_MAIN)
            claims_begin(claims, CLAIMS_OPEN);
        return;
    }
    if (claims->mode == CLAIMS_MAIN && sweeper->wave.own_end == next_start - sweeper->base)
        return;
    sweeper->wave.own_end = next_start - sweeper->base;
    claims_begin_share(claims, CLAIMS_MAIN, &sweeper->known->plan.grants, sweeper->wave);
}

/* A step at a time, since one slow job is more likely the host's doing than the loop's. */
void sweeper_note_times(struct sweeper *sweeper, uint64_t arrivals, double job_time,
                        double main_time)
{
    double *efficiency = &sweeper->known->efficiency;
    const double seen = (double)arrivals / job_time * main_time / (double)sweeper->lead;
    *efficiency *= pow(CLAMP(seen / *efficiency, 0.7, 1 / 0.7), 1.0 / 3);
    history_of(sweeper)->efficiency = *efficiency = CLAMP(*efficiency, 1.0 / 16, 4);
}

bool sweeper_note_failure(struct sweeper *sweeper, const struct areas *strays)
{
    struct history *history = history_of(sweeper);
    const bool learns =
        strays && strays->count > 0 && history->scratch.count + strays->count <= MAX_LEARNT_SCRATCH;
    for (size_t i = 0; learns && i < strays->count; i++)
        history->scratch.items[history->scratch.count++] = strays->items[i];
    history->failed_plans += !sweeper->is_plan_spoilt;
    sweeper->is_plan_spoilt = true;
    return learns;
}

void sweeper_note_success(struct sweeper *sweeper)
{
    history_of(sweeper)->failed_plans = 0;
}
