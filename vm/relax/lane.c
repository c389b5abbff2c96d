#include "vm/relax/lane.h"

#include "vm/speculate/clock.h"

#define LONGEST_SPIN MILLISECONDS(2)

static void set_exit_probes(const struct lane *lane, bool wanted)
{
    const struct relaxed_plan *plan = &lane->team->plan;
    for (unsigned i = 0; i < plan->exit_count; i++)
        (wanted ? engine_probe : engine_remove_probe)(lane->engine, plan->exits[i]);
}

/* A chunk ends at the head, or where the loop does. With no iterations it runs up to the head. */
static void run_chunk(struct lane *lane)
{
    struct lane_mailbox *mailbox = lane->mailbox;
    const struct relaxed_plan *plan = &lane->team->plan;
    struct run_limits limits = {mailbox->budget, UNLIMITED, (uint64_t)mailbox->iterations};
    pages_set_source(lane->pages, mailbox->source);
    engine_watch(lane->engine, plan->head);
    set_exit_probes(lane, mailbox->iterations > 0);
    const struct stop stop = engine_run(lane->engine, limits);
    set_exit_probes(lane, false);
    mailbox->stop.reason = stop.reason;
    mailbox->stop.instructions += stop.instructions;
    mailbox->stop.arrivals += stop.arrivals;
}

void lane_perform(struct lane *lane)
{
    struct lane_mailbox *mailbox = lane->mailbox;
    const struct team *team = lane->team;
    switch (mailbox->verb) {
    case BEGIN_STRETCH:
        if (mailbox->flag)
            pages_reset(lane->pages);
        pages_begin_stretch(lane->pages);
        break;
    case BEGIN_ROUND:
        mailbox->stop = (struct stop){.reason = STOP_ARRIVAL};
        pages_begin_round(lane->pages);
        pages_set_source(lane->pages, SOURCE_LIVE);
        break;
    case JUMP:
    case RUN:
        lane->state.registers = mailbox->registers;
        if (mailbox->verb == RUN)
            run_chunk(lane);
        else if (!relaxed_plan_jump(&team->plan, &lane->state, mailbox->iterations))
            mailbox->stop.reason = STOP_FAULT;
        mailbox->registers = lane->state.registers;
        mailbox->position = relaxed_plan_position(&team->plan, &lane->state);
        mailbox->report = pages_report(lane->pages);
        break;
    case MERGE:
        mailbox->succeeded = !(mailbox != team->mailboxes && team->model == MODEL_OUT_OF_ORDER &&
                               pages_were_stale(lane->pages, &team->plan)) &&
                             pages_merge(lane->pages, &team->plan);
        if (mailbox != team->mailboxes && mailbox->stop.arrivals > 0)
            pages_overwrite(lane->pages, &team->plan);
        break;
    case END_ROUND:
        pages_end_round(lane->pages, mailbox->flag);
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
    struct lane_mailbox *mailbox = lane->mailbox;
    for (bool resting = true;; doorbell_ring(&mailbox->answered, LANES)) {
        lane_await(&mailbox->asked, mailbox->answered.rings, lane->team->spins && !resting);
        lane_perform(lane);
        resting = mailbox->verb == REST;
    }
}
