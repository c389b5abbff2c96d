/* vm/speculate/schedule/visits.c - follows the main run out of the loop, and into its next visit.
 */
#include "vm/speculate/schedule/scheduler.h"

enum { MAX_FALSE_EXITS = 3 };

/* The longer of the last whole visit and this one; 0 if there has been no whole one. */
static uint64_t likely_time(const struct trial *trial)
{
    const struct loop *loop = trial->loop;
    return loop->visit_time == 0 ? 0 : MAX(loop->visit_time, loop->time_spent - trial->visit_start);
}

uint64_t visits_blind_time(const struct trial *trial)
{
    const bool foreseen = trial->loop->exit != 0 && trial->loop->visit_arrivals[0] != 0;
    return foreseen ? 0 : likely_time(trial);
}

bool visits_are_shorter_than(const struct trial *trial, uint64_t nanoseconds)
{
    return likely_time(trial) != 0 && likely_time(trial) < nanoseconds;
}

void visits_set_floor(struct scheduler *scheduler, guest_addr floor)
{
    scheduler->trial.floor = floor;
    engine_set_floor(scheduler->committer.engine, floor, scheduler->trial.loop->exit);
}

void visits_end(struct trial *trial)
{
    /* The first visit was joined in the middle. */
    if (trial->visits++ > 0 || trial->loop->proven)
        trial->loop->visit_time = trial->loop->time_spent - trial->visit_start;
    trial->visit_start = trial->loop->time_spent;
}

/* The next arrival begins a visit, and a unit. */
static void start_over(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    const uint64_t period = trial->loop->period;
    rounds_drop(scheduler, UNLIMITED);
    visits_end(trial);
    model_restart(trial->loop->model);
    trial->position = trial->visit_position = (trial->position / period + 2) * period;
    trial->observed_position = UNLIMITED;
}

void visits_leave(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    struct loop *loop = trial->loop;
    uint64_t arrivals =
        trial->visit_position == UNLIMITED ? 0 : trial->position - trial->visit_position;
    /* Visits this short are no use, so it may be no exit at all. */
    bool brief = trial->visit_position != UNLIMITED && arrivals < FIRST_SNAPSHOTS * loop->period;
    loop->false_exits = brief ? loop->false_exits + 1 : 0;
    if (loop->false_exits == MAX_FALSE_EXITS)
        loop->exit = 0;
    else
        engine_probe(scheduler->committer.engine, loop->exit);
    loop->visit_arrivals[1] = loop->visit_arrivals[0];
    loop->visit_arrivals[0] = arrivals;
    start_over(scheduler);
}

/* Each caller's iterations are longer than the last, and what was learnt holds for them too. */
static void climb(struct scheduler *scheduler)
{
    struct trial *trial = &scheduler->trial;
    struct loop *loop = trial->loop;
    const struct registers *registers = &scheduler->state->registers;
    const guest_addr rsp = registers->gpr[RSP];
    if (rsp < trial->floor)
        return;
    if (registers->rip == loop->exit) {
        rounds_drop(scheduler, UNLIMITED);
        trial->between_frames = true;
        visits_set_floor(scheduler, rsp + 1);
    } else if (registers->rip == loop->head && (rsp != loop->frame || rsp != trial->floor)) {
        start_over(scheduler);
        model_move_frame(loop->model, rsp - loop->frame);
        trial->between_frames = false;
        loop->frame = loop->stack = rsp;
        visits_set_floor(scheduler, rsp);
    }
}

void visits_follow(struct scheduler *scheduler, bool may_be_at_exit)
{
    const struct loop *loop = scheduler->trial.loop;
    if (loop->recursive)
        climb(scheduler);
    else if (may_be_at_exit && scheduler->state->registers.rip == loop->exit)
        visits_leave(scheduler);
}
