#include "vm/speculate/schedule/fast_forward.h"

enum {
    FUTILE_MISSES_FOR_RUN_IN = 2,
    SHORTEST_KEPT_ENTRY = 2048, /* instructions; a lookup that finds a shorter one does not pay */
};

/* Copying costs the main run time, and few large entries are ever used twice. */
#define LARGEST_KEPT_ENTRY KIB(64)
#define YIELD_PATIENCE MILLISECONDS(4)

static void keep(struct main_run *run, const struct loop *loop, const struct entry *entry)
{
    guest_addr cells[2 * ROW_WORDS];
    if (entry->step_count > 0 || entry->header.instructions < SHORTEST_KEPT_ENTRY ||
        entry_size(entry) > LARGEST_KEPT_ENTRY)
        return;
    struct entry *copy = entry_copy(entry);
    cache_insert(run->cache, copy, cells, model_key_cells(loop->model, cells));
    entry_unref(copy);
}

static struct job_report report_on(const struct main_run *run, const struct slot *slot)
{
    const struct job_result *result = slot->result;
    const struct costs *costs = run->clock.costs;
    const bool is_priced = run->options->lockstep;
    return (struct job_report){
        .instructions = result->instructions,
        .time = (double)(is_priced ? job_price(costs, slot->job, result, slot_entry(slot))
                                   : result->nanoseconds),
        .lead_up_arrivals = slot->job->segment.lead_up.slice_arrivals,
        .lead_up_time = (double)(is_priced ? cost_of(costs, COST_TRACKED_INSTRUCTION,
                                                     result->lead_up_instructions)
                                           : result->lead_up_nanoseconds),
        .is_late = result->reason == STOP_BUDGET && !result->is_cut_short &&
                   result->instructions < UNIT_INSTRUCTIONS,
        .is_cut_short = result->is_cut_short,
        .met_new_code = result->met_new_code && !run->clock.is_virtual,
    };
}

static void note_hit(struct main_run *run, struct loop *loop, const struct entry *entry,
                     unsigned jobs)
{
    const struct entry_header *header = &entry->header;
    main_run_tell(run, (struct event){.kind = EVENT_HIT,
                                      .instructions = header->instructions,
                                      .position = loop->record.position,
                                      .entry = entry});
    run->unbooked.saved += record_time_for(&loop->record, header->instructions);
    record_hit(&loop->record, jobs, header->instructions, header->arrivals);
    loop->hits++;
    loop->trained_hits += model_is_trained(loop->model);
    loop->instructions_skipped += header->instructions;
    model_note_hit(loop->model);
}

static enum miss_cause cause_of(const struct slot *slot, enum verdict verdict)
{
    static const enum miss_cause of_verdict[] = {[VERDICT_VALID] = MISS_REPLAY_REFUSED,
                                                 [VERDICT_PAST_HORIZON] = MISS_PAST_HORIZON,
                                                 [VERDICT_VALUE_DIFFERS] = MISS_MISPREDICTED,
                                                 [VERDICT_PAGE_CHANGED] = MISS_PAGE_CHANGED,
                                                 [VERDICT_NO_ACCESS] = MISS_NO_ACCESS};
    return slot_entry(slot)                                  ? of_verdict[verdict]
           : slot->result->segment.outcome == SEGMENT_RUINED ? MISS_CARRIED_VALUE_USED
                                                             : MISS_NO_ENTRY;
}

/* True if the later jobs were made with the same mistake. */
static bool note_miss(struct main_run *run, struct loop *loop, const struct slot *slot,
                      enum verdict verdict, bool has_learnt)
{
    /* Bytes that were only taken to be read may be to blame, and would mislead the model. */
    if (verdict == VERDICT_VALUE_DIFFERS && slot->undo_log && slot->job->segment.grants.settles)
        has_learnt = loop->scratch_varies = true;
    else if (verdict == VERDICT_VALUE_DIFFERS)
        has_learnt |= model_learn_from_miss(loop->model, slot_entry(slot),
                                            slot->job->segment.lead_up.run_in > 0, run->state);
    if (verdict == VERDICT_VALUE_DIFFERS && !has_learnt &&
        loop->record.trial.futile_misses >= FUTILE_MISSES_FOR_RUN_IN)
        has_learnt = model_insist_on_run_in(loop->model);
    main_run_tell(run, (struct event){.kind = EVENT_MISS,
                                      .cause = cause_of(slot, verdict),
                                      .worker = slot->result->worker,
                                      .position = loop->record.position,
                                      .entry = slot_entry(slot)});
    record_miss(&loop->record, has_learnt);
    loop->misses++;
    loop->trained_misses += model_is_trained(loop->model);
    loop->page_misses += verdict == VERDICT_PAGE_CHANGED;
    return has_learnt || loop->record.trial.misses > 1;
}

