#include "vm/relax/lane.h"

#include "vm/speculate/clock.h"

#define LONGEST_SPIN MILLISECONDS(2)

static void set_exit_probes(const struct lane *lane, bool wanted)
{
    const struct relaxed_plan *plan = &lane->crew->plan;
    for (unsigned i = 0; i < plan->exit_count; i++)
        (wanted ? engine_probe : engine_remove_probe)(lane->engine, plan->exits[i]);
}

/* A chunk ends at the head, or where the loop does. With no iterations it runs up to the head. */
static void run_chunk(struct lane *lane)
{
    struct desk *desk = lane->desk;
    const struct relaxed_plan *plan = &lane->crew->plan;
    struct run_limits limits = {desk->budget, UNLIMITED, (uint64_t)desk->iterations};
    pages_set_source(lane->pages, desk->source);
    engine_watch(lane->engine, plan->head);
    set_exit_probes(lane, desk->iterations > 0);
    const struct stop stop = engine_run(lane->engine, limits);
    set_exit_probes(lane, false);
    desk->stop.reason = stop.reason;
    desk->stop.instructions += stop.instructions;
    desk->stop.arrivals += stop.arrivals;
}

void lane_perform(struct lane *lane)
{
    struct desk *desk = lane->desk;
    const struct crew *crew = lane->crew;
    switch (desk->verb) {
    case BEGIN_STRETCH:
        if (desk->flag)
            pages_reset(lane->pages);
        pages_begin_stretch(lane->pages);
        break;
    case BEGIN_ROUND:
        desk->stop = (struct stop){.reason = STOP_ARRIVAL};
        pages_begin_round(lane->pages);
        pages_set_source(lane->pages, SOURCE_LIVE);
        break;
    case JUMP:
    case RUN:
        lane->state.registers = desk->registers;
        if (desk->verb == RUN)
            run_chunk(lane);
        else if (!relaxed_plan_jump(&crew->plan, &lane->state, desk->iterations))
            desk->stop.reason = STOP_FAULT;
        desk->registers = lane->state.registers;
        desk->position = relaxed_plan_position(&crew->plan, &lane->state);
        desk->report = pages_report(lane->pages);
        break;
    case MERGE:
        desk->succeeded = !(desk != crew->desks && crew->model == MODEL_OUT_OF_ORDER &&
                            pages_were_stale(lane->pages, &crew->plan)) &&
                          pages_merge(lane->pages, &crew->plan);
        if (desk != crew->desks && desk->stop.arrivals > 0)
            pages_overwrite(lane->pages, &crew->plan);
        break;
    case END_ROUND:
        pages_end_round(lane->pages, desk->flag);
        break;
    default:
        break;
    }
}

void lane_await(struct doorbell *bell, uint32_t old, bool spins)
{
    while (!doorbell_wait(bell, old, &(struct spinner){spins ? LONGEST_SPIN : 0, 0}, SECONDS(3600)))
        continue;
}

_Noreturn void lane_follow(struct lane *lane)
{
    struct desk *desk = lane->desk;
    for (bool resting = true;; doorbell_ring(&desk->answered, LANES)) {
        lane_await(&desk->asked, desk->answered.rings, lane->crew->spins && !resting);
        lane_perform(lane);
        resting = desk->verb == REST;
    }
}
