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
    struct desk *desk = &lead->crew->desks[1];
    desk->verb = verb;
    doorbell_ring(&desk->asked, LANES);
}

static void await_second(struct lane *lead)
{
    struct desk *desk = &lead->crew->desks[1];
    lane_await(&desk->answered, desk->asked.rings - 1, lead->crew->spins);
}

static void do_first(struct lane *lead, enum verb verb)
{
    lead->desk->verb = verb;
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

static void assign(struct desk *desk, uint64_t iterations, uint64_t budget, enum page_source source)
{
    desk->iterations = (int64_t)iterations;
    desk->budget = budget;
    desk->source = source;
}

static bool goes_on(const struct desk *desk)
{
    return desk->stop.reason == STOP_ARRIVAL && !desk->report.refused;
}

static uint64_t overhead_of(const struct desk *desk)
{
    return desk->report.faults * FAULT_COST + desk->report.copies * COPY_COST;
}

/* Why a chunk that should have reached the head did not. */
static enum stretch_end failure_of(const struct desk *desk)
{
    if (desk->report.refused || desk->stop.reason == STOP_SYSTEM)
        return STRETCH_REFUSED;
    return desk->stop.reason == STOP_PROBE ? STRETCH_OVERSHOT : STRETCH_CRASHED;
}

/* The first lane runs by itself, from `skipped` iterations ahead. */
static void run_alone(struct lane *lead, int64_t skipped, uint64_t iterations, uint64_t budget)
{
    struct desk *desk = lead->desk;
    struct stretch_result *result = &lead->crew->result;
    do_first(lead, BEGIN_ROUND);
    desk->registers = result->registers;
    desk->iterations = skipped;
    if (skipped > 0)
        do_first(lead, JUMP);
    assign(desk, iterations, budget, SOURCE_LIVE);
    do_first(lead, RUN);
    desk->iterations = -skipped - (int64_t)iterations;
    if (skipped > 0)
        do_first(lead, JUMP);
    do_first(lead, MERGE);
    result->instructions += desk->stop.instructions;
    result->overhead += overhead_of(desk);
}

/* The iterations between the chunks run before both, which then share no page at their seam. */
static enum stretch_end run_seam(struct lane *lead, uint64_t first, uint64_t seam)
{
    struct crew *crew = lead->crew;

    run_alone(lead, (int64_t)first, seam, crew->stretch.budget);
    if (!goes_on(lead->desk))
        return failure_of(lead->desk);
    /* Had it changed a register that the first chunk needs, that would now be out of place. */
    struct registers merged = lead->desk->registers;
    if (!relaxed_merge_registers(&crew->plan, &crew->result.registers, &crew->result.registers,
                                 &merged))
        return STRETCH_CONFLICT;
    crew->result.registers = lead->desk->registers;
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
    struct crew *crew = lead->crew;
    const struct stretch *stretch = &crew->stretch;
    struct desk *desks = crew->desks;
    const enum page_source source = crew->result.rounds == 0 ? SOURCE_SAVED : SOURCE_NONE;

    desks[0].registers = desks[1].registers = crew->result.registers;
    do_both(lead, BEGIN_ROUND);
    desks[1].iterations = (int64_t)(first + seam);
    do_second(lead, JUMP);
    const uint64_t start = desks[1].position;
    if (scouts(stretch)) {
        assign(&desks[0], 1, stretch->budget, SOURCE_LIVE);
        assign(&desks[1], 1, stretch->budget, SOURCE_LIVE);
        do_first(lead, RUN);
        if (goes_on(&desks[1]))
            do_second(lead, RUN);
    }
    assign(&desks[0], first - desks[0].stop.arrivals, stretch->budget, source);
    assign(&desks[1], second - desks[1].stop.arrivals, stretch->budget, source);
    if (goes_on(&desks[0]) && goes_on(&desks[1]))
        do_both(lead, RUN);
    desks[0].iterations = (int64_t)seam;
    pages_set_source(lead->pages, SOURCE_LIVE);
    do_first(lead, JUMP);
    crew->result.overhead += ROUND_COST + MAX(overhead_of(&desks[0]), overhead_of(&desks[1]));
    return start;
}

static enum stretch_end commit_chunks(struct lane *lead, uint64_t first, uint64_t second_start)
{
    struct crew *crew = lead->crew;
    struct desk *desks = crew->desks;
    const bool left_loop =
        desks[1].stop.reason == STOP_PROBE && desks[1].registers.gpr[RSP] >= crew->plan.rsp;
    if (desks[0].report.lacked_snapshot || desks[1].report.lacked_snapshot)
        return STRETCH_LACKED_SNAPSHOT;
    if (!goes_on(&desks[0]))
        return failure_of(&desks[0]);
    if (desks[1].report.refused || (!goes_on(&desks[1]) && !left_loop))
        return failure_of(&desks[1]);
    if (desks[0].stop.arrivals != first)
        return STRETCH_OVERSHOT;
    if (desks[0].position != second_start ||
        !relaxed_merge_registers(&crew->plan, &crew->result.registers, &desks[1].registers,
                                 &desks[0].registers))
        return STRETCH_CONFLICT;
    do_first(lead, MERGE);
    do_second(lead, MERGE);
    crew->result.left_loop = left_loop;
    return desks[0].succeeded && desks[1].succeeded ? STRETCH_COMMITTED : STRETCH_CONFLICT;
}

static enum stretch_end run_round(struct lane *lead, uint64_t iterations, bool ends_visit)
{
    struct crew *crew = lead->crew;
    struct stretch_result *result = &crew->result;
    struct desk *desks = crew->desks;

    const uint64_t seam =
        crew->model == MODEL_OUT_OF_ORDER ? MIN(crew->plan.page_spacing, iterations / 4) : 0;
    const uint64_t first = (iterations - seam) / 2;
    /* The visit may be a little longer than the last. */
    const uint64_t second = iterations - seam - (ends_visit ? 0 : first);

    enum stretch_end end = seam > 0 ? run_seam(lead, first, seam) : STRETCH_COMMITTED;
    if (end == STRETCH_COMMITTED)
        end = commit_chunks(lead, first, run_chunks(lead, first, seam, second));
    if (end != STRETCH_COMMITTED)
        return end;
    result->registers = desks[0].registers;
    result->iterations += first + seam + desks[1].stop.arrivals;
    result->instructions += desks[0].stop.instructions + desks[1].stop.instructions;
    result->overlapped += MIN(desks[0].stop.instructions, desks[1].stop.instructions);
    desks[0].flag = desks[1].flag =
        ends_visit && crew->stretch.parts == 1 && result->iterations == iterations;
    do_first(lead, END_ROUND);
    do_second(lead, END_ROUND);
    return end;
}

static enum stretch_end run_parts(struct lane *lead)
{
    const struct stretch *stretch = &lead->crew->stretch;
    struct stretch_result *result = &lead->crew->result;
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
    struct crew *crew = lead->crew;
    struct stretch_result *result = &crew->result;
    const struct desk *desk = lead->desk;
    if (result->rounds >= crew->stretch.visits ||
        crew->stretch.iterations < LEAST_SCOUTED_ITERATIONS || !result->left_loop ||
        result->iterations != crew->stretch.iterations)
        return false;
    run_alone(lead, 0, 0, LONGEST_INTERLUDE);
    result->registers = desk->registers;
    if (desk->report.refused || desk->stop.reason == STOP_FAULT)
        result->end = STRETCH_REFUSED;
    return goes_on(desk) && desk->registers.gpr[RSP] == crew->plan.rsp;
}

/* Linux likes to wake a process on the core that asked for it. */
static void keep_apart(struct lane *lead)
{
    const int core = sched_getcpu();
    cpu_set_t others;
    if (!lead->crew->spins || core < 0 || core == lead->shunned_core ||
        sched_getaffinity(0, sizeof others, &others) != 0)
        return;
    CPU_CLR((size_t)core, &others);
    sched_setaffinity(lead->crew->pids[1], sizeof others, &others);
    lead->shunned_core = core;
}

void relaxed_rounds_run(struct lane *lead)
{
    struct crew *crew = lead->crew;
    struct stretch_result *result = &crew->result;
    *result = (struct stretch_result){.registers = crew->stretch.registers};
    crew->desks[0].flag = crew->desks[1].flag = crew->resets;
    keep_apart(lead);
    do_both(lead, BEGIN_STRETCH);
    do {
        keep_apart(lead);
        result->end = run_parts(lead);
        result->rounds += result->end == STRETCH_COMMITTED;
    } while (result->end == STRETCH_COMMITTED && reach_next_visit(lead));
    if (result->end == STRETCH_COMMITTED && result->instructions > crew->stretch.horizon)
        result->end = STRETCH_OVERSHOT;
    if (result->end != STRETCH_COMMITTED)
        pages_undo(lead->pages);
    if (crew->config.kind == ENGINE_UNICORN)
        result->overhead /= UNICORN_SLOWDOWN;
    do_second(lead, REST);
}
