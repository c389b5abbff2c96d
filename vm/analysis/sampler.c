#include "vm/analysis/sampler.h"

enum {
    FIRST_SLICE = 6, /* iterations */
    LATER_SLICE = 3,
    WANDERING_SLICE = 224, /* the learner of GF(2)-linear values needs 140 */
    SCATTERING_SLICE = 2048,
    WELL_OBSERVED = 32, /* until then, any slice may be a long one */
    SLICE_SPACING = 16,
    CLOSELY_SEEN_VISITS = 2,
    /* In stepped instructions. */
    LONG_SLICE_COST = 50000,
    SKIP_COST = 200,
    JOINING_COST = 20000, /* less would not see a loop come round */

    RARE_PATH_SIGHTINGS = 3,
    MOST_RARE_PATHS = 8,
    MOST_FALSE_EXITS = 64,
};

struct level {
    struct visit *visit;
    uint64_t context;
    guint call_depth;
    guest_addr rsp;
    uint64_t entered_at;
    int64_t slice_start; /* an iteration */
    int64_t next_slice;
    uint64_t spent_before_slice;
    bool slice_is_first;
};

struct sampler {
    struct state *state;
    struct engine *engine;
    struct cycles *cycles;
    struct observation *observation;
    struct level levels[MAX_NEST];
    unsigned depth;
    GArray *calls; /* the contexts to return to */
    uint64_t context;
    GHashTable *sightings; /* the start of a block -> how often it was stepped */
    GArray *probes;
    bool skipping;
    guest_addr placed_at; /* the rip that the levels have been brought up to; or 0 */
    unsigned false_exits;
    uint64_t now, stepped, spent, granted;
};

struct sampler *sampler_create(struct state *state, struct engine *engine, struct cycles *cycles)
{
    struct sampler *sampler = g_new(struct sampler, 1);
    *sampler = (struct sampler){.state = state,
                                .engine = engine,
                                .cycles = cycles,
                                .observation = observation_create(state),
                                .calls = g_array_new(false, false, sizeof(uint64_t)),
                                .sightings = g_hash_table_new(NULL, NULL),
                                .probes = g_array_new(false, false, sizeof(guest_addr))};
    return sampler;
}

void sampler_destroy(struct sampler *sampler)
{
    observation_destroy(sampler->observation);
    g_array_unref(sampler->calls);
    g_array_unref(sampler->probes);
    g_hash_table_unref(sampler->sightings);
    g_free(sampler);
}

void sampler_grant(struct sampler *sampler, uint64_t instructions)
{
    sampler->granted += instructions;
}

const struct visit *sampler_visit(const struct sampler *sampler)
{
    return sampler->depth > 0 ? sampler->levels[0].visit : NULL;
}

bool sampler_is_content(const struct sampler *sampler)
{
    return sampler->depth == 1 && sampler->skipping;
}

const struct observation *sampler_observation(const struct sampler *sampler)
{
    return sampler->observation;
}

uint64_t sampler_instructions_stepped(const struct sampler *sampler)
{
    return sampler->stepped;
}

static struct level *innermost(struct sampler *sampler)
{
    return &sampler->levels[sampler->depth - 1];
}

static const struct cycle *cycle_of(const struct level *level)
{
    return level->visit->region->cycle;
}

static bool has_credit(const struct sampler *sampler)
{
    return sampler->spent < sampler->granted;
}

static void begin_slice(struct sampler *sampler, struct level *level)
{
    level->slice_start = level->visit->iterations;
    level->spent_before_slice = sampler->spent;
    level->slice_is_first =
        level->visit->observed == 0 && level->visit->region->visits->len <= CLOSELY_SEEN_VISITS;
}

/* Enters `cycle` and those around it, as far out as the one inside `known`. */
static void enter(struct sampler *sampler, const struct cycle *cycle, const struct cycle *known,
                  guest_addr rsp, bool joins)
{
    if (!cycle || cycle == known)
        return;
    enter(sampler, cycle->parent, known, rsp, joins);
    if (sampler->depth == MAX_NEST)
        return;
    struct level *level = &sampler->levels[sampler->depth++];
    *level =
        (struct level){.visit = observation_enter(sampler->observation, cycle, sampler->context),
                       .context = sampler->context,
                       .call_depth = sampler->calls->len,
                       .rsp = rsp,
                       .entered_at = sampler->now};
    level->visit->joined = joins;
    level->visit->iterations = cycle->head != sampler->state->registers.rip;
    begin_slice(sampler, level);
}

static void leave(struct sampler *sampler, bool ended)
{
    const struct level *level = innermost(sampler);
    level->visit->ended = ended;
    level->visit->instructions = sampler->now - level->entered_at;
    observation_leave(sampler->observation);
    sampler->depth--;
}

