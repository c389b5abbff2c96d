#include "vm/relax/relaxation.h"

#include "state/failure.h"
#include "vm/analysis/sampler.h"
#include "vm/relax/pace.h"
#include "vm/speculate/cores.h"

#include <inttypes.h>

/* Sizes are in instructions. */
enum {
    FIRST_LOOK = 1 << 20,
    SHORTEST_LOOK_INTERVAL = 1 << 17,
    LONGEST_LOOK_INTERVAL = 1 << 26,
    FIRST_GRANT = 400000,
    STEP_COST = 4000,
    LONG_VISIT = 1 << 18,                /* a loop that is not named must run this long at a time */
    LONGEST_STUDIED_ITERATION = 1 << 24, /* and come round this soon */

    LEAST_STUDIED_ITERATIONS = 3,
    SECOND_STUDY_ITERATIONS = 128,
    MOST_STRIKES = 3,
    MOST_SHORT_VISITS = 16,
    MOST_VISITS_IN_A_STRETCH = 256,
};

const char *const relaxed_model_names[] = {"stale-reads", "out-of-order", NULL};

struct relaxer {
    enum relaxed_model model;
    json_t *reports;

    /* About the program in the first space, once it runs. */
    struct runner *runner;
    struct state *state;
    struct cycles *cycles;
    struct unwinder *unwinder;
    struct sampler *sampler;
    struct team *team;
    GPtrArray *loops;
    struct relaxed_loop *current; /* being studied, or run in rounds; or NULL */
    struct progress_in_loop visit;
    const struct task *task;
    uint64_t now;
    uint64_t until_look, look_interval; /* counted only outside the loops that it follows */
    uint64_t checked_epoch;
};

struct relaxer *relaxer_create(enum relaxed_model model)
{
    return g_memdup2(&(struct relaxer){.model = model, .reports = json_array()},
                     sizeof(struct relaxer));
}

static void free_loop(gpointer loop)
{
    g_free(((struct relaxed_loop *)loop)->plan);
    g_free(loop);
}

static void begin_program(struct relaxer *relaxer, struct runner *runner)
{
    struct state *state = &runner->space->state;
    struct cycles *cycles = cycles_create(state);
    *relaxer = (struct relaxer){.model = relaxer->model,
                                .reports = relaxer->reports,
                                .runner = runner,
                                .state = state,
                                .cycles = cycles,
                                .unwinder = unwinder_create(state, cycles),
                                .sampler = sampler_create(state, runner->engine, cycles),
                                .loops = g_ptr_array_new_with_free_func(free_loop),
                                .task = runner->space->loaded,
                                .until_look = runner->options.at ? UNLIMITED : FIRST_LOOK,
                                .look_interval = SHORTEST_LOOK_INTERVAL};
    sampler_grant(relaxer->sampler, FIRST_GRANT);
    if (runner->options.at)
        engine_probe(runner->engine, runner->options.at);
}

static void forget_program(struct relaxer *relaxer)
{
    if (relaxer->team)
        team_destroy(relaxer->team);
    sampler_destroy(relaxer->sampler);
    unwinder_destroy(relaxer->unwinder);
    cycles_destroy(relaxer->cycles);
    g_ptr_array_unref(relaxer->loops);
    relaxer->runner = NULL;
}

void relaxer_destroy(struct relaxer *relaxer)
{
    if (relaxer->runner)
        forget_program(relaxer);
    json_decref(relaxer->reports);
    g_free(relaxer);
}

static struct relaxed_loop *loop_for(struct relaxer *relaxer, const struct cycle *cycle)
{
    for (guint i = 0; i < relaxer->loops->len; i++)
        if (((struct relaxed_loop *)relaxer->loops->pdata[i])->cycle == cycle)
            return relaxer->loops->pdata[i];
    struct relaxed_loop *loop = g_new(struct relaxed_loop, 1);
    *loop =
        (struct relaxed_loop){.cycle = cycle, .visits = 1, .most_visits = MOST_VISITS_IN_A_STRETCH};
    g_ptr_array_add(relaxer->loops, loop);
    return loop;
}

static bool is_named(const struct relaxer *relaxer)
{
    return relaxer->runner->options.at != 0;
}

static uint64_t shortest_visit(const struct relaxer *relaxer)
{
    if (is_named(relaxer))
        return 0;
    return relaxer->runner->options.engine.kind == ENGINE_NATIVE ? LONG_VISIT : SHORTEST_ROUND;
}

