/* vm/speculate/fast_forward.c - commits the best entry, and accounts for the hit or miss. */
#include "vm/speculate/recall/recall.h"
#include "vm/speculate/workers/remote_pool.h"

enum { WIDTH_FACTOR = 8, BARREN_ROUNDS_FOR_RUN_IN = 3 };

/* A commit also leaves the main run with cold caches, which no clock here sees. */
#define SAVING_DISCOUNT 0.75
#define LESSON_WORTH MICROSECONDS(100)
#define LARGEST_BALANCE MILLISECONDS(50)

static void note_hit(struct scheduler *scheduler, const struct entry *entry)
{
    const struct entry_header *header = &entry->header;
    struct trial *trial = &scheduler->trial;
    struct loop *loop = trial->loop;
    scheduler_tell(scheduler, (struct event){.kind = EVENT_HIT,
                                             .instructions = header->instructions,
                                             .position = trial->position,
                                             .entry = entry});
    scheduler->skipped += header->instructions;
    loop->hits++;
    loop->preset_hits += model_is_preset(loop->model);
    loop->instructions_skipped += header->instructions;
    trial->position += header->arrivals;
    trial->instructions += header->instructions;
    trial->instructions_skipped += header->instructions;
    trial->balance = MIN(trial->balance + (int64_t)(SAVING_DISCOUNT * (double)header->instructions /
                                                    trial->pace.main_speed),
                         (int64_t)LARGEST_BALANCE);
    if (header->arrivals > 1 || header->instructions >= UNIT_INSTRUCTIONS / 2)
        trial->failed_rounds = trial->barren_rounds = 0;
    model_note_hit(loop->model);
    pace_after_hit(&trial->pace, loop->time_spent, visits_blind_time(trial));
}

static enum miss_cause cause_of(const struct assignment *assignment, enum verdict verdict)
{
    static const enum miss_cause of_verdict[] = {[VERDICT_VALID] = MISS_REPLAY_REFUSED,
                                                 [VERDICT_PAST_HORIZON] = MISS_PAST_HORIZON,
                                                 [VERDICT_VALUE_DIFFERS] = MISS_MISPREDICTED,
                                                 [VERDICT_PAGE_CHANGED] = MISS_PAGE_CHANGED,
                                                 [VERDICT_NO_ACCESS] = MISS_NO_ACCESS};
    return assignment->entry                                       ? of_verdict[verdict]
           : assignment->result->segment.outcome == SEGMENT_RUINED ? MISS_CARRIED_VALUE_USED
                                                                   : MISS_NO_ENTRY;
}

static void note_miss(struct scheduler *scheduler, const struct assignment *assignment,
                      enum verdict verdict, bool learnt)
{
    struct trial *trial = &scheduler->trial;
    if (verdict == VERDICT_VALUE_DIFFERS)
        learnt |= model_learn_from_miss(trial->loop->model, assignment->entry,
                                        scheduler->round.has_run_in, scheduler->state);
    if (verdict == VERDICT_VALUE_DIFFERS && !learnt &&
        trial->barren_rounds + 1 >= BARREN_ROUNDS_FOR_RUN_IN)
        learnt = model_insist_on_run_in(trial->loop->model);
    scheduler_tell(scheduler, (struct event){.kind = EVENT_MISS,
                                             .cause = cause_of(assignment, verdict),
                                             .worker = assignment->worker,
                                             .position = assignment->start,
                                             .entry = assignment->entry});
    trial->misses++;
    trial->loop->misses++;
    trial->loop->preset_misses += model_is_preset(trial->loop->model);
    trial->page_misses += verdict == VERDICT_PAGE_CHANGED;
    trial->failed_rounds++;
    trial->barren_rounds = learnt ? 0 : trial->barren_rounds + 1;
    trial->balance += learnt ? (int64_t)LESSON_WORTH : 0;
    pace_after_miss(&trial->pace);
    /* The later jobs were made with the same mistake. */
    if (learnt || trial->failed_rounds > 1) {
        rounds_drop(scheduler, UNLIMITED);
        trial->width = MIN(MAX(trial->width / WIDTH_FACTOR, FIRST_WIDTH), trial->width);
    }
}

bool scheduler_commit(struct scheduler *scheduler, const struct entry *entry)
{
    uint64_t start = clock_now(&scheduler->clock);
    struct keeper *keeper = scheduler->keeper;
    struct card card;
    g_autofree struct entry *portable = keeper ? keeper_prepare(keeper, entry, &card) : NULL;
    bool committed = commit(&scheduler->committer, entry);
    if (keeper && committed)
        keeper_note_commit(keeper, entry, &card, g_steal_pointer(&portable));
    clock_charge(&scheduler->clock, COST_COMMIT_LINE, entry_weight(entry), start);
    return committed;
}

bool fast_forward(struct scheduler *scheduler, uint64_t horizon)
{
    struct trial *trial = &scheduler->trial;
    const struct assignment *assignment = rounds_reach(scheduler);
    const struct entry *entry =
        assignment ? rounds_best_stitched(scheduler, assignment, horizon) : NULL;
    bool learnt =
        assignment && model_learn_from_result(trial->loop->model, &scheduler->round.plan,
                                              assignment->result->segment, assignment->entry);
    enum verdict verdict = VERDICT_VALID;

    entry = entry ? entry : cache_lookup(scheduler->cache, scheduler->state, horizon);
    if (assignment && assignment->entry &&
        (!entry || entry->header.instructions < assignment->entry->header.instructions)) {
        verdict = entry_check(assignment->entry, scheduler->state, horizon, &(guest_addr){0});
        entry = verdict == VERDICT_VALID ? assignment->entry : entry;
    }
    /* A shorter entry from the cache must not hide what the job has to teach. */
    bool missed = entry && verdict == VERDICT_VALUE_DIFFERS;
    if (missed)
        note_miss(scheduler, assignment, verdict, learnt);
    bool hit = entry && scheduler_commit(scheduler, entry);
    if (hit) {
        if (scheduler->has_cluster && assignment && assignment->entry && verdict == VERDICT_VALID)
            cluster_note_hit(scheduler->pool, assignment->worker);
        note_hit(scheduler, entry);
        rounds_pass(scheduler, trial->position);
    } else if (assignment && !missed) {
        note_miss(scheduler, assignment, verdict, learnt);
    }
    if (hit && assignment && rounds_next_start(scheduler) == UNLIMITED)
        trial->width = MIN(trial->width * WIDTH_FACTOR, trial->width_limit);
    if (hit && assignment && !trial->loop->recursive && rounds_led_out(scheduler) &&
        scheduler->state->registers.rip != trial->loop->exit)
        visits_leave(scheduler);
    return hit;
}