static void push_call(struct sampler *sampler, guest_addr return_address)
{
    g_array_append_val(sampler->calls, sampler->context);
    sampler->context =
        XXH3_64bits_withSeed(&return_address, sizeof return_address, sampler->context);
}

static void add_probe(struct sampler *sampler, guest_addr address)
{
    g_array_append_val(sampler->probes, address);
    engine_probe(sampler->engine, address);
}

static gsize sightings_of(const struct sampler *sampler, guest_addr address)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(sampler->sightings, GSIZE_TO_POINTER(address)));
}

/* A dependence may lie on a path that no slice took. */
static void probe_rare_paths(struct sampler *sampler, const struct cycle *cycle)
{
    for (guint i = 0, count = 0; i < cycle->body->len && count < MOST_RARE_PATHS; i++) {
        const struct spot *spot = cycle->body->pdata[i];
        for (size_t way = 0; way < 2 && spot->instruction.kind == KIND_BRANCH; way++) {
            const struct spot *next = spot->next[way];
            if (next && spot->cycle == cycle && next->cycle == cycle &&
                next->instruction.address != cycle->head &&
                sightings_of(sampler, next->instruction.address) < RARE_PATH_SIGHTINGS) {
                add_probe(sampler, next->instruction.address);
                count++;
            }
        }
    }
}

static void start_skipping(struct sampler *sampler, bool at_head)
{
    struct level *level = innermost(sampler);
    const struct cycle *cycle = cycle_of(level);
    const bool closely = level->visit->region->visits->len <= CLOSELY_SEEN_VISITS;
    level->next_slice = closely ? SLICE_SPACING * (level->visit->iterations + 1) : INT64_MAX;
    observation_skip(sampler->observation, at_head);
    sampler->skipping = true;
    sampler->spent += SKIP_COST;
    sampler->false_exits = 0;
    engine_watch(sampler->engine, cycle->head);
    for (guint i = 0; i < cycle->exits->len; i++)
        add_probe(sampler, g_array_index(cycle->exits, guest_addr, i));
    if (closely && has_credit(sampler))
        probe_rare_paths(sampler, cycle);
}

static void stop_skipping(struct sampler *sampler)
{
    for (guint i = 0; i < sampler->probes->len; i++)
        engine_remove_probe(sampler->engine, g_array_index(sampler->probes, guest_addr, i));
    g_array_set_size(sampler->probes, 0);
    sampler->skipping = false;
    sampler->placed_at = 0;
    sampler->context = sampler->depth > 0 ? innermost(sampler)->context : 0;
    g_array_set_size(sampler->calls, sampler->depth > 0 ? innermost(sampler)->call_depth : 0);
}

void sampler_quit(struct sampler *sampler)
{
    while (sampler->depth > 0)
        leave(sampler, false);
    stop_skipping(sampler);
    engine_watch(sampler->engine, 0);
}

bool sampler_can_join(const struct sampler *sampler, const struct cycle *cycle)
{
    for (unsigned i = 0; i < sampler->depth; i++)
        if (cycle_of(&sampler->levels[i]) == cycle)
            return false;
    return sampler->spent + JOINING_COST <= sampler->granted &&
           (sampler->depth == 0 || sampler->skipping);
}

void sampler_join(struct sampler *sampler, const struct frames *frames,
                  const struct cycle *outermost)
{
    const struct cycle *known = sampler->depth > 0 ? cycle_of(innermost(sampler)) : NULL;
    const struct cycle *wanted = known ? known : outermost;
    unsigned count = frames->count;
    while (wanted && count > 0 && !cycle_holds(wanted, frames->at[count - 1].spot->cycle))
        count--;
    if (count == 0) {
        /* The loop was left unnoticed, as by longjmp. */
        sampler_quit(sampler);
        return;
    }
    stop_skipping(sampler);
    if (!known && outermost)
        known = outermost->parent;
    for (; count-- > 0; known = NULL) {
        const struct frame *frame = &frames->at[count];
        enter(sampler, frame->spot->cycle, known, frame->rsp, true);
        if (count > 0 && sampler->depth > 0)
            push_call(sampler, frame->spot->instruction.address);
    }
}

static bool wants_iteration(const struct sampler *sampler, const struct level *level)
{
    const struct region *region = level->visit->region;
    const int64_t seen = level->visit->iterations - level->slice_start;
    const uint64_t cost = sampler->spent - level->spent_before_slice;
    if (!has_credit(sampler))
        return false;
    if (seen < (level->slice_is_first ? FIRST_SLICE : LATER_SLICE))
        return true;
    if ((level->slice_is_first || region->observed < WELL_OBSERVED) && cost < LONG_SLICE_COST &&
        seen < (region->scatters  ? SCATTERING_SLICE
                : region->wanders ? WANDERING_SLICE
                                  : 0))
        return true;
    /* A short visit is cheaper to step through than to skip. */
    const struct visit *last =
        region->visits->len > 1 ? region->visits->pdata[region->visits->len - 2] : NULL;
    return last && last->instructions < SKIP_COST && cost < SKIP_COST;
}

