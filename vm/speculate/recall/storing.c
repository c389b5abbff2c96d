#include "vm/speculate/recall/storing.h"

enum {
    SHORTEST_STORED = 1024, /* instructions; a later run steps through fewer as quickly */
    FIRST_LENGTH = 1 << 17,
    SHORTEST_PAUSE = 1 << 16,
    TRIAL_SHARE = 32, /* after a pause, tracking may lose one part in this of it */
    NEAR_THE_HORIZON = 4 * EXACT_MARGIN,
};

#define WORKER_PATIENCE SECONDS(2)
#define LOCKSTEP_PATIENCE SECONDS(20)

struct storing {
    struct main_run *run;
    struct recall *recall;
    struct proxy *proxy;
    struct ledger ledger;
    struct loop *anchor;
    struct bounds bounds;
    uint64_t length; /* of the next segment, at most */
    uint64_t paused_until, pause_length;

    /* Of the entry that is being committed. */
    struct entry *portable;
    struct index_record record;
};

/* By the prices, since going by the clock would leave gaps whenever the machine is busy. It earns
 * the time of its instructions, so tracking goes on while it at most doubles that. */
static double gain_from(const struct storing *storing, const struct entry *entry, enum cost line)
{
    const struct costs *costs = storing->run->clock.costs;
    return costs->of[COST_INSTRUCTION] * (double)entry->header.instructions -
           costs->of[COST_PROXY] -
           (costs->of[line] + costs->of[COST_COMMIT_LINE]) * (double)entry_size(entry) /
               sizeof(struct line);
}

static bool is_worth_storing(const struct storing *storing, const struct entry *entry)
{
    const struct costs *costs = storing->run->clock.costs;
    const uint64_t instructions = entry->header.instructions;
    const uint64_t lines =
        (entry_size(entry) - MIN(entry_size(entry), PAGE_BYTES)) / sizeof(struct line);
    /* Memoized calls are short and many, and the memoizer finds them again by itself. */
    return instructions >=
               (storing->run->now < storing->paused_until ? UNIT_INSTRUCTIONS : SHORTEST_STORED) &&
           cost_of(costs, COST_RECALLED_LINE, lines) <=
               cost_of(costs, COST_INSTRUCTION, instructions) &&
           store_is_writable(storing->recall->store);
}

static void will_commit(void *context, const struct entry *entry)
{
    struct storing *storing = context;
    g_free(g_steal_pointer(&storing->portable));
    if (storing->recall->is_recalling || !is_worth_storing(storing, entry))
        return;
    storing->portable =
        portable_create(entry, storing->run->state, storing->recall->hashes, &storing->record);
    storing->record.at_head = storing->anchor && storing->anchor->head == entry->header.start_rip;
    recall_link(storing->recall, &storing->record);
}

static void did_commit(void *context, const struct entry *entry)
{
    struct storing *storing = context;
    const struct main_run *run = storing->run;
    /* Entries that were cheap for other workers to make end a pause early. */
    if (run->now < storing->paused_until && !storing->recall->is_recalling) {
        storing->ledger.balance += MAX(gain_from(storing, entry, COST_TRACKED_LINE), 0);
        if (storing->ledger.balance >= run->options->tuning.trial_allowance / 2)
            storing->paused_until = run->now;
    }
    if (!storing->portable)
        return;
    recall_extend_chain(storing->recall, storing->record.name);
    store_put(storing->recall->store, &storing->record, g_steal_pointer(&storing->portable));
}

struct storing *storing_create(struct recall *recall, struct proxy *proxy)
{
    const struct tuning *tuning = &recall->run->options->tuning;
    struct storing *storing = g_new(struct storing, 1);
    *storing = (struct storing){.run = recall->run,
                                .recall = recall,
                                .proxy = proxy,
                                .ledger = ledger_open(tuning, 0),
                                .length = FIRST_LENGTH,
                                .paused_until = (uint64_t)tuning->first_stored,
                                .pause_length = SHORTEST_PAUSE};
    recall->run->listener = (struct commit_listener){storing, will_commit, did_commit};
    return storing;
}

void storing_destroy(struct storing *storing)
{
    g_free(storing->portable);
    g_free(storing);
}

void storing_set_anchor(struct storing *storing, struct loop *loop)
{
    if (loop == storing->anchor)
        return;
    storing->anchor = loop;
    storing->bounds = (struct bounds){0};
    storing->length = FIRST_LENGTH;
    /* What the worker has open from before the loop would be a condition of every entry. */
    storing->proxy->resets++;
}

struct loop *storing_anchor(const struct storing *storing)
{
    return storing->anchor;
}

const struct bounds *storing_bounds(const struct storing *storing)
{
    return &storing->bounds;
}

static void pause_tracking(struct storing *storing, uint64_t at_least)
{
    const struct main_run *run = storing->run;
    const double instruction_time = run->clock.costs->of[COST_INSTRUCTION];
    storing->paused_until = run->now + MAX(storing->pause_length, at_least);
    storing->length = FIRST_LENGTH;
    storing->ledger.balance = instruction_time * (double)storing->pause_length / TRIAL_SHARE;
    storing->pause_length = MIN(2 * storing->pause_length,
                                (uint64_t)(run->options->tuning.longest_pause / instruction_time));
    storing->recall->skipped_before_gap =
        MIN(storing->recall->skipped_before_gap, run->tally.instructions_skipped);
}

