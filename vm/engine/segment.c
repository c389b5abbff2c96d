/* vm/engine/segment.c - how a tracked engine begins and ends a segment. */
#include "vm/code/slice.h"
#include "vm/engine/backend.h"

#include <string.h>

enum { MAX_BLOCKS_WITH_LOST_FLAGS = 64 };

/* Beyond this, a log no longer fits the caches on its way to the main run. */
enum { FULL_LOG_BYTES = 4 << 20 };

void engine_reset_tracking(struct engine *engine)
{
    engine->resets_tracking = true;
}

bool engine_begin_segment(struct engine *engine, const struct segment_start *start)
{
    struct tracker *tracker = engine->tracker;
    struct registers *registers = &engine->state->registers;
    bool plan_changed = memcmp(&engine->plan, start->plan, sizeof engine->plan) != 0;

    engine->segment = (struct entry_header){
        .start_rip = registers->rip,
        .epoch = memory_epoch(engine->state->memory),
        .quiet_exceptions =
            (registers->mxcsr & MXCSR_STICKY) | (engine->stepper.like_unicorn ? MXCSR_DENORMAL : 0),
    };
    engine->plan = *start->plan;
    engine->runs_slice = engine->lent_code && registers->rip == SLICE_ADDRESS;
    engine_catch_up(engine);
    view_set_in_place(tracker->view, engine->claims != NULL);
    view_begin_segment(tracker->view, start->continues && !engine->resets_tracking);
    if (engine->resets_tracking) {
        view_reset(tracker->view);
        tracker->hopeful = engine->backend->loses_flags && !start->keeps_flags;
    }
    engine->segment_failed =
        !tracker_begin(tracker, registers, start) || state_is_paged(engine->state);
    engine->backend->begin_segment(engine->self, plan_changed, engine->resets_tracking);
    engine->resets_tracking = false;
    return !engine->segment_failed;
}

void engine_settle_scratch(struct engine *engine)
{
    const struct claims *claims = engine->claims;
    size_t settled = 0;
    while (settled < claims->scratch_count && claims->scratch[settled].period == 0 &&
           tracker_touch_all(engine->tracker, claims->scratch[settled].hull))
        settled++;
    engine->tracker->is_settled = settled == claims->scratch_count;
}

bool engine_segment_is_full(const struct engine *engine, uint32_t pages)
{
    const struct tracker *tracker = engine->tracker;
    return tracker->view->page_count >= pages || tracker->log_bytes >= FULL_LOG_BYTES ||
           tracker->missed_tags || (tracker->escaped & (tracker->deferred_sources | LOST_FLAGS));
}

static bool flags_dead_here(struct engine *engine, enum lookahead lookahead)
{
    return code_flags_dead(engine->code, code_block(engine->code, engine->state->registers.rip), 0,
                           lookahead);
}

/* A segment may not end while its flags are lost and might yet be read, so it runs on a little. */
static void outrun_lost_flags(struct engine *engine)
{
    const struct tracker *tracker = engine->tracker;
    const _Atomic uint32_t *request = g_steal_pointer(&engine->request);
    for (int blocks = 0;
         tracker->hopeful && !engine->segment_failed &&
         !flags_dead_here(engine, PAST_DIRECT_BRANCHES) &&
         ((tracker->flow.flag_sources & LOST_FLAGS) || flags_dead_here(engine, HOPEFUL));
         blocks++) {
        engine->warm_up = 1;
        engine->segment_failed |=
            engine_run(engine, (struct run_limits){1, UNLIMITED, UNLIMITED}).instructions == 0 ||
            blocks == MAX_BLOCKS_WITH_LOST_FLAGS;
    }
    engine->warm_up = 0;
    engine->request = request;
}

struct segment_result engine_end_segment(struct engine *engine)
{
    struct tracker *tracker = engine->tracker;
    const struct registers *registers = &engine->state->registers;
    enum segment_outcome outcome = SEGMENT_REFUSED;

    outrun_lost_flags(engine);
    engine->segment_failed |=
        (tracker->use.read.other & LANE_X87) &&
        (unmasks_x87_exceptions(&tracker->initial) || unmasks_x87_exceptions(registers));
    if (tracker->escaped & LOST_FLAGS) {
        tracker->hopeful = false;
        outcome = SEGMENT_RETRY;
    } else if (tracker->missed_tags) {
        outcome = SEGMENT_RETRY;
    } else if (tracker->escaped & tracker->deferred_sources) {
        outcome = SEGMENT_RUINED;
    } else if (!engine->segment_failed && engine->segment.instructions > 0) {
        if (tracker->flow.tagged_flags != 0 && !flags_dead_here(engine, PAST_DIRECT_BRANCHES))
            tracker->escaped |= tracker->flow.flag_sources;
        engine->segment.end_rip = registers->rip;
        outcome = tracker_finish(tracker, registers, engine->segment);
    }
    /* A logged store's place is known only at the commit. */
    if (outcome == SEGMENT_COMPLETE && engine->claims &&
        (tracker->logs_stores || !claims_allow_entry(engine->claims, tracker->entry))) {
        outcome = SEGMENT_STRAYED;
        engine->misrouted_region = engine->claims->is_misrouted ? engine->region : 0;
    }
    return (struct segment_result){outcome, tracker->escaped};
}
