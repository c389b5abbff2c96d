#include "vm/speculate/schedule/visit.h"

#include <math.h>

enum {
    LARGEST_OFFSET = 2,
    ABSENCE_WITH_EXITS = 1 << 22, /* instructions; only a longjmp or the like misses them all */
};

static void set_floor(struct visit *visit, struct engine *engine, guest_addr floor)
{
    visit->floor = floor;
    engine_set_floor(engine, floor, visit->loop->shape.exits[0]);
}

/* Visits are taken to grow or shrink as the last two did. */
static uint64_t end_by_history(const struct visit *visit)
{
    const uint64_t *lengths = visit->loop->foresight.lengths;
    const bool is_steady = lengths[1] != 0 && lengths[1] < 2 * lengths[0];
    const uint64_t length = is_steady ? 2 * lengths[0] - lengths[1] : lengths[0];
    return visit->is_whole && length != 0 ? visit->start + length : UNKNOWN;
}

void visit_begin(struct visit *visit, struct main_run *run, struct loop *loop, bool is_whole)
{
    struct loop_record *record = &loop->record;
    *visit = (struct visit){.loop = loop,
                            .start = record->position,
                            .started_at = run->now,
                            .arrived_at = run->now,
                            .gap = (uint64_t)record_gap(record),
                            .is_whole = is_whole,
                            .stack = run->state->registers.gpr[RSP],
                            .tested_at = UNKNOWN,
                            .first_estimate = UNKNOWN,
                            .last_estimate = UNKNOWN};
    record->visit_start = record->position;
    record->visit_end = UNKNOWN;
    set_floor(visit, run->engine, record->recursive ? visit->stack : 0);
    for (unsigned i = 0; i < loop->shape.exit_count && !record->recursive; i++)
        engine_probe(run->engine, loop->shape.exits[i]);
}

static bool is_near(uint64_t estimate, uint64_t end, uint64_t margin)
{
    return estimate + margin >= end && estimate <= end + margin;
}

static void learn_from_end(const struct visit *visit)
{
    struct foresight *foresight = &visit->loop->foresight;
    const uint64_t end = visit->loop->record.position;
    foresight->lengths[1] = foresight->lengths[0];
    foresight->lengths[0] = visit->is_whole ? end - visit->start : 0;
    if (visit->first_estimate != UNKNOWN)
        foresight->test_misleads_at_first =
            !is_near(visit->first_estimate, end, 0) &&
            (visit->first_estimate != visit->last_estimate || foresight->test_misleads);
    if (visit->last_estimate == UNKNOWN)
        return;
    foresight->test_misleads =
        !is_near(visit->last_estimate, end, (end - visit->start) / 8 + LARGEST_OFFSET);
    const int64_t offset = foresight->offset + (int64_t)(end - visit->last_estimate);
    if (ABS(offset) <= LARGEST_OFFSET)
        foresight->offset = offset;
}

void visit_end(struct visit *visit, struct main_run *run, bool at_exit)
{
    struct loop *loop = visit->loop;
    struct loop_record *record = &loop->record;
    if (at_exit)
        learn_from_end(visit);
    for (unsigned i = 0; i < loop->shape.exit_count; i++)
        engine_remove_probe(run->engine, loop->shape.exits[i]);
    set_floor(visit, run->engine, 0);
    record_visit_ended(record, visit->is_whole ? run->now - visit->started_at : UNKNOWN);
    record->position = (record->position / record->period + 2) * record->period;
    loop->is_between_visits = true;
    model_restart(loop->model);
    visit->loop = NULL;
}

void visit_note_arrival(struct visit *visit, uint64_t now)
{
    visit->arrived_at = now;
    visit->gap = (uint64_t)record_gap(&visit->loop->record);
}

void visit_start_over(struct visit *visit, const struct main_run *run)
{
    record_visit_ended(&visit->loop->record, run->now - visit->started_at);
    visit->started_at = run->now;
    visit->is_whole = false;
}

/* The test has just been made, so its operands are still there, except at a visit's first arrival.
 */
static uint64_t end_by_test(struct visit *visit, const struct state *state)
{
    struct foresight *foresight = &visit->loop->foresight;
    const uint64_t position = visit->loop->record.position;
    const int64_t distance = shape_distance(&visit->loop->shape, state);
    const bool is_first = position == visit->start && visit->is_whole;
    if (visit->tested_at != UNKNOWN && visit->tested_at != position)
        foresight->step =
            ((double)distance - (double)visit->distance) / (double)(position - visit->tested_at);
    visit->tested_at = is_first ? UNKNOWN : position;
    visit->distance = distance;

    const double left = foresight->step == 0
                            ? -1
                            : ceil(-(double)distance / foresight->step) + (double)foresight->offset;
    const uint64_t end = left > 0 && left < 0x1p48 ? position + (uint64_t)left : UNKNOWN;
    *(is_first ? &visit->first_estimate : &visit->last_estimate) = end;
    if (is_first && end == UNKNOWN && foresight->step != 0)
        foresight->test_misleads_at_first = true;
    return foresight->test_misleads || (is_first && foresight->test_misleads_at_first) ? UNKNOWN
                                                                                       : end;
}

void visit_foresee(struct visit *visit, const struct state *state)
{
    struct loop_record *record = &visit->loop->record;
    if (record->recursive)
        return;
    uint64_t end = visit->loop->shape.test ? end_by_test(visit, state) : UNKNOWN;
    end = end != UNKNOWN ? end : end_by_history(visit);
    record->visit_end = end > record->position ? end : UNKNOWN;
}

void visit_stop_points(const struct visit *visit, struct stop_points *stops)
{
    const struct shape *shape = &visit->loop->shape;
    stops->watch = visit->loop->head;
    stops->floor = visit->floor;
    stops->floor_exit = shape->exits[0];
    /* What follows the loop may need what the main run has yet to write, and spoil the entry. */
    for (stops->probe_count = 0; stops->probe_count < shape->exit_count && visit->floor == 0;
         stops->probe_count++)
        stops->probes[stops->probe_count] = shape->exits[stops->probe_count];
}

uint64_t visit_absence_limit(const struct visit *visit, uint64_t now)
{
    const struct loop *loop = visit->loop;
    /* One iteration of a recursive loop may outlast all the deeper ones that were seen. */
    if (visit->floor != 0 && !visit->is_between_frames)
        return absence_that_ends(2 *
                                 (loop->record.trial.instructions -
                                  MIN(now - visit->arrived_at, loop->record.trial.instructions)));
    return MAX(absence_that_ends(visit->gap),
               loop->shape.exit_count > 0 && visit->floor == 0 ? ABSENCE_WITH_EXITS : 0);
}

enum whereabouts visit_locate(struct visit *visit, struct main_run *run, bool may_be_at_exit)
{
    const struct loop *loop = visit->loop;
    const guest_addr rip = run->state->registers.rip;
    const guest_addr rsp = run->state->registers.gpr[RSP];
    if (!loop->record.recursive) {
        const bool is_at_exit = may_be_at_exit && shape_exits_at(&loop->shape, rip);
        if ((is_at_exit || rip == loop->head) && rsp < visit->stack)
            return VISIT_RECURSES;
        return is_at_exit ? VISIT_LEFT : VISIT_GOES_ON;
    }
    if (rsp >= visit->floor && rip == loop->shape.exits[0]) {
        visit->is_between_frames = true;
        set_floor(visit, run->engine, rsp + 1);
        return VISIT_LEFT_FRAME;
    }
    return rsp >= visit->floor && rip == loop->head && rsp != visit->stack ? VISIT_NEW_FRAME
                                                                           : VISIT_GOES_ON;
}
