#include "vm/speculate/relaxed_rounds.h"

#include "state/failure.h"
#include "vm/speculate/clock.h"
#include "vm/speculate/worker.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LEAST_SCOUTED_ITERATIONS = 64,
    LONGEST_INTERLUDE = 16384, /* instructions between two visits of a stretch */
    /* In the native engine's instructions, of which Unicorn's each take about ten. */
    FAULT_COST = 60000,
    COPY_COST = 3000,
    ROUND_COST = 30000,
    UNICORN_SLOWDOWN = 10,
};

#define LONGEST_SPIN MILLISECONDS(2)
#define HEALTH_INTERVAL MILLISECONDS(50)

enum verb {
    BEGIN_STRETCH,
    BEGIN_ROUND,
    JUMP,
    RUN,
    MERGE,
    END_ROUND,
    REST,
};

/* What a lane is to do next, and what came of that. */
struct desk {
    _Alignas(LINE_BYTES) _Atomic uint32_t asked;
    _Alignas(LINE_BYTES) _Atomic uint32_t answered;
    enum verb verb;
    bool flag; /* BEGIN_STRETCH: reset the pages. END_ROUND: take them over */
    enum page_source source;
    int64_t iterations;
    uint64_t budget;

    struct registers registers;
    struct stop stop; /* with the counts of the whole round */
    uint64_t position;
    struct page_report report;
    bool succeeded;
};

/* Shared by the main run and the lanes. */
struct crew {
    struct desk desks[LANES];
    _Atomic uint32_t started, finished; /* stretches */
    struct relaxed_plan plan;
    struct stretch stretch;
    struct stretch_result result;
    bool resets; /* what the lanes hold is of no more use */

    struct memory *memory;
    struct page_ledger *ledger;
    struct engine_config config;
    enum relaxed_model model;
    bool spins;
    pid_t pids[LANES];
    uint64_t epoch;
};

struct lane {
    struct crew *crew;
    struct desk *desk;
    struct state state;
    struct engine *engine;
    struct lane_pages *pages;
    int shunned_core;
};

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

static void perform(struct lane *lane)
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

static void wait_for_change(_Atomic uint32_t *word, uint32_t old, bool spins)
{
    while (!mailbox_wait(word, old, spins ? LONGEST_SPIN : 0, SECONDS(3600)))
        continue;
}

static _Noreturn void follow(struct lane *lane)
{
    struct desk *desk = lane->desk;
    for (bool resting = true;; mailbox_post(&desk->answered, desk->asked)) {
        wait_for_change(&desk->asked, desk->answered, lane->crew->spins && !resting);
        perform(lane);
        resting = desk->verb == REST;
    }
}

/* The rest runs in the leading lane. */

static void ask_second(struct lane *lead, enum verb verb)
{
    struct desk *desk = &lead->crew->desks[1];
    desk->verb = verb;
    mailbox_post(&desk->asked, desk->asked + 1);
}

static void await_second(struct lane *lead)
{
    struct desk *desk = &lead->crew->desks[1];
    wait_for_change(&desk->answered, desk->asked - 1, lead->crew->spins);
}

static void do_first(struct lane *lead, enum verb verb)
{
    lead->desk->verb = verb;
    perform(lead);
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

static void run_stretch(struct lane *lead)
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

static _Noreturn void lane_main(struct crew *crew, unsigned index, pid_t parent)
{
    static const int meant_for_main[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
    struct lane lane = {crew, &crew->desks[index], {.memory = crew->memory}, NULL, NULL, -1};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (size_t i = 0; i < G_N_ELEMENTS(meant_for_main); i++)
        sigaction(meant_for_main[i], &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    /* A reader of the guest's pipes would notice if they stayed open. */
    crew->memory->file = dup2(crew->memory->file, STDIN_FILENO);
    closefrom(STDOUT_FILENO);
    lane.engine = engine_create(&lane.state, crew->config, NULL);
    if (lane.engine)
        lane.pages = pages_create(crew->ledger, index, crew->memory, lane.engine,
                                  index > 0 && crew->model == MODEL_OUT_OF_ORDER);
    if (!lane.pages || getppid() != parent)
        _exit(EXIT_FAILURE);
    if (index > 0)
        follow(&lane);
    for (;; mailbox_post(&crew->finished, crew->started)) {
        wait_for_change(&crew->started, crew->finished, false);
        run_stretch(&lane);
    }
}

void crew_destroy(struct crew *crew)
{
    for (size_t i = 0; i < LANES; i++)
        if (crew->pids[i] > 0)
            kill(crew->pids[i], SIGKILL);
    for (size_t i = 0; i < LANES; i++)
        if (crew->pids[i] > 0)
            TEMP_FAILURE_RETRY(waitpid(crew->pids[i], NULL, 0));
    if (crew->ledger)
        ledger_destroy(crew->ledger);
    munmap(crew, sizeof *crew);
}

struct crew *crew_create(struct memory *memory, struct engine_config config,
                         enum relaxed_model model, bool spins, GError **error)
{
    const pid_t parent = getpid();
    struct crew *crew = host_reserve(0, sizeof *crew, PROT_READ | PROT_WRITE, MAP_SHARED);
    config.skip_warm_up = true;
    if (crew)
        *crew = (struct crew){.memory = memory,
                              .ledger = ledger_create(),
                              .config = config,
                              .model = model,
                              .spins = spins};
    bool started = crew && crew->ledger;
    for (unsigned i = 0; i < LANES && started; i++) {
        const pid_t pid = fork();
        if (pid == 0)
            lane_main(crew, i, parent);
        crew->pids[i] = pid;
        started = pid > 0;
    }
    if (started)
        return crew;
    fail(error, STATUS_FAILED, "--relax cannot start its processes: %s; run without it",
         g_strerror(errno));
    if (crew)
        crew_destroy(crew);
    return NULL;
}

static bool has_lost_lane(struct crew *crew)
{
    for (size_t i = 0; i < LANES; i++) {
        if (waitpid(crew->pids[i], NULL, WNOHANG) != 0) {
            crew->pids[i] = 0;
            return true;
        }
    }
    return false;
}

bool crew_run(struct crew *crew, const struct relaxed_plan *plan, const struct stretch *stretch,
              struct stretch_result *result, GError **error)
{
    const enum stretch_end last = crew->result.end;
    /* Owned pages fit one way of splitting one loop, and the guest's mappings as they were. */
    crew->resets = crew->plan.head != plan->head || crew->epoch != memory_epoch(crew->memory) ||
                   (last != STRETCH_COMMITTED && last != STRETCH_LACKED_SNAPSHOT) ||
                   (crew->stretch.visits > 0 && (crew->stretch.iterations != stretch->iterations ||
                                                 crew->stretch.parts != stretch->parts));
    crew->epoch = memory_epoch(crew->memory);
    crew->plan = *plan;
    crew->stretch = *stretch;
    mailbox_post(&crew->started, crew->started + 1);
    while (!mailbox_wait(&crew->finished, crew->started - 1, 0, HEALTH_INTERVAL))
        if (has_lost_lane(crew))
            return fail(error, STATUS_FAILED,
                        "a process of --relax was killed, or ran out of memory; the run cannot go "
                        "on as it would have, so run it again");
    *result = crew->result;
    return true;
}
