/* vm/speculate/results.c - takes the workers' entries back, and drops the jobs that are of no more
 * use. */
#include "vm/speculate/workers/remote_pool.h"

enum {
    SHORTEST_KEPT_ENTRY = 2048,  /* instructions; a lookup that finds a shorter one does not pay */
    INSTRUCTIONS_PER_LINE = 400, /* a job with fewer spends its time on memory */
};

/* Copying costs the main run time, and few large entries are ever used twice. */
#define LARGEST_KEPT_ENTRY KIB(64)
#define LARGEST_STITCHED_ENTRY KIB(512)
#define YIELD_PATIENCE MILLISECONDS(4)

uint64_t rounds_next_start(const struct scheduler *scheduler)
{
    const struct round *round = &scheduler->round;
    return round->next < round->count ? round->assignments[round->next].start : UNLIMITED;
}

void rounds_count_result(struct scheduler *scheduler, unsigned worker,
                         const struct job_result *result)
{
    if (result && scheduler->notes[worker].result_uncounted) {
        scheduler->notes[worker].result_uncounted = false;
        scheduler_tell(scheduler, (struct event){.kind = EVENT_JOB_DONE,
                                                 .worker = worker,
                                                 .instructions = result->instructions,
                                                 .nanoseconds = result->nanoseconds});
    }
}

static void leave_behind(struct scheduler *scheduler, uint64_t position, bool dropping)
{
    struct round *round = &scheduler->round;
    for (; rounds_next_start(scheduler) < position; round->next++) {
        const struct assignment *assignment = &round->assignments[round->next];
        if (!assignment->result)
            pool_request(scheduler->pool, assignment->worker, JOB_CANCEL);
        if (!dropping && scheduler->has_cluster)
            cluster_note_hit(scheduler->pool, assignment->worker);
        if (dropping || !assignment->result)
            scheduler_tell(scheduler, (struct event){.kind = EVENT_DROPPED,
                                                     .worker = assignment->worker,
                                                     .position = assignment->start});
    }
}

void rounds_drop(struct scheduler *scheduler, uint64_t position)
{
    leave_behind(scheduler, position, true);
}

void rounds_pass(struct scheduler *scheduler, uint64_t position)
{
    leave_behind(scheduler, position, false);
}

bool rounds_led_out(const struct scheduler *scheduler)
{
    const struct round *round = &scheduler->round;
    const struct assignment *last = &round->assignments[round->next - 1];
    return last->entry && last->result->left_loop &&
           last->start + last->entry->header.arrivals == scheduler->trial.position &&
           last->entry->header.end_rip == scheduler->state->registers.rip;
}

void rounds_close(struct scheduler *scheduler)
{
    struct round *round = &scheduler->round;
    rounds_drop(scheduler, UNLIMITED);
    round->next = round->count = 0;
    if (!round->tree)
        return;
    struct stitch_totals totals = stitch_tree_totals(round->tree);
    scheduler_tell(scheduler, (struct event){.kind = EVENT_STITCHED, .count = totals.joins});
    clock_measure(&scheduler->clock, COST_STITCHED_LINE, totals.lines, totals.nanoseconds);
    stitch_tree_release(g_steal_pointer(&round->tree));
}

/* Tells a worker's costs apart by the kind of job in which each dominates. */
static void measure(struct scheduler *scheduler, const struct assignment *assignment)
{
    const struct job_result *result = assignment->result;
    struct clock *clock = &scheduler->clock;
    uint64_t instructions = result->instructions + result->slice_instructions;
    uint64_t beyond_execution =
        result->nanoseconds -
        MIN(result->nanoseconds, (uint64_t)tally_time_for(&scheduler->tally, instructions));
    if (assignment->started_cold) {
        clock_measure(clock, COST_WARM_UP, 1, beyond_execution);
        return;
    }
    clock_measure(clock, COST_LATENCY, 1,
                  result->finished_at - result->nanoseconds - assignment->submitted_at);
    if (instructions > entry_weight(assignment->entry) * INSTRUCTIONS_PER_LINE)
        clock_measure(clock, COST_TRACKED_INSTRUCTION, instructions, result->nanoseconds);
    else if (instructions >= UNIT_INSTRUCTIONS)
        clock_measure(clock, COST_TRACKED_LINE, entry_weight(assignment->entry), beyond_execution);
}

