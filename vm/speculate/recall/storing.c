/* vm/speculate/recall/storing.c - has the extra worker execute the main run's own segments,
 * tracked. */
#include "vm/speculate/recall/recall.h"

enum {
    FIRST_TRACKED = 1 << 18, /* instructions; a shorter program pays nothing */
    FIRST_LENGTH = 1 << 17,
    SHORTEST_REST = 1 << 16,
    TRIAL_SHARE = 32, /* after a rest, tracking may lose one part in this of it */
    NEAR_THE_HORIZON = 4 * EXACT_MARGIN,
};

/* A run with another bound has to repeat the last segment, and a signal has to wait for one. */
#define SEGMENT_TIME MILLISECONDS(24)
#define WORKER_PATIENCE SECONDS(2)

/* What tracking costs, counted in instructions that take the engine as long. Going by the clock
 * would leave gaps in the trail whenever the machine is busy. */
struct prices {
    int64_t segment;                     /* the trip to the worker and back */
    int64_t tracked_byte, recalled_byte; /* of the entry */
    int64_t first_credit, most_credit;
    uint64_t longest_rest;
};

static const struct prices *prices_of(const struct keeper *keeper)
{
    static const struct prices of_engine[] = {
        [ENGINE_UNICORN] = {.segment = 1 << 13,
                            .tracked_byte = 4,
                            .recalled_byte = 1,
                            .first_credit = 1 << 22,
                            .most_credit = 1 << 25,
                            .longest_rest = 1 << 26},
        [ENGINE_NATIVE] = {.segment = 1 << 16,
                           .tracked_byte = 32,
                           .recalled_byte = 4,
                           .first_credit = 1 << 24,
                           .most_credit = 1 << 28,
                           .longest_rest = 1 << 29},
    };
    return &of_engine[keeper->scheduler->options.engine.kind];
}

void stand_in_open(struct keeper *keeper)
{
    keeper->length = FIRST_LENGTH;
    keeper->rest_until = FIRST_TRACKED;
    keeper->rest_length = SHORTEST_REST;
    keeper->credit = prices_of(keeper)->first_credit;
    keeper->skipped_before_rest = UNLIMITED;
}

bool stand_in_is_worth_recalling(const struct keeper *keeper, const struct entry *entry)
{
    return entry_size(entry) <=
           PAGE_BYTES + entry->header.instructions / (uint64_t)prices_of(keeper)->recalled_byte;
}

bool stand_in_is_active(const struct keeper *keeper)
{
    /* Tracking would cost the main run a fifth of its speed, so in a loop that remote workers help
     * with it only fills the gaps in an earlier run's trail. */
    const struct trial *trial = &keeper->scheduler->trial;
    const bool has_distant_workers = trial->loop && trial->pace.travel_stint != 0;
    return keeper->now >= MAX(keeper->rest_until, keeper->quiet_until) &&
           store_is_writable(keeper->store) &&
           (!has_distant_workers || keeper_room(keeper) != UNLIMITED);
}

bool stand_in_wants_turn(struct keeper *keeper)
{
    const bool wants = !keeper->main_is_due;
    keeper->main_is_due = false;
    return wants;
}

void stand_in_offer_anchor(struct keeper *keeper, const struct loop *loop, bool insists)
{
    if (loop == keeper->anchor ||
        (!insists && keeper->anchor && !loop_outranks(loop, keeper->anchor)))
        return;
    keeper->anchor = loop;
    keeper->bounds = (struct bounds){0};
    keeper->length = FIRST_LENGTH;
    /* What the worker has open from before the loop would be a condition of every entry. */
    keeper->habits = UNLIMITED;
}

static void rest(struct keeper *keeper, uint64_t at_least)
{
    keeper->rest_until = keeper->now + MAX(keeper->rest_length, at_least);
    keeper->length = FIRST_LENGTH;
    keeper->credit = (int64_t)keeper->rest_length / TRIAL_SHARE;
    keeper->rest_length = MIN(2 * keeper->rest_length, prices_of(keeper)->longest_rest);
    keeper->skipped_before_rest =
        MIN(keeper->skipped_before_rest, keeper->scheduler->tally.instructions_skipped);
}

static void fill_job(struct keeper *keeper, struct job *job, struct run_limits limits,
                     uint64_t budget)
{
    const struct scheduler *scheduler = keeper->scheduler;
    struct standing_in *own = &job->standing_in;
    job->kind = JOB_STAND_IN;
    job->start.registers = scheduler->state->registers;
    job->plan = (struct carry_plan){0};
    bounds_extend_plan(&keeper->bounds, &job->plan, true);
    job->arrivals = limits.arrivals;
    job->budget = MIN(budget, keeper->length);
    job->forget_habits = keeper->habits != scheduler->habits;
    keeper->habits = scheduler->habits;
    handover_export(scheduler->committer.engine, &own->points);
    own->exact = limits.exact;
    own->absence = limits.budget;
    own->landing = 0;
    if (keeper->anchor && job->budget < budget) {
        own->landing = MIN(2 * keeper->anchor->gap + FIRST_LENGTH, 8 * keeper->length);
    }
    if (own->points.watch == 0 && keeper->anchor)
        own->points.watch = keeper->anchor->head;
}