static bool submit(struct storing *storing, struct run_limits limits, uint64_t budget)
{
    const struct loop *anchor = storing->anchor;
    struct segment_job *job = proxy_begin_like_engine(storing->proxy, limits);
    if (!job)
        return false;
    bounds_extend_plan(&storing->bounds, &job->plan, true);
    job->extent.absence = limits.budget;
    job->extent.budget = MIN(budget, storing->length);
    if (anchor && job->extent.budget < budget)
        job->extent.landing = MIN(2 * anchor->record.gap + FIRST_LENGTH, 8 * storing->length);
    if (anchor && limits.arrivals == UNLIMITED)
        job->stops.watch = anchor->head;
    proxy_submit(storing->proxy);
    return true;
}

/* A run with another bound has to repeat the last segment, and a signal has to wait for one. */
static void size_next_segment(struct storing *storing, const struct entry *entry, uint64_t time)
{
    const struct main_run *run = storing->run;
    const double longest = run->options->tuning.longest_job;
    if (entry->header.instructions >= storing->length)
        storing->length = (double)time < longest / 2 ? 2 * storing->length
                          : (double)time > longest   ? MAX(storing->length * 3 / 4, FIRST_LENGTH)
                                                     : storing->length;
    /* A word on trial may be compared in a tight loop, which is slow. */
    if (bounds_learn(&storing->bounds, entry, run->state->registers.gpr[RSP]))
        storing->length = FIRST_LENGTH;
}

static void book(struct storing *storing, const struct entry *entry, bool was_cut_short)
{
    struct main_run *run = storing->run;
    const struct tuning *tuning = &run->options->tuning;
    /* One that the scheduler cut short says little about the program. */
    const double gain =
        gain_from(storing, entry, was_cut_short ? COST_RECALLED_LINE : COST_TRACKED_LINE);
    account_book(&run->account, tuning, &storing->ledger, (struct booking){.cost = -gain});
    if (storing->ledger.balance < 0)
        pause_tracking(storing, 0);
    else if (storing->ledger.balance >= tuning->most_credit / 2)
        storing->pause_length = SHORTEST_PAUSE;
}

/* False if the main run has to execute the segment itself. */
static bool run_tracked(struct storing *storing, struct run_limits limits, uint64_t budget,
                        struct stop *stop, uint64_t *time)
{
    struct main_run *run = storing->run;
    const uint64_t start = clock_now(&run->clock);
    const struct proxied done =
        submit(storing, limits, budget)
            ? proxy_finish(storing->proxy,
                           run->options->lockstep ? LOCKSTEP_PATIENCE : WORKER_PATIENCE)
            : (struct proxied){0};
    if (!done.entry) {
        storing->bounds = (struct bounds){0};
        pause_tracking(storing, done.result ? done.result->instructions + 1 : 0);
        return false;
    }
    *stop = done.stop;
    *time = main_run_note_executed(run, stop->instructions, start);
    size_next_segment(storing, done.entry, *time);
    if (limits.arrivals == UNLIMITED && storing->anchor && stop->arrivals == 0 &&
        stop->instructions > absence_that_ends(storing->anchor->record.gap))
        storing_set_anchor(storing, NULL);
    /* What a segment cost before a freeze says nothing about the next one. */
    if (!main_run_note_reads(run, done.entry))
        book(storing, done.entry, stop->reason == STOP_ARRIVAL);
    return true;
}

struct stop storing_run(struct storing *storing, struct run_limits limits, uint64_t budget,
                        bool has_distant_workers, uint64_t *time)
{
    struct main_run *run = storing->run;
    const struct recall *recall = storing->recall;
    const uint64_t resumes_at = MAX(storing->paused_until, recall->quiet_until);
    const uint64_t room = recall_room(recall);
    struct stop stop = {.reason = STOP_BUDGET, .address = run->state->registers.rip};
    /* The store comes first. */
    if (recall->looked_at != run->now && main_run_room(run) > 0)
        return stop;

    /* An earlier run found a short gap not worth tracking. With remote workers, tracking would cost
     * the main run a fifth of its speed, so it only fills the gaps in an earlier run's chain. */
    const bool tracks =
        run->now >= resumes_at && budget > 0 && store_is_writable(recall->store) &&
        (!has_distant_workers || room != UNLIMITED) &&
        (double)room > run->options->tuning.first_stored &&
        main_run_horizon(run) > NEAR_THE_HORIZON && !engine_is_interrupted(run->engine) &&
        code_block(engine_code(run->engine), stop.address)->instructions[0].kind < KIND_SYSTEM;
    limits.exact = MIN(room, run->horizon == UNLIMITED || !tracks ? UNLIMITED : main_run_room(run));
    if (tracks && run_tracked(storing, limits, budget, &stop, time))
        return stop;

    limits.exact = room;
    limits.budget = MIN(limits.budget, budget);
    if (run->now < MAX(storing->paused_until, recall->quiet_until))
        limits.budget =
            MIN(limits.budget, MAX(storing->paused_until, recall->quiet_until) - run->now);
    return main_run_execute(run, limits, time);
}