static void receive(struct scheduler *scheduler, struct assignment *assignment, uint64_t timeout)
{
    struct round *round = &scheduler->round;
    if (assignment->result ||
        !(assignment->result = pool_result(scheduler->pool, assignment->worker, timeout)))
        return;
    rounds_count_result(scheduler, assignment->worker, assignment->result);
    if (assignment->result->segment.outcome != SEGMENT_COMPLETE)
        return;
    const struct entry *entry = assignment->entry = pool_entry(scheduler->pool, assignment->worker);
    measure(scheduler, assignment);
    if (round->tree && entry->step_count == 0 && entry_size(entry) <= LARGEST_STITCHED_ENTRY) {
        struct entry *copy = entry_copy(entry);
        stitch_tree_add(round->tree, (unsigned)(assignment - round->assignments), copy,
                        assignment->result->finished_at);
        entry_unref(copy);
    }
}

void rounds_collect(struct scheduler *scheduler)
{
    struct round *round = &scheduler->round;
    for (unsigned i = round->next; i < round->count; i++)
        receive(scheduler, &round->assignments[i],
                scheduler->options.lockstep ? LOCKSTEP_PATIENCE : 0);
}

static void keep(struct scheduler *scheduler, const struct entry *entry)
{
    guest_addr cells[2 * ROW_WORDS];
    if (entry->step_count > 0 || entry->header.instructions < SHORTEST_KEPT_ENTRY ||
        entry_size(entry) > LARGEST_KEPT_ENTRY)
        return;
    struct entry *copy = entry_copy(entry);
    cache_insert(scheduler->cache, copy, cells,
                 model_key_cells(scheduler->trial.loop->model, cells));
    entry_unref(copy);
}

/* A job that yields leaves a gap before the next, so only the last is asked to at once. */
static void wait_for(struct scheduler *scheduler, struct assignment *assignment)
{
    struct trial *trial = &scheduler->trial;
    const struct round *round = &scheduler->round;
    if (round->next < round->count)
        receive(scheduler, assignment, pace_stint(&trial->pace) / 2);
    if (assignment->result)
        return;
    /* Each job runs its slice from further back than the one before, so the rest are later still.
     */
    if (round->next < round->count && model_uses_slice(trial->loop->model) &&
        !assignment->started_cold) {
        trial->width = trial->width_limit = MAX(round->next - 1, 1);
        rounds_drop(scheduler, UNLIMITED);
    }
    pool_request(scheduler->pool, assignment->worker, JOB_YIELD);
    receive(scheduler, assignment, MAX(YIELD_PATIENCE, pace_stint(&trial->pace)));
}

const struct assignment *rounds_reach(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    struct round *round = &scheduler->round;
    if (rounds_next_start(scheduler) != trial->position)
        return NULL;
    struct assignment *assignment = &round->assignments[round->next++];
    if (!assignment->result && pool_has_started(scheduler->pool, assignment->worker)) {
        wait_for(scheduler, assignment);
        rounds_collect(scheduler);
    }
    const struct job_result *result = assignment->result;
    if (!result) {
        pool_request(scheduler->pool, assignment->worker, JOB_CANCEL);
        scheduler_tell(scheduler, (struct event){.kind = EVENT_DROPPED,
                                                 .worker = assignment->worker,
                                                 .position = assignment->start});
        return NULL;
    }
    scheduler_tell(scheduler, (struct event){.kind = EVENT_REACHED,
                                             .worker = assignment->worker,
                                             .position = assignment->start,
                                             .entry = assignment->entry});
    pace_worker_progress(&trial->pace,
                         result->cut_short || result->instructions >= UNIT_INSTRUCTIONS);
    if (assignment->entry) {
        pace_worker_ran(&trial->pace, result->instructions, scheduler_job_time(scheduler, result),
                        result->cut_short);
        trial->wants_refreeze = entry_wants_freeze(assignment->entry);
        keep(scheduler, assignment->entry);
    }
    return assignment;
}

const struct entry *rounds_best_stitched(struct scheduler *scheduler,
                                         const struct assignment *assignment, uint64_t horizon)
{
    const struct round *round = &scheduler->round;
    const unsigned index = (unsigned)(assignment - round->assignments);
    const struct entry *tried = NULL;
    for (unsigned level = round->tree ? stitch_tree_levels(round->tree, index) : 0; level-- > 1;) {
        struct stitch_node node = stitch_tree_node(round->tree, level, index);
        uint64_t now = clock_now(&scheduler->clock);
        if (!node.entry || node.entry == tried || node.count == 1 || node.ready_at > now)
            continue;
        if (entry_check(node.entry, scheduler->state, horizon, &(guest_addr){0}) == VERDICT_VALID)
            return node.entry;
        clock_charge(&scheduler->clock, COST_LOOKUP, 1, now);
        tried = node.entry;
    }
    return NULL;
}