/* Outside any loop the run waits at their heads, and inside one at its exits. */
static void set_current(struct relaxer *relaxer, struct relaxed_loop *current)
{
    struct engine *engine = relaxer->runner->engine;
    for (guint i = 0; i < relaxer->loops->len; i++) {
        const struct relaxed_loop *loop = relaxer->loops->pdata[i];
        const bool awaited =
            !current && !loop->is_retired && (loop->plan || loop->strikes > 0 || is_named(relaxer));
        (awaited ? engine_probe : engine_remove_probe)(engine, loop->cycle->head);
    }
    const struct relaxed_plan *old = relaxer->current ? relaxer->current->plan : NULL;
    for (unsigned i = 0; old && i < old->exit_count; i++)
        engine_remove_probe(engine, old->exits[i]);
    relaxer->current = current;
}

static void begin_study(struct relaxer *relaxer, struct relaxed_loop *loop, bool from_start)
{
    struct frames frames;
    if (!sampler_can_join(relaxer->sampler, loop->cycle))
        return;
    unwind(relaxer->unwinder, &frames);
    set_current(relaxer, loop);
    relaxer->visit = (struct progress_in_loop){.from_start = from_start};
    sampler_join(relaxer->sampler, &frames, loop->cycle);
    if (!sampler_visit(relaxer->sampler))
        set_current(relaxer, NULL);
}

static bool holds_plan(const struct relaxer *relaxer, const struct cycle *cycle)
{
    for (guint i = 0; i < relaxer->loops->len; i++) {
        const struct relaxed_loop *loop = relaxer->loops->pdata[i];
        if (loop->plan && !loop->is_retired && cycle_holds(cycle, loop->cycle))
            return true;
    }
    return false;
}

/* The innermost running loop whose visits are not known to be short, unless it has been studied. */
static void look(struct relaxer *relaxer)
{
    struct frames frames;
    struct relaxed_loop *found = NULL;
    unwind(relaxer->unwinder, &frames);
    for (unsigned i = 0; i < frames.count && !found; i++) {
        for (const struct cycle *cycle = frames.at[i].spot->cycle; cycle && !found;
             cycle = cycle->parent) {
            struct relaxed_loop *loop = loop_for(relaxer, cycle);
            found = loop->strikes >= MOST_STRIKES || loop->short_visits >= MOST_SHORT_VISITS ? NULL
                                                                                             : loop;
        }
    }
    if (found && !found->is_retired && !holds_plan(relaxer, found->cycle))
        begin_study(relaxer, found, false);
    relaxer->look_interval = relaxer->current
                                 ? SHORTEST_LOOK_INTERVAL
                                 : MIN(2 * relaxer->look_interval, LONGEST_LOOK_INTERVAL);
    relaxer->until_look = relaxer->look_interval;
}

static void end_visit(struct relaxer *relaxer)
{
    struct relaxed_loop *loop = relaxer->current;
    if (relaxer->visit.from_start) {
        loop->visit_iterations = relaxer->visit.iterations;
        const bool is_short = relaxer->visit.instructions < SHORTEST_ROUND ||
                              relaxer->visit.iterations < LEAST_ROUND_ITERATIONS;
        loop->short_visits = is_short ? loop->short_visits + 1 : 0;
    }
    loop->is_retired |= loop->short_visits >= MOST_SHORT_VISITS;
    set_current(relaxer, NULL);
}

/* The sampler is content only at the head, where rsp is as the plan needs it. */
static struct stop study(struct relaxer *relaxer, uint64_t horizon)
{
    struct relaxed_loop *loop = relaxer->current;
    const struct visit *visit = sampler_visit(relaxer->sampler);
    /* A second study waits for a later slice, unless the loop has proved too short for one. */
    const bool is_second = loop->rounds[STRETCH_CONFLICT] > 0 && loop->strikes == 0;
    const bool is_ripe = (!is_second || visit->iterations > SECOND_STUDY_ITERATIONS) &&
                         sampler_is_content(relaxer->sampler) &&
                         visit->observed >= LEAST_STUDIED_ITERATIONS &&
                         visit->instructions >= shortest_visit(relaxer);
    const struct stop stop =
        is_ripe ? engine_run(relaxer->runner->engine, (struct run_limits){UNLIMITED, horizon, 0})
                : sampler_run(relaxer->sampler, SHORTEST_ROUND, horizon);
    const bool has_left =
        is_ripe && stop.reason == STOP_PROBE && cycle_exits_at(loop->cycle, stop.address);
    relaxer->visit.iterations = (uint64_t)visit->iterations;
    relaxer->visit.instructions += stop.instructions;
    if (has_left || !sampler_visit(relaxer->sampler)) {
        sampler_quit(relaxer->sampler);
        loop->is_retired =
            ++loop->strikes == (is_named(relaxer) ? MOST_SHORT_VISITS : MOST_STRIKES);
        end_visit(relaxer);
    } else if (!is_named(relaxer) &&
               relaxer->visit.instructions > LONGEST_STUDIED_ITERATION * (visit->observed + 1) &&
               !is_ripe && visit->observed < LEAST_STUDIED_ITERATIONS) {
        sampler_quit(relaxer->sampler);
        loop->is_retired = true;
        set_current(relaxer, NULL);
    } else if (is_ripe && stop.reason == STOP_ARRIVAL) {
        struct relaxed_plan plan;
        sampler_quit(relaxer->sampler);
        loop->is_retired =
            !relaxed_plan_make(&plan, visit->region, relaxer->cycles,
                               relaxer->state->registers.gpr[RSP], relaxer->runner->space->stack) ||
            (!plan.is_promising && !is_named(relaxer));
        loop->strikes = 0;
        loop->plan = loop->is_retired ? NULL : g_memdup2(&plan, sizeof plan);
        loop->iteration_cost = relaxer->visit.instructions / relaxer->visit.iterations + 1;
        set_current(relaxer, loop->plan ? loop : NULL);
    }
    return stop;
}

