#include "vm/speculate/schedule/window.h"

enum { INSTRUCTIONS_PER_LINE = 400 }; /* a job with fewer spends its time on memory */

#define LARGEST_STITCHED_BYTES KIB(512)
#define LOCKSTEP_PATIENCE SECONDS(20)
#define IN_PLACE_PATIENCE MICROSECONDS(100)
#define STITCH_PATIENCE SECONDS(1)

static struct posted *nearest(const struct window *window)
{
    return window->jobs.head ? window->jobs.head->data : NULL;
}

uint64_t window_next_start(const struct window *window)
{
    return nearest(window) ? nearest(window)->start : UNLIMITED;
}

void window_post(struct window *window, struct slot *slot, struct placement placement,
                 uint64_t period, GList *next)
{
    struct main_run *run = window->run;
    const struct posted *before = g_queue_peek_tail(&window->jobs);
    struct posted *posted = g_new(struct posted, 1);
    *posted = (struct posted){
        .link.data = posted,
        .slot = slot,
        .start = placement.start * period,
        .place = before && !next && window->last.followers > 0 ? before->place + 1 : 0,
        .posted_at = clock_now(&run->clock)};
    g_queue_insert_before_link(&window->jobs, next, &posted->link);
    if (next) {
        window->passed++;
    } else {
        window->unstitched = window->unstitched ? window->unstitched : &posted->link;
        window->last = placement;
    }
    main_run_tell(run, (struct event){.kind = EVENT_JOB_OUT,
                                      .worker = posted->place,
                                      .position = posted->start,
                                      .is_open_ended = placement.open_ended,
                                      .job = slot->job});
    /* What a worker has learnt shapes its entries, so in lockstep the choice is not left to it.
     * In place, the same worker should get the same rows. */
    POOL(window->pool, submit, slot,
         run->options->lockstep || job_is_in_place(slot->job) ? posted->place : ANY_WORKER);
}

/* Tells a worker's costs apart by the kind of job in which each dominates. */
static void measure(struct main_run *run, const struct posted *posted)
{
    const struct job_result *result = posted->slot->result;
    const uint64_t lines = entry_weight(slot_entry(posted->slot));
    const uint64_t instructions = result->instructions + result->lead_up_instructions;
    const uint64_t beyond_execution =
        result->nanoseconds -
        MIN(result->nanoseconds, (uint64_t)tally_time_for(&run->tally, instructions));
    const uint64_t waited = result->finished_at - result->nanoseconds - posted->posted_at;
    if (result->started_cold)
        clock_measure(&run->clock, COST_WARM_UP, 1, beyond_execution);
    else if (instructions > lines * INSTRUCTIONS_PER_LINE)
        clock_measure(&run->clock, COST_TRACKED_INSTRUCTION, instructions, result->nanoseconds);
    else if (instructions >= UNIT_INSTRUCTIONS)
        clock_measure(&run->clock, COST_TRACKED_LINE, lines, beyond_execution);
    /* A longer wait was for a worker, not for the message. */
    if (waited < MICROSECONDS(5))
        clock_measure(&run->clock, COST_LATENCY, 1, waited);
}

static bool receive(struct window *window, struct posted *posted, uint64_t timeout)
{
    if (posted->is_counted || !POOL(window->pool, await, posted->slot, timeout))
        return posted->is_counted;
    const struct job_result *result = posted->slot->result;
    posted->is_counted = true;
    main_run_tell(window->run,
                  (struct event){.kind = EVENT_JOB_DONE,
                                 .worker = result->worker,
                                 .position = posted->start,
                                 .instructions = result->instructions,
                                 .nanoseconds = result->nanoseconds,
                                 .started_at = result->finished_at - result->nanoseconds});
    if (slot_entry(posted->slot) && !posted->slot->undo_log)
        measure(window->run, posted);
    return true;
}

void window_flush(struct window *window)
{
    if (window->pool->methods->flush)
        POOL(window->pool, flush);
    /* A worker that ran beside the main run would see more or less of what that writes. */
    for (GList *link = window->jobs.head; link && window->run->options->lockstep; link = link->next)
        receive(window, link->data, LOCKSTEP_PATIENCE);
}

/* Lists the entries from `link` on that lie end to end, and returns the link after them. */
static GList *gather(struct window *window, GList *link, unsigned most, struct stitch_job *job)
{
    size_t bytes = 0;
    job->count = 0;
    for (uint64_t end = ((struct posted *)link->data)->start; link && job->count < most;
         link = link->next) {
        const struct posted *posted = link->data;
        const struct entry *entry =
            receive(window, link->data, 0) ? slot_entry(posted->slot) : NULL;
        if (!entry || posted->start != end || entry->step_count > 0 ||
            (bytes += entry_size(entry)) > LARGEST_STITCHED_BYTES)
            break;
        job->entries[job->count++] = entry;
        end += entry->header.end_rip == entry->header.start_rip ? entry->header.arrivals : 0;
    }
    return link;
}

