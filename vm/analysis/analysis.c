#include "vm/analysis/analysis.h"

#include "state/failure.h"
#include "vm/analysis/nests/features.h"
#include "vm/analysis/report.h"
#include "vm/analysis/sampler.h"

#include <inttypes.h>

enum {
    ANALYSIS_FORMAT = 1,
    SHORTEST_INTERVAL = 20000, /* instructions between looks at the stack */
    LOOKS_PER_DOUBLING = 128,
    HOT_FRACTION = 100, /* a hot loop has one part in this many of the run */
    FIRST_GRANT = 150000,
    /* Stepping an instruction costs about as much as running this many. */
    NATIVE_STEP_COST = 1500,
    UNICORN_STEP_COST = 150,
    FIRST_EFFORT = 64, /* of integer programming, which also grows with the run */
    STEPS_PER_EFFORT = 1000,
    ENOUGH_ITERATIONS = 4,
    MOST_JOINS = 4,
};

struct heat {
    uint64_t instructions;
    uint64_t last_look;
    unsigned joins;
    unsigned nesting; /* how many loops were last seen around it */
};

/* Of the program that one runner has. */
struct profile {
    struct cycles *cycles;
    struct unwinder *unwinder;
    struct sampler *sampler;
    GHashTable *heats; /* by cycle */
    const struct task *task;
    uint64_t now, last_look, next_look;
};

struct analysis {
    GHashTable *profiles; /* by runner */
    GArray *loops;        /* of `struct hot_loop` */
    uint64_t stepped;
};

struct hot_loop {
    uint64_t instructions;
    unsigned nesting;
    guest_addr head;
    const struct region *region; /* until it has been described */
    json_t *description;
};

static void free_profile(gpointer pointer)
{
    struct profile *profile = pointer;
    sampler_destroy(profile->sampler);
    unwinder_destroy(profile->unwinder);
    cycles_destroy(profile->cycles);
    g_hash_table_unref(profile->heats);
    g_free(profile);
}

struct analysis *analysis_create(void)
{
    struct analysis *analysis = g_new(struct analysis, 1);
    *analysis = (struct analysis){g_hash_table_new_full(NULL, NULL, NULL, free_profile),
                                  g_array_new(false, false, sizeof(struct hot_loop)), 0};
    return analysis;
}

void analysis_destroy(struct analysis *analysis)
{
    for (EACH_ITEM(struct hot_loop, loop, analysis->loops))
        json_decref(loop->description);
    g_array_unref(analysis->loops);
    g_hash_table_unref(analysis->profiles);
    g_free(analysis);
}

static struct profile *profile_of(struct analysis *analysis, struct runner *runner)
{
    struct profile *profile = g_hash_table_lookup(analysis->profiles, runner);
    if (profile)
        return profile;
    struct state *state = &runner->space->state;
    struct cycles *cycles = cycles_create(state);
    profile = g_new(struct profile, 1);
    *profile = (struct profile){.cycles = cycles,
                                .unwinder = unwinder_create(state, cycles),
                                .sampler = sampler_create(state, runner->engine, cycles),
                                .heats = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                                .next_look = SHORTEST_INTERVAL};
    sampler_grant(profile->sampler, FIRST_GRANT);
    g_hash_table_insert(analysis->profiles, runner, profile);
    return profile;
}

/* True if the loop should be joined: it is hot, and little has been seen of it. */
static bool warm(struct profile *profile, const struct cycle *cycle, unsigned nesting)
{
    struct heat *heat = g_hash_table_lookup(profile->heats, cycle);
    if (!heat)
        g_hash_table_insert(profile->heats, (gpointer)cycle, heat = g_new0(struct heat, 1));
    if (heat->last_look == profile->now)
        return false;
    heat->instructions += profile->now - profile->last_look;
    heat->last_look = profile->now;
    heat->nesting = nesting;
    const struct region *region = observation_region(sampler_observation(profile->sampler), cycle);
    const bool wanted = (!region || region->observed < ENOUGH_ITERATIONS) &&
                        heat->instructions * 2 * HOT_FRACTION >= profile->now &&
                        heat->joins < MOST_JOINS && sampler_can_join(profile->sampler, cycle);
    heat->joins += wanted;
    return wanted;
}

/* Calls that never return look like loops, so nests in real programs seem deep. One that is too
 * deep to follow whole is joined a few levels above the loop that is wanted. */
static void warm_and_join(struct profile *profile, const struct frames *frames)
{
    g_autoptr(GPtrArray) nest = g_ptr_array_new();
    unsigned wanted = 0; /* how many loops lie around the innermost such, and itself */
    for (unsigned i = 0; i < frames->count; i++)
        for (const struct cycle *cycle = frames->at[i].spot->cycle; cycle; cycle = cycle->parent)
            g_ptr_array_insert(nest, 0, (gpointer)cycle);
    for (guint i = 0; i < nest->len; i++)
        wanted = warm(profile, nest->pdata[i], i) ? i + 1 : wanted;
    if (wanted == 0)
        return;
    const struct visit *followed = sampler_visit(profile->sampler);
    guint root = 0;
    if (followed && !g_ptr_array_find(nest, followed->region->cycle, &root))
        sampler_quit(profile->sampler);
    if (wanted <= root || wanted - root > MAX_NEST) {
        sampler_quit(profile->sampler);
        root = wanted - MIN(wanted, MAX_NEST / 2);
    }
    sampler_join(profile->sampler, frames, nest->pdata[root]);
}

static uint64_t step_cost(const struct runner *runner)
{
    return runner->options.engine.kind == ENGINE_NATIVE ? NATIVE_STEP_COST : UNICORN_STEP_COST;
}