/* A watched address starts a block from then on, and only those are looked at. */
static void note_block(struct sampler *sampler, const struct spot *spot)
{
    const guest_addr address = spot->instruction.address;
    const gsize sightings = sightings_of(sampler, address);
    g_hash_table_insert(sampler->sightings, GSIZE_TO_POINTER(address),
                        GSIZE_TO_POINTER(sightings + 1));
    while (sightings == 0 && !instruction_ends_block(&spot->instruction) && (spot = spot->next[0]))
        if (spot->cycle && spot->cycle->head == spot->instruction.address)
            engine_watch(sampler->engine, spot->cycle->head);
}

/* Brings the levels up to date for the block that is about to run. */
static void place(struct sampler *sampler)
{
    const struct registers *registers = &sampler->state->registers;
    const guint call_depth = sampler->calls->len;
    sampler->placed_at = registers->rip;
    while (sampler->depth > 0 && (innermost(sampler)->call_depth > call_depth ||
                                  (innermost(sampler)->call_depth == call_depth &&
                                   cycle_exits_at(cycle_of(innermost(sampler)), registers->rip))))
        leave(sampler, true);
    if (sampler->depth == 0) {
        sampler_quit(sampler);
        return;
    }
    const struct spot *spot = cycles_spot(sampler->cycles, registers->rip);
    const struct level *level = innermost(sampler);
    const struct cycle *known = level->call_depth == call_depth ? cycle_of(level) : NULL;
    note_block(sampler, spot);
    if (has_credit(sampler) && (!known || cycle_holds(known, spot->cycle)))
        enter(sampler, spot->cycle, known, registers->gpr[RSP], false);

    level = innermost(sampler);
    const bool at_head = level->call_depth == call_depth && cycle_of(level)->head == registers->rip;
    if (at_head ? !wants_iteration(sampler, level) : !has_credit(sampler))
        start_skipping(sampler, at_head);
    else if (at_head)
        observation_iterate(sampler->observation);
}

static void on_execution(void *context, const struct execution *execution)
{
    struct sampler *sampler = context;
    GArray *calls = sampler->calls;
    observation_add(sampler->observation, execution, sampler->context);
    if (execution->instruction->kind == KIND_CALL) {
        push_call(sampler, instruction_end(execution->instruction));
    } else if (execution->instruction->kind == KIND_RETURN && calls->len > 0) {
        sampler->context = g_array_index(calls, uint64_t, calls->len - 1);
        g_array_set_size(calls, calls->len - 1);
    }
}

static struct stop step_block(struct sampler *sampler, uint64_t horizon)
{
    engine_observe(sampler->engine, on_execution, sampler);
    const struct stop stop =
        engine_run(sampler->engine, (struct run_limits){1, horizon, UNLIMITED});
    engine_observe(sampler->engine, NULL, NULL);
    sampler->stepped += stop.instructions;
    sampler->spent += stop.instructions;
    if (stop.instructions > 0)
        sampler->placed_at = 0;
    return stop;
}

static struct stop skip(struct sampler *sampler, uint64_t budget, uint64_t horizon)
{
    struct level *level = innermost(sampler);
    const uint64_t arrivals = (uint64_t)MAX(level->next_slice - level->visit->iterations, 0);
    const struct stop stop =
        engine_run(sampler->engine, (struct run_limits){budget, horizon, arrivals});
    level->visit->iterations += (int64_t)stop.arrivals;
    if (stop.reason == STOP_PROBE && sampler->state->registers.gpr[RSP] < level->rsp) {
        /* A deeper call of the same function. */
        engine_probe(sampler->engine, stop.address);
        if (++sampler->false_exits == MOST_FALSE_EXITS)
            sampler_quit(sampler);
    } else if (stop.reason == STOP_PROBE || stop.reason == STOP_ARRIVAL) {
        stop_skipping(sampler);
        begin_slice(sampler, level);
    }
    return stop;
}

struct stop sampler_run(struct sampler *sampler, uint64_t budget, uint64_t horizon)
{
    const bool was_skipping = sampler->skipping;
    if (!sampler->skipping && sampler->placed_at != sampler->state->registers.rip)
        place(sampler);
    if (sampler->depth == 0 || sampler->skipping != was_skipping)
        return (struct stop){.reason = STOP_BUDGET, .address = sampler->state->registers.rip};
    const struct stop stop =
        sampler->skipping ? skip(sampler, budget, horizon) : step_block(sampler, horizon);
    sampler->now += stop.instructions;
    for (unsigned i = 0; i < sampler->depth; i++) {
        struct visit *visit = sampler->levels[i].visit;
        visit->region->system_calls += stop.reason == STOP_SYSTEM;
        visit->instructions = sampler->now - sampler->levels[i].entered_at;
    }
    return stop;
}