/* A group is no longer than its distance from the main run, or it would not be joined in time. */
static void stitch_ahead(struct window *window)
{
    const struct speculation_options *options = window->run->options;
    const bool waits = options->lockstep;
    while (window->unstitched && window->unstitched->next && !options->unstitched &&
           receive(window, window->unstitched->data, 0)) {
        const struct pool_status status = POOL(window->pool, status);
        struct posted *first = window->unstitched->data;
        struct stitch_job group;
        if (status.travel_time > 0 || !(waits || status.has_idle_worker))
            return;
        const uint64_t start = clock_now(&window->run->clock);
        GList *after = gather(window, window->unstitched,
                              waits ? MAX_STITCHED : MIN(window->passed, MAX_STITCHED), &group);
        if (group.count > 1 && (first->stitch = POOL(window->pool, claim))) {
            first->stitch->job->kind = JOB_STITCH;
            first->stitch->job->stitch = group;
            POOL(window->pool, submit, first->stitch, ANY_WORKER);
            clock_charge(&window->run->clock, COST_POST, 1, start);
        }
        window->unstitched = group.count > 1 ? after : window->unstitched->next;
        window->passed += MAX(group.count, 1);
    }
}

static void tell_dropped(struct window *window, const struct posted *posted)
{
    main_run_tell(
        window->run,
        (struct event){.kind = EVENT_DROPPED, .worker = posted->place, .position = posted->start});
}

const struct posted *window_reach(struct window *window, uint64_t patience_nanoseconds)
{
    struct posted *posted = nearest(window);
    /* In place the main run has nothing else to go on with, so it waits first. */
    const bool waits = job_is_in_place(posted->slot->job);
    if (!waits)
        stitch_ahead(window);
    if (receive(window, posted, waits ? (uint64_t)window->last.time + IN_PLACE_PATIENCE : 0) ||
        (POOL(window->pool, yield, posted->slot) &&
         receive(window, posted, patience_nanoseconds))) {
        main_run_tell(window->run, (struct event){.kind = EVENT_REACHED,
                                                  .worker = posted->slot->result->worker,
                                                  .position = posted->start,
                                                  .entry = slot_entry(posted->slot)});
        return posted;
    }
    window_drop(window, posted->start + 1);
    return NULL;
}

const struct entry *window_stitched(struct window *window, unsigned *jobs)
{
    struct slot *stitch = nearest(window)->stitch;
    if (!stitch ||
        !POOL(window->pool, await, stitch,
              window->run->options->lockstep ? LOCKSTEP_PATIENCE : 0) ||
        !slot_entry(stitch))
        return NULL;
    uint64_t lines = 0;
    *jobs = stitch->job->stitch.count;
    for (unsigned i = 0; i < *jobs && !window->run->clock.is_virtual; i++)
        lines += entry_weight(stitch->job->stitch.entries[i]);
    clock_measure(&window->run->clock, COST_STITCHED_LINE, lines, stitch->result->nanoseconds);
    main_run_tell(window->run, (struct event){.kind = EVENT_STITCHED, .count = *jobs - 1});
    return slot_entry(stitch);
}

/* Its writes are in the main run's memory already. */
static void settle_in_place(struct window *window, struct slot *slot, bool was_taken)
{
    struct main_run *run = window->run;
    const uint64_t start = clock_now(&run->clock);
    if (!slot->result)
        POOL(window->pool, halt, slot);
    if (!slot->undo_log)
        return;
    if (!was_taken) {
        undo_log_play_back(slot->undo_log, run->state->memory);
        clock_charge(&run->clock, COST_LOGGED_LINE, slot->undo_log->size / LINE_BYTES, start);
    }
    main_run_tell(run, (struct event){.kind = was_taken ? EVENT_KEPT : EVENT_UNDONE,
                                      .count = slot->undo_log->size});
}

void window_remove(struct window *window, unsigned jobs, bool were_taken)
{
    for (; jobs > 0; jobs--) {
        struct posted *posted = nearest(window);
        if (window->unstitched == &posted->link)
            window->unstitched = posted->link.next;
        else
            window->passed--;
        g_queue_pop_head_link(&window->jobs);
        /* Its worker reads the outputs of the slots that are about to be used again. */
        if (posted->stitch && POOL(window->pool, yield, posted->stitch))
            POOL(window->pool, await, posted->stitch, STITCH_PATIENCE);
        if (posted->stitch)
            POOL(window->pool, release, posted->stitch, false);
        if (job_is_in_place(posted->slot->job))
            settle_in_place(window, posted->slot, were_taken);
        POOL(window->pool, release, posted->slot, were_taken);
        g_free(posted);
    }
}

void window_drop(struct window *window, uint64_t position)
{
    while (window_next_start(window) < position) {
        receive(window, nearest(window), 0);
        tell_dropped(window, nearest(window));
        window_remove(window, 1, false);
    }
}