static bool take_from_cache(struct main_run *run, struct loop *loop)
{
    const struct entry *entry = cache_lookup(run->cache, run->state, main_run_room(run));
    if (!entry || !main_run_commit(run, entry))
        return false;
    note_hit(run, loop, entry, 0);
    return true;
}

static bool has_left(const struct window *window, unsigned jobs)
{
    const struct posted *last = g_queue_peek_nth((GQueue *)&window->jobs, jobs - 1);
    return last->slot->result->reason == STOP_PROBE;
}

/* The other jobs have tracked the same pages, which are now frozen. */
static bool are_cheaper_to_redo(const struct window *window, const struct entry *entry,
                                double job_time)
{
    const uint64_t lines = (entry->equal_count - entry->write_count) * (window->jobs.length - 1ULL);
    return (double)cost_of(window->run->clock.costs, COST_COMMIT_LINE, lines) > job_time;
}

static struct forwarding take_job(struct window *window, struct sweeper *sweeper, struct loop *loop,
                                  const struct slot *slot)
{
    struct main_run *run = window->run;
    const struct entry *own = slot_entry(slot);
    const struct job_report report = report_on(run, slot);
    struct forwarding done = {.jobs = 1};
    record_job(&loop->record, report);
    if (!own && report.is_late) {
        window_drop(window, loop->record.position + 1);
        return done;
    }
    bool has_learnt =
        model_learn_from_result(loop->model, &slot->job->segment.plan, slot->result->segment, own);
    const struct entry *entry = window_stitched(window, &done.jobs);
    enum verdict verdict = VERDICT_VALID;
    if (!entry || main_run_check(run, entry) != VERDICT_VALID) {
        done.jobs = 1;
        verdict = own ? main_run_check(run, own) : verdict;
        entry = verdict == VERDICT_VALID ? own : NULL;
    }
    if (slot->result->segment.outcome == SEGMENT_STRAYED)
        has_learnt |= sweeper_note_failure(sweeper, &slot->undo_log->strays);
    if (entry && slot->undo_log && !claims_allow_commit(&sweeper->claims, slot->undo_log)) {
        has_learnt |= sweeper_note_failure(sweeper, &sweeper->claims.strays);
        verdict = VERDICT_PAGE_CHANGED;
        entry = NULL;
    }
    /* Without its writes in place, the entry says too little to be used again. */
    if (own && !slot->undo_log)
        keep(run, loop, own);
    done.has_skipped = entry && main_run_commit(run, entry);
    bool spoils_the_rest = false;
    if (done.has_skipped && slot->undo_log)
        sweeper_note_success(sweeper);
    if (done.has_skipped)
        note_hit(run, loop, entry, done.jobs);
    else
        spoils_the_rest = note_miss(run, loop, slot, verdict, has_learnt);
    if (own && !slot->undo_log && main_run_note_reads(run, own))
        spoils_the_rest |= are_cheaper_to_redo(window, own, report.time);
    done.has_left = done.has_skipped && has_left(window, done.jobs);
    const bool has_overrun = done.has_skipped && slot->result->reason == STOP_ARRIVAL &&
                             run->state->registers.rip != loop->head;
    window_remove(window, done.jobs, done.has_skipped);
    loop->needs_flags |= has_overrun && window_next_start(window) <= loop->record.position;
    window_drop(window, spoils_the_rest || sweeper->is_plan_spoilt ? UNLIMITED : 0);
    return done;
}

static void time_wave(struct sweeper *sweeper, const struct posted *first, uint64_t reached_at)
{
    const struct job_result *result = first->slot->result;
    const struct entry *entry = slot_entry(first->slot);
    if (entry && entry->header.arrivals > 0 && !result->started_cold && !result->met_new_code &&
        !sweeper->run->options->lockstep)
        sweeper_note_times(sweeper, entry->header.arrivals,
                           (double)(result->finished_at - sweeper->posted_at),
                           (double)(reached_at - sweeper->posted_at));
}

struct forwarding fast_forward(struct window *window, struct sweeper *sweeper, struct loop *loop)
{
    struct forwarding done = {0};
    if (window_next_start(window) == loop->record.position) {
        const uint64_t reached_at = clock_now(&window->run->clock);
        const struct posted *posted =
            window_reach(window, MAX(YIELD_PATIENCE, (uint64_t)window->last.time));
        if (posted && posted->place == 0 && posted->slot->undo_log)
            time_wave(sweeper, posted, reached_at);
        if (posted)
            done = take_job(window, sweeper, loop, posted->slot);
        else
            record_job(&loop->record, (struct job_report){.is_late = true});
    }
    done.has_skipped =
        done.has_skipped || (!loop->record.is_in_place && take_from_cache(window->run, loop));
    window_drop(window, loop->record.position);
    return done;
}