/* True if it froze memory, which makes later entries smaller. */
static bool learn_from(struct keeper *keeper, const struct job_result *result,
                       const struct entry *entry)
{
    struct scheduler *scheduler = keeper->scheduler;
    const uint64_t instructions = entry->header.instructions;
    const uint64_t time = scheduler_job_time(scheduler, result);
    if (instructions >= keeper->length)
        keeper->length = time < SEGMENT_TIME / 2 ? 2 * keeper->length
                         : time > SEGMENT_TIME   ? MAX(keeper->length * 3 / 4, FIRST_LENGTH)
                                                 : keeper->length;
    /* A word on trial may be compared in a tight loop, which is slow. */
    if (bounds_learn(&keeper->bounds, entry, scheduler->state->registers.gpr[RSP]))
        keeper->length = FIRST_LENGTH;
    if (keeper->anchor && !scheduler->trial.loop && entry->header.arrivals == 0 &&
        instructions > absence_that_ends(keeper->anchor->gap))
        stand_in_offer_anchor(keeper, NULL, true);

    if (++keeper->segments < keeper->next_freeze || !entry_wants_freeze(entry))
        return false;
    memory_freeze(scheduler->state->memory);
    scheduler->habits++;
    keeper->next_freeze = keeper->segments + keeper->segments / 16 + 2;
    return true;
}

static int64_t gain_from(const struct keeper *keeper, const struct entry *entry, int64_t byte_price)
{
    return (int64_t)entry->header.instructions - prices_of(keeper)->segment -
           byte_price * (int64_t)entry_size(entry);
}

/* A segment earns its instructions, so tracking goes on while it at most doubles their time. One
 * that the scheduler cut short says little about the program, and need only be worth recalling. */
static void settle_credit(struct keeper *keeper, const struct entry *entry, bool was_cut_short)
{
    const struct prices *prices = prices_of(keeper);
    keeper->credit +=
        gain_from(keeper, entry, was_cut_short ? prices->recalled_byte : prices->tracked_byte);
    if (keeper->credit < 0) {
        rest(keeper, 0);
    } else if (keeper->credit >= prices->most_credit) {
        keeper->credit = prices->most_credit;
        keeper->rest_length = SHORTEST_REST;
    }
}

void stand_in_note_hit(struct keeper *keeper, const struct entry *entry)
{
    const struct prices *prices = prices_of(keeper);
    const int64_t gain = gain_from(keeper, entry, prices->tracked_byte);
    if (keeper->now >= keeper->rest_until || gain <= 0)
        return;
    keeper->credit += gain;
    if (keeper->credit >= prices->first_credit)
        keeper->rest_until = keeper->now;
}

/* False if the main run has to execute the segment itself. */
static bool run_tracked(struct keeper *keeper, struct run_limits limits, uint64_t budget,
                        uint64_t horizon, struct stop *stop)
{
    struct scheduler *scheduler = keeper->scheduler;
    struct engine *engine = scheduler->committer.engine;
    const unsigned worker = scheduler->extra_worker;
    struct job *job = pool_claim(scheduler->pool, worker);
    if (job) {
        fill_job(keeper, job, limits, budget);
        pool_submit(scheduler->pool, worker);
    }
    const uint64_t patience = scheduler->options.lockstep ? LOCKSTEP_PATIENCE : WORKER_PATIENCE;
    const struct job_result *result = job ? pool_result(scheduler->pool, worker, patience) : NULL;
    if (job && !result)
        pool_request(scheduler->pool, worker, JOB_CANCEL);
    if (!result) {
        rest(keeper, 0);
        return false;
    }
    /* The main engine reports a branch when it first decodes it. */
    for (uint32_t i = 0; i < job->standing_in.branch_count; i++)
        code_block(engine_code(engine), job->standing_in.branches[i]);

    const struct entry *entry = pool_entry(scheduler->pool, worker);
    if (result->segment.outcome != SEGMENT_COMPLETE ||
        entry_check(entry, scheduler->state, horizon, &(guest_addr){0}) != VERDICT_VALID ||
        !scheduler_commit(scheduler, entry)) {
        keeper->bounds = (struct bounds){0};
        rest(keeper, result->instructions + 1);
        return false;
    }
    /* What a segment cost before a freeze says nothing about the next one. */
    if (!learn_from(keeper, result, entry))
        settle_credit(keeper, entry, job->standing_in.reason == STOP_ARRIVAL);
    *stop = (struct stop){.reason = job->standing_in.reason,
                          .address = entry->header.end_rip,
                          .instructions = entry->header.instructions,
                          .arrivals = scheduler->trial.loop ? entry->header.arrivals : 0};
    if (stop->reason == STOP_PROBE)
        engine_remove_probe(engine, stop->address);
    return true;
}

struct stop stand_in_run(struct keeper *keeper, struct run_limits limits, uint64_t budget,
                         uint64_t horizon)
{
    struct engine *engine = keeper->scheduler->committer.engine;
    struct stop stop = {.reason = STOP_BUDGET, .address = keeper->scheduler->state->registers.rip};
    keeper->main_is_due = horizon < NEAR_THE_HORIZON;
    if (keeper->main_is_due || keeper->looked_at != keeper->now || budget == 0)
        return stop;

    limits.exact = MIN(keeper_room(keeper), horizon);
    const bool tracks =
        stand_in_is_active(keeper) &&
        code_block(engine_code(engine), stop.address)->instructions[0].kind < KIND_SYSTEM &&
        /* An earlier run found the gap before an appointment not worth tracking, if it is short. */
        keeper_room(keeper) > FIRST_TRACKED;
    if (tracks && run_tracked(keeper, limits, budget, horizon, &stop))
        return stop;

    limits.budget = MIN(limits.budget, budget);
    const uint64_t resumes_at = MAX(keeper->rest_until, keeper->quiet_until);
    if (keeper->now < resumes_at)
        limits.budget = MIN(limits.budget, resumes_at - keeper->now);
    stop = engine_run(engine, limits);
    keeper->now += stop.instructions;
    keeper->main_is_due = stop.reason >= STOP_INTERRUPT;
    handover_repeat_stop(engine, &stop);
    return stop;
}
