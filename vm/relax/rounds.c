#include "vm/relax/rounds.h"

#include <sched.h>

enum {
    LEAST_SCOUTED_ITERATIONS = 64,
    LONGEST_INTERLUDE = 16384, /* instructions between two visits of a stretch */
    /* In the native engine's instructions, of which Unicorn's each take about ten. */
    FAULT_COST = 60000,
    COPY_COST = 3000,
    ROUND_COST = 30000,
    UNICORN_SLOWDOWN = 10,
};

static void ask_second(struct lane *lead, enum verb verb)
{
    struct lane_mailbox *mailbox = &lead->team->mailboxes[1];
    mailbox->verb = verb;
    doorbell_ring(&mailbox->asked, LANES);
}

static void await_second(struct lane *lead)
{
    struct lane_mailbox *mailbox = &lead->team->mailboxes[1];
    lane_await(&mailbox->answered, mailbox->asked.rings - 1, lead->team->spins);
}

static void do_first(struct lane *lead, enum verb verb)
{
    lead->mailbox->verb = verb;
    lane_perform(lead);
}

static void do_second(struct lane *lead, enum verb verb)
{
    ask_second(lead, verb);
    await_second(lead);
}

static void do_both(struct lane *lead, enum verb verb)
{
    ask_second(lead, verb);
    do_first(lead, verb);
    await_second(lead);
}

static void assign(struct lane_mailbox *mailbox, uint64_t iterations, uint64_t budget,
                   enum page_source source)
{
    mailbox->iterations = (int64_t)iterations;
    mailbox->budget = budget;
    mailbox->source = source;
}

static bool goes_on(const struct lane_mailbox *mailbox)
{
    return mailbox->stop.reason == STOP_ARRIVAL && !mailbox->report.refused;
}

static uint64_t overhead_of(const struct lane_mailbox *mailbox)
{
    return mailbox->report.faults * FAULT_COST + mailbox->report.copies * COPY_COST;
}

/* Why a chunk that should have reached the head did not. */
static enum stretch_end failure_of(const struct lane_mailbox *mailbox)
{
    if (mailbox->report.refused || mailbox->stop.reason == STOP_SYSTEM)
        return STRETCH_REFUSED;
    return mailbox->stop.reason == STOP_PROBE ? STRETCH_OVERSHOT : STRETCH_CRASHED;
}

/* The first lane runs by itself, from `skipped` iterations ahead. */
static void run_alone(struct lane *lead, int64_t skipped, uint64_t iterations, uint64_t budget)
{
    struct lane_mailbox *mailbox = lead->mailbox;
    struct stretch_result *result = &lead->team->result;
    do_first(lead, BEGIN_ROUND);
    mailbox->registers = result->registers;
    mailbox->iterations = skipped;
    if (skipped > 0)
        do_first(lead, JUMP);
    assign(mailbox, iterations, budget, SOURCE_LIVE);
    do_first(lead, RUN);
    mailbox->iterations = -skipped - (int64_t)iterations;
    if (skipped > 0)
        do_first(lead, JUMP);
    do_first(lead, MERGE);
    result->instructions += mailbox->stop.instructions;
    result->overhead += overhead_of(mailbox);
}

/* The iterations between the chunks run before both, which then share no page at their seam. */
static enum stretch_end run_seam(struct lane *lead, uint64_t first, uint64_t seam)
{
    struct team *team = lead->team;

    run_alone(lead, (int64_t)first, seam, team->stretch.budget);
    if (!goes_on(lead->mailbox))
        return failure_of(lead->mailbox);
    /* Had it changed a register that the first chunk needs, that would now be out of place. */
    struct registers merged = lead->mailbox->registers;
    if (!relaxed_merge_registers(&team->plan, &team->result.registers, &team->result.registers,
                                 &merged))
        return STRETCH_CONFLICT;
    team->result.registers = lead->mailbox->registers;
    return STRETCH_COMMITTED;
}

static bool scouts(const struct stretch *stretch)
{
    return stretch->visits > 0 && stretch->parts == 1 &&
           stretch->iterations >= LEAST_SCOUTED_ITERATIONS;
}

/* Each chunk's first iteration runs while the other waits. That brings in the pages which all
 * iterations read, such as a pivot row, before their owner can change them. Returns where the
 * second chunk began. */
static uint64_t run_chunks(struct lane *lead, uint64_t first, uint64_t seam, uint64_t second)
{
    struct team *team = lead->team;
    const struct stretch *stretch = &team->stretch;
    struct lane_mailbox *mailboxes = team->mailboxes;
    const enum page_source source = team->result.rounds == 0 ? SOURCE_SAVED : SOURCE_NONE;

    mailboxes[0].registers = mailboxes[1].registers = team->result.registers;
    do_both(lead, BEGIN_ROUND);
    mailboxes[1].iterations = (int64_t)(first + seam);
    do_second(lead, JUMP);
    const uint64_t start = mailboxes[1].position;
    if (scouts(stretch)) {
        assign(&mailboxes[0], 1, stretch->budget, SOURCE_LIVE);
        assign(&mailboxes[1], 1, stretch->budget, SOURCE_LIVE);
        do_first(lead, RUN);
        if (goes_on(&mailboxes[1]))
            do_second(lead, RUN);
    }
    assign(&mailboxes[0], first - mailboxes[0].stop.arrivals, stretch->budget, source);
    assign(&mailboxes[1], second - mailboxes[1].stop.arrivals, stretch->budget, source);
    if (goes_on(&mailboxes[0]) && goes_on(&mailboxes[1]))
        do_both(lead, RUN);
    mailboxes[0].iterations = (int64_t)seam;
    pages_set_source(lead->pages, SOURCE_LIVE);
    do_first(lead, JUMP);
    team->result.overhead +=
        ROUND_COST + MAX(overhead_of(&mailboxes[0]), overhead_of(&mailboxes[1]));
    return start;
}