static bool arrive(struct relaxer *relaxer, GError **error)
{
    const guest_addr rip = relaxer->state->registers.rip;
    const struct cycle *cycle = cycles_spot(relaxer->cycles, rip)->cycle;
    if (!cycle)
        return rip != relaxer->runner->options.at ||
               fail(error, STATUS_FAILED,
                    "--at: 0x%" PRIx64 " is not in a loop; `ascvm analyze` lists their addresses",
                    rip);
    struct relaxed_loop *loop = loop_for(relaxer, cycle);
    if (!loop->plan && !loop->is_retired) {
        begin_study(relaxer, loop, rip == cycle->head);
    } else if (loop->plan && rip == cycle->head) {
        relaxer->visit = (struct progress_in_loop){.from_start = true};
        set_current(relaxer, loop);
    }
    if (!relaxer->current)
        set_current(relaxer, NULL);
    return true;
}

static struct stop seek(struct relaxer *relaxer, uint64_t horizon, GError **error)
{
    const struct stop stop = engine_run(
        relaxer->runner->engine, (struct run_limits){relaxer->until_look, horizon, UNLIMITED});
    relaxer->until_look -= MIN(relaxer->until_look, stop.instructions);
    if (stop.reason == STOP_PROBE)
        arrive(relaxer, error);
    else if (stop.reason == STOP_BUDGET && relaxer->until_look == 0)
        look(relaxer);
    return stop;
}

/* Lanes would not see such code change. */
static bool has_writable_code(const struct memory *memory)
{
    const unsigned both = PAGE_WRITE | PAGE_EXECUTE;
    for (struct range run = {0, 0}; memory_next_mapping(memory, &run);)
        if ((memory_page_flags(memory, run.start) & both) == both)
            return true;
    return false;
}

/* False if the main run should go through the stretch's iterations by itself. */
static bool plan_stretch(struct relaxer *relaxer, uint64_t horizon, struct stretch *stretch)
{
    *stretch = (struct stretch){.registers = relaxer->state->registers, .horizon = horizon};
    if (!relaxed_pace_size(relaxer->current, &relaxer->visit, relaxer->model, stretch))
        return false;
    const uint64_t epoch = memory_epoch(relaxer->state->memory);
    if (epoch != relaxer->checked_epoch && has_writable_code(relaxer->state->memory))
        return false;
    relaxer->checked_epoch = epoch;
    return true;
}

/* The first study may have seen iterations that were not typical, and missed a reduction. */
static void study_again(struct relaxer *relaxer)
{
    struct relaxed_loop *loop = relaxer->current;
    if (!sampler_can_join(relaxer->sampler, loop->cycle))
        return;
    set_current(relaxer, NULL);
    g_free(g_steal_pointer(&loop->plan));
    begin_study(relaxer, loop, relaxer->visit.from_start && relaxer->visit.iterations == 0);
}