static void look(struct profile *profile, const struct runner *runner)
{
    const struct space *space = runner->space;
    const uint64_t interval = MAX(profile->now / LOOKS_PER_DOUBLING, SHORTEST_INTERVAL);
    struct frames frames = {0};

    sampler_grant(profile->sampler, (profile->now - profile->last_look) / step_cost(runner));
    /* The dynamic linker's loops are not the program's, unless they go on for long. */
    if (interval > SHORTEST_INTERVAL ||
        !range_holds(space->interpreter, space->state.registers.rip))
        unwind(profile->unwinder, &frames);
    warm_and_join(profile, &frames);
    profile->last_look = profile->now;
    /* Even intervals could keep time with a loop. */
    profile->next_look =
        profile->now + interval / 2 + XXH3_64bits(&profile->now, sizeof profile->now) % interval;
}

static struct stop advance(void *context, struct vm *vm, struct runner *runner, uint64_t horizon,
                           GError **error)
{
    if (vm->pc) {
        fail(error, STATUS_FAILED, "%s is freestanding, and only Linux programs can be analyzed",
             vm->options.path);
        return (struct stop){0};
    }
    struct profile *profile = profile_of(context, runner);
    if (profile->task != runner->space->loaded)
        sampler_quit(profile->sampler);
    profile->task = runner->space->loaded;
    if (profile->now >= profile->next_look)
        look(profile, runner);

    const uint64_t budget = profile->next_look - profile->now;
    const struct stop stop =
        sampler_visit(profile->sampler)
            ? sampler_run(profile->sampler, budget, horizon)
            : engine_run(runner->engine, (struct run_limits){budget, horizon, UNLIMITED});
    kernel_count(vm->kernel, runner->space, stop.instructions);
    profile->now += stop.instructions;
    return stop;
}

static void add_forecast(json_t *description, struct cycles *cycles, const struct cycle *cycle)
{
    uint32_t features[FOREST_FEATURES];
    json_t *counts = json_object();
    features_count(cycles, cycle, features);
    for (size_t i = 0; i < FOREST_FEATURES; i++)
        json_object_set_new(counts, feature_names[i], json_integer(features[i]));
    const double ease = features_ease(features);
    json_object_update_new(description,
                           json_pack("{so ss sf}", "features", counts, "forecast",
                                     ease > LEAST_EASE ? "easy" : "hard", "ease", ease));
}

static int compare_loops(const void *a, const void *b)
{
    const struct hot_loop *left = a;
    const struct hot_loop *right = b;
    if (left->instructions != right->instructions)
        return left->instructions > right->instructions ? -1 : 1;
    return left->nesting != right->nesting ? (int)left->nesting - (int)right->nesting
                                           : compare_addresses(&left->head, &right->head);
}

/* Those that were seen to come round, hottest first. */
static GArray *hot_loops(const struct profile *profile, uint64_t run_instructions)
{
    GArray *loops = g_array_new(false, false, sizeof(struct hot_loop));
    GHashTableIter iterator;
    gpointer cycle = NULL;
    gpointer value = NULL;
    for (g_hash_table_iter_init(&iterator, profile->heats);
         g_hash_table_iter_next(&iterator, &cycle, &value);) {
        const struct heat *heat = value;
        const struct region *region =
            observation_region(sampler_observation(profile->sampler), cycle);
        if (HOT_FRACTION * heat->instructions < run_instructions || !region ||
            region->carries->len == 0)
            continue;
        const struct hot_loop loop = {heat->instructions, heat->nesting, region->cycle->head,
                                      region, NULL};
        g_array_append_val(loops, loop);
    }
    g_array_sort(loops, compare_loops);
    return loops;
}

static void program_ends(void *context, struct vm *vm, struct runner *runner)
{
    struct analysis *analysis = context;
    struct profile *profile = g_hash_table_lookup(analysis->profiles, runner);
    if (!profile)
        return;
    struct describer *describer = describer_create(runner->space);
    g_autoptr(GArray) loops = hot_loops(profile, vm->kernel->instructions);
    uint64_t effort = FIRST_EFFORT + profile->now / step_cost(runner) / STEPS_PER_EFFORT;
    sampler_quit(profile->sampler);
    for (EACH_ITEM(struct hot_loop, loop, loops)) {
        loop->description = describe_loop(describer, loop->region, &effort);
        add_forecast(loop->description, profile->cycles, loop->region->cycle);
        loop->region = NULL;
    }
    g_array_append_vals(analysis->loops, loops->data, loops->len);
    describer_destroy(describer);
    analysis->stepped += sampler_instructions_stepped(profile->sampler);
    g_hash_table_remove(analysis->profiles, runner);
}

struct driver analysis_driver(struct analysis *analysis)
{
    return (struct driver){analysis, advance, program_ends};
}

json_t *analysis_report(const struct analysis *analysis, const struct vm *vm)
{
    const double finest_share = 0.001; /* that the looks can resolve */
    json_t *loops = json_array();
    g_array_sort(analysis->loops, compare_loops);
    for (EACH_ITEM(const struct hot_loop, loop, analysis->loops)) {
        const double share = (double)loop->instructions / (double)vm->kernel->instructions;
        json_t *object =
            json_pack("{so sf sf}", "address", json_sprintf("0x%" PRIx64, loop->head), "share",
                      share, "amdahl_bound", 1 / MAX(1 - share, finest_share));
        json_object_update(object, loop->description);
        json_array_append_new(loops, object);
    }
    return json_pack("{si ss sI sI so}", "format", ANALYSIS_FORMAT, "basis",
                     "This rests on slices of the observed run. Other iterations, or other inputs, "
                     "may have other dependences.",
                     "instructions", (json_int_t)vm->kernel->instructions, "instructions_observed",
                     (json_int_t)analysis->stepped, "loops", loops);
}