static enum stretch_end commit_chunks(struct lane *lead, uint64_t first, uint64_t second_start)
{
    struct team *team = lead->team;
    struct lane_mailbox *mailboxes = team->mailboxes;
    const bool left_loop =
        mailboxes[1].stop.reason == STOP_PROBE && mailboxes[1].registers.gpr[RSP] >= team->plan.rsp;
    if (mailboxes[0].report.lacked_snapshot || mailboxes[1].report.lacked_snapshot)
        return STRETCH_LACKED_SNAPSHOT;
    if (!goes_on(&mailboxes[0]))
        return failure_of(&mailboxes[0]);
    if (mailboxes[1].report.refused || (!goes_on(&mailboxes[1]) && !left_loop))
        return failure_of(&mailboxes[1]);
    if (mailboxes[0].stop.arrivals != first)
        return STRETCH_OVERSHOT;
    if (mailboxes[0].position != second_start ||
        !relaxed_merge_registers(&team->plan, &team->result.registers, &mailboxes[1].registers,
                                 &mailboxes[0].registers))
        return STRETCH_CONFLICT;
    do_first(lead, MERGE);
    do_second(lead, MERGE);
    team->result.left_loop = left_loop;
    return mailboxes[0].succeeded && mailboxes[1].succeeded ? STRETCH_COMMITTED : STRETCH_CONFLICT;
}

static enum stretch_end run_round(struct lane *lead, uint64_t iterations, bool ends_visit)
{
    struct team *team = lead->team;
    struct stretch_result *result = &team->result;
    struct lane_mailbox *mailboxes = team->mailboxes;

    const uint64_t seam =
        team->model == MODEL_OUT_OF_ORDER ? MIN(team->plan.page_spacing, iterations / 4) : 0;
    const uint64_t first = (iterations - seam) / 2;
    /* The visit may be a little longer than the last. */
    const uint64_t second = iterations - seam - (ends_visit ? 0 : first);

    enum stretch_end end = seam > 0 ? run_seam(lead, first, seam) : STRETCH_COMMITTED;
    if (end == STRETCH_COMMITTED)
        end = commit_chunks(lead, first, run_chunks(lead, first, seam, second));
    if (end != STRETCH_COMMITTED)
        return end;
    result->registers = mailboxes[0].registers;
    result->iterations += first + seam + mailboxes[1].stop.arrivals;
    result->instructions += mailboxes[0].stop.instructions + mailboxes[1].stop.instructions;
    result->overlapped += MIN(mailboxes[0].stop.instructions, mailboxes[1].stop.instructions);
    mailboxes[0].flag = mailboxes[1].flag =
        ends_visit && team->stretch.parts == 1 && result->iterations == iterations;
    do_first(lead, END_ROUND);
    do_second(lead, END_ROUND);
    return end;
}

static enum stretch_end run_parts(struct lane *lead)
{
    const struct stretch *stretch = &lead->team->stretch;
    struct stretch_result *result = &lead->team->result;
    enum stretch_end end = STRETCH_COMMITTED;
    result->iterations = 0;
    result->left_loop = false;
    for (unsigned left = stretch->parts; left > 0 && end == STRETCH_COMMITTED && !result->left_loop;
         left--)
        end = run_round(lead, (stretch->iterations - result->iterations) / left,
                        left == 1 && stretch->visits > 0);
    return end;
}

/* Runs on to the next visit, if that is near. True if it got there. */
static bool reach_next_visit(struct lane *lead)
{
    struct team *team = lead->team;
    struct stretch_result *result = &team->result;
    const struct lane_mailbox *mailbox = lead->mailbox;
    if (result->rounds >= team->stretch.visits ||
        team->stretch.iterations < LEAST_SCOUTED_ITERATIONS || !result->left_loop ||
        result->iterations != team->stretch.iterations)
        return false;
    run_alone(lead, 0, 0, LONGEST_INTERLUDE);
    result->registers = mailbox->registers;
    if (mailbox->report.refused || mailbox->stop.reason == STOP_FAULT)
        result->end = STRETCH_REFUSED;
    return goes_on(mailbox) && mailbox->registers.gpr[RSP] == team->plan.rsp;
}

/* Linux likes to wake a process on the core that asked for it. */
static void keep_apart(struct lane *lead)
{
    const int core = sched_getcpu();
    cpu_set_t others;
    if (!lead->team->spins || core < 0 || core == lead->shunned_core ||
        sched_getaffinity(0, sizeof others, &others) != 0)
        return;
    CPU_CLR((size_t)core, &others);
    sched_setaffinity(lead->team->pids[1], sizeof others, &others);
    lead->shunned_core = core;
}

void relaxed_rounds_run(struct lane *lead)
{
    struct team *team = lead->team;
    struct stretch_result *result = &team->result;
    *result = (struct stretch_result){.registers = team->stretch.registers};
    team->mailboxes[0].flag = team->mailboxes[1].flag = team->resets;
    keep_apart(lead);
    do_both(lead, BEGIN_STRETCH);
    do {
        keep_apart(lead);
        result->end = run_parts(lead);
        result->rounds += result->end == STRETCH_COMMITTED;
    } while (result->end == STRETCH_COMMITTED && reach_next_visit(lead));
    if (result->end == STRETCH_COMMITTED && result->instructions > team->stretch.horizon)
        result->end = STRETCH_OVERSHOT;
    if (result->end != STRETCH_COMMITTED)
        pages_undo(lead->pages);
    if (team->config.kind == ENGINE_UNICORN)
        result->overhead /= UNICORN_SLOWDOWN;
    do_second(lead, REST);
}