static struct stop run_rounds(struct relaxer *relaxer, uint64_t horizon, GError **error)
{
    const struct speculation_options *options = &relaxer->runner->options;
    struct relaxed_loop *loop = relaxer->current;
    struct stop stop = {.reason = STOP_BUDGET};
    struct stretch stretch;
    struct stretch_result result;
    if (!plan_stretch(relaxer, horizon, &stretch)) {
        relaxer->visit.alone_until = relaxer->visit.iterations + stretch.iterations;
        return stop;
    }
    if (!relaxer->team)
        relaxer->team = team_create(relaxer->state->memory, options->engine, relaxer->model,
                                    options->workers > 0 && usable_cores() > 1, error);
    if (!relaxer->team || !team_run(relaxer->team, loop->plan, &stretch, &result, error))
        return stop;
    if (result.end == STRETCH_COMMITTED) {
        relaxer->state->registers = result.registers;
        stop.instructions = result.instructions;
        relaxed_pace_commit(loop, &relaxer->visit, &result);
        if (result.left_loop)
            end_visit(relaxer);
    } else if (relaxed_pace_fail(loop, &relaxer->visit, &stretch, &result) &&
               result.end == STRETCH_CONFLICT && loop->rounds[STRETCH_CONFLICT] == 1) {
        study_again(relaxer);
    }
    return stop;
}

static struct stop run_visit(struct relaxer *relaxer, uint64_t horizon, GError **error)
{
    struct engine *engine = relaxer->runner->engine;
    const struct relaxed_plan *plan = relaxer->current->plan;
    struct progress_in_loop *visit = &relaxer->visit;
    const uint64_t alone = visit->alone_until - MIN(visit->alone_until, visit->iterations);
    if (alone == 0 && relaxer->state->registers.rip == plan->head)
        return run_rounds(relaxer, horizon, error);

    engine_watch(engine, plan->head);
    for (unsigned i = 0; i < plan->exit_count; i++)
        engine_probe(engine, plan->exits[i]);
    const struct stop stop = engine_run(engine, (struct run_limits){UNLIMITED, horizon, alone});
    visit->iterations += stop.arrivals;
    visit->instructions += stop.instructions;
    if (stop.arrivals > 0 && stop.arrivals == alone)
        relaxer->current->iteration_cost = visit->instructions / visit->iterations + 1;
    if (stop.reason == STOP_PROBE)
        end_visit(relaxer);
    return stop;
}

static struct stop advance(void *context, struct vm *vm, struct runner *runner, uint64_t horizon,
                           GError **error)
{
    struct relaxer *relaxer = context;
    if (runner->space != vm->kernel->first_space || vm->pc)
        return vm_advance(vm, runner, horizon, true);
    if (!relaxer->runner)
        begin_program(relaxer, runner);
    if (relaxer->task != runner->space->loaded) {
        sampler_quit(relaxer->sampler);
        set_current(relaxer, NULL);
        relaxer->task = runner->space->loaded;
    }
    const struct stop stop = !relaxer->current        ? seek(relaxer, horizon, error)
                             : relaxer->current->plan ? run_visit(relaxer, horizon, error)
                                                      : study(relaxer, horizon);
    kernel_count(vm->kernel, runner->space, stop.instructions);
    sampler_grant(relaxer->sampler,
                  (relaxer->now + stop.instructions) / STEP_COST - relaxer->now / STEP_COST);
    relaxer->now += stop.instructions;
    return stop;
}

static void program_ends(void *context, struct vm *vm, struct runner *runner)
{
    (void)vm;
    struct relaxer *relaxer = context;
    if (runner != relaxer->runner)
        return;
    for (guint i = 0; i < relaxer->loops->len; i++) {
        struct relaxed_loop *loop = relaxer->loops->pdata[i];
        const uint64_t *rounds = loop->rounds;
        loop->is_retired = true;
        if (loop->plan || rounds[STRETCH_CONFLICT] > 0)
            json_array_append_new(relaxer->reports,
                                  json_pack("{so sI sI sI sI sI sI sI}", "address",
                                            json_sprintf("0x%" PRIx64, loop->cycle->head),
                                            "instructions", (json_int_t)loop->instructions,
                                            "estimated_saving", (json_int_t)loop->saving, "commits",
                                            (json_int_t)rounds[STRETCH_COMMITTED], "conflicts",
                                            (json_int_t)rounds[STRETCH_CONFLICT], "crashes",
                                            (json_int_t)rounds[STRETCH_CRASHED], "refusals",
                                            (json_int_t)rounds[STRETCH_REFUSED], "overshoots",
                                            (json_int_t)rounds[STRETCH_OVERSHOT]));
    }
    sampler_quit(relaxer->sampler);
    set_current(relaxer, NULL);
    forget_program(relaxer);
}

struct driver relaxer_driver(struct relaxer *relaxer)
{
    return (struct driver){relaxer, advance, program_ends};
}

json_t *relaxer_report(const struct relaxer *relaxer)
{
    return json_pack("{ss sb si sO}", "model", relaxed_model_names[relaxer->model], "exact", false,
                     "chunks", LANES, "loops", relaxer->reports);
}
