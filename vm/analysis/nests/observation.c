#include "vm/analysis/nests/observation.h"

#include "state/sparse.h"

#include <string.h>

enum { LONGEST_ACCESS = 1024, MOST_SAMPLES = 1024, NEARBY_BYTES = 16384 };

struct definition {
    struct site *site; /* NULL for none */
    const struct visit *visit;
    int64_t iteration;
};

/* A push keeps the register's own definition, so that saving and restoring it defines nothing. */
struct stored {
    struct definition definition;
    struct definition saved;
};

/* A line of memory: for each byte, the index of its definition, and who has read it since. */
struct shadow {
    uint32_t definitions[LINE_BYTES];
    const struct site *readers[LINE_BYTES];
};

struct level {
    struct visit *visit;
    uint64_t start_time;        /* of its iteration */
    int64_t seen_iteration;     /* the latest whose start was seen */
    int64_t slice_start;        /* no iteration since this one was left out */
    struct registers registers; /* at that start */
};

struct observation {
    const struct state *state;
    GPtrArray *regions;
    GHashTable *sites;
    GHashTable *shadows;
    GArray *definitions; /* of memory; the first stands for none */
    struct definition registers[IN_MEMORY];
    struct level levels[MAX_NEST];
    unsigned depth;
    uint64_t time;
};

guest_addr place_address(unsigned place)
{
    if (place < GPR_COUNT)
        return REGISTER_ADDRESS(gpr) + place * sizeof(uint64_t);
    if (place < IN_FLAGS)
        return REGISTER_ADDRESS(vector) + (uint64_t)(place - GPR_COUNT) * VECTOR_BYTES;
    return place == IN_FLAGS ? REGISTER_ADDRESS(flags) : REGISTER_ADDRESS(x87.stack);
}

static guint hash_site(gconstpointer pointer)
{
    const struct site *site = pointer;
    return (guint)(site->instruction.address * 31 + site->context);
}

static gboolean same_site(gconstpointer a, gconstpointer b)
{
    const struct site *left = a;
    const struct site *right = b;
    return left->instruction.address == right->instruction.address &&
           left->region == right->region && left->context == right->context;
}

static void free_site(gpointer pointer)
{
    struct site *site = pointer;
    for (size_t i = 0; i < G_N_ELEMENTS(site->addresses); i++)
        if (site->addresses[i])
            g_array_unref(site->addresses[i]);
    g_ptr_array_unref(site->inputs);
    g_ptr_array_unref(site->outputs);
    g_free(site);
}

static void free_region(gpointer pointer)
{
    struct region *region = pointer;
    g_ptr_array_unref(region->sites);
    g_ptr_array_unref(region->visits);
    g_ptr_array_unref(region->carries);
    g_hash_table_unref(region->series);
    g_free(region);
}

struct observation *observation_create(const struct state *state)
{
    struct observation *observation = g_new0(struct observation, 1);
    observation->state = state;
    observation->regions = g_ptr_array_new_with_free_func(free_region);
    observation->sites = g_hash_table_new_full(hash_site, same_site, free_site, NULL);
    observation->shadows = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    observation->definitions = g_array_set_size(g_array_new(false, true, sizeof(struct stored)), 1);
    return observation;
}

void observation_destroy(struct observation *observation)
{
    g_ptr_array_unref(observation->regions);
    g_hash_table_unref(observation->sites);
    g_hash_table_unref(observation->shadows);
    g_array_unref(observation->definitions);
    g_free(observation);
}

const struct region *observation_region(const struct observation *observation,
                                        const struct cycle *cycle)
{
    const struct region *best = NULL;
    for (guint i = 0; i < observation->regions->len; i++) {
        const struct region *region = observation->regions->pdata[i];
        if (region->cycle == cycle && (!best || region->observed > best->observed))
            best = region;
    }
    return best;
}

static struct region *region_for(struct observation *observation, const struct cycle *cycle,
                                 uint64_t context, struct region *parent)
{
    for (guint i = observation->regions->len; i-- > 0;) {
        struct region *region = observation->regions->pdata[i];
        if (region->cycle == cycle && region->context == context && region->parent == parent)
            return region;
    }
    struct region *region = g_new(struct region, 1);
    *region = (struct region){
        .cycle = cycle,
        .context = context,
        .parent = parent,
        .depth = observation->depth,
        .sites = g_ptr_array_new(),
        .visits = g_ptr_array_new_with_free_func(g_free),
        .carries = g_ptr_array_new_with_free_func(g_free),
        .series = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
    };
    g_ptr_array_add(observation->regions, region);
    return region;
}

static struct level *innermost(struct observation *observation)
{
    return &observation->levels[observation->depth - 1];
}

struct visit *observation_enter(struct observation *observation, const struct cycle *cycle,
                                uint64_t context)
{
    const struct level *outer = observation->depth > 0 ? innermost(observation) : NULL;
    struct visit *visit = g_new0(struct visit, 1);
    visit->region = region_for(observation, cycle, context, outer ? outer->visit->region : NULL);
    if (outer) {
        visit->parent = outer->visit;
        visit->parent_iteration = outer->visit->iterations - 1;
        if (outer->seen_iteration == visit->parent_iteration)
            visit->region->order = observation->time - outer->start_time;
    }
    g_ptr_array_add(visit->region->visits, visit);
    struct level *level = &observation->levels[observation->depth++];
    level->visit = visit;
    level->start_time = observation->time++;
    level->seen_iteration = -1;
    level->slice_start = 0;
    return visit;
}

void observation_leave(struct observation *observation)
{
    observation->depth--;
}

void observation_iterate(struct observation *observation)
{
    struct level *level = innermost(observation);
    if (level->seen_iteration + 1 != level->visit->iterations)
        level->slice_start = level->visit->iterations;
    level->seen_iteration = level->visit->iterations++;
    level->visit->observed++;
    level->visit->region->observed++;
    level->start_time = observation->time;
    level->registers = observation->state->registers;
}

void observation_skip(struct observation *observation, bool at_head)
{
    const uint32_t kept_by_calls = BIT(RBX) | BIT(RBP) | BIT(R12) | BIT(R13) | BIT(R14) | BIT(R15);
    const struct visit *visit = innermost(observation)->visit;
    const GPtrArray *body = visit->region->cycle->body;
    uint64_t written = BIT(IN_FLAGS);
    /* An iteration that was seen whole stands for those that follow. */
    if (at_head && visit->observed > 0)
        return;
    for (guint i = 0; i < body->len; i++) {
        const struct instruction *instruction = &((const struct spot *)body->pdata[i])->instruction;
        written |=
            registers_in(instruction->use.written) | registers_in(instruction->use.maybe_written);
        written |= instruction->kind == KIND_CALL ? ~kept_by_calls : 0;
    }
    FOR_EACH_BIT(place, written)
        observation->registers[place] = (struct definition){0};
}

static struct site *site_for(struct observation *observation, const struct instruction *instruction,
                             uint64_t context)
{
    struct site key;
    key.region = innermost(observation)->visit->region;
    key.context = context;
    key.instruction.address = instruction->address;
    struct site *site = g_hash_table_lookup(observation->sites, &key);
    if (site)
        return site;
    site = g_new(struct site, 1);
    *site = (struct site){.region = key.region,
                          .context = context,
                          .instruction = *instruction,
                          .inputs = g_ptr_array_new_with_free_func(g_free),
                          .outputs = g_ptr_array_new()};
    g_hash_table_add(observation->sites, site);
    for (struct region *region = key.region; region; region = region->parent)
        g_ptr_array_add(region->sites, site);
    return site;
}

static struct link *link_for(struct site *writer, struct site *reader, unsigned place)
{
    for (guint i = 0; i < reader->inputs->len; i++) {
        struct link *link = reader->inputs->pdata[i];
        if (link->writer == writer && link->place == place)
            return link;
    }
    struct link *link = g_new(struct link, 1);
    *link = (struct link){.writer = writer, .reader = reader, .place = place};
    g_ptr_array_add(reader->inputs, link);
    g_ptr_array_add(writer->outputs, link);
    return link;
}

static const struct sample *latest(const GArray *samples, guint back)
{
    return samples && samples->len > back
               ? &g_array_index(samples, struct sample, samples->len - 1 - back)
               : NULL;
}

/* Appends it. True if it and the two before are of successive iterations, and out of line. */
static bool add_sample(GArray *samples, struct sample sample)
{
    g_array_append_val(samples, sample);
    const struct sample *first = latest(samples, 2);
    return first && first->visit == sample.visit && first->iteration == sample.iteration - 2 &&
           (uint32_t)(first[0].value + first[2].value - 2 * first[1].value) != 0;
}

static void note_scalar(const struct observation *observation, const struct level *level,
                        const struct carry *carry)
{
    struct region *region = level->visit->region;
    struct sample sample = {level->visit, level->visit->iterations - 1, 0};
    GArray *series = g_hash_table_lookup(region->series, GSIZE_TO_POINTER(carry->address));
    const struct sample *last = latest(series, 0);
    if (level->seen_iteration != sample.iteration ||
        (last && (series->len == MOST_SAMPLES ||
                  (last->visit == sample.visit && last->iteration == sample.iteration))))
        return;
    if (!series) {
        series = g_array_new(false, false, sizeof sample);
        g_hash_table_insert(region->series, GSIZE_TO_POINTER(carry->address), series);
    }
    if (is_register_address(carry->address))
        memcpy(&sample.value, (const uint8_t *)&level->registers + (carry->address - REGISTER_PAGE),
               sizeof sample.value);
    else
        sample.value = state_value(observation->state, carry->address, MIN(carry->bytes, 8));
    region->wanders |= add_sample(series, sample);
}

/* True if the writer's loop has run in the current iteration of `outer`, in part unseen and near
 * `address`. It may then have written the same place again. */
static bool may_have_rewritten(const struct site *writer, const struct visit *outer,
                               guest_addr address)
{
    if (latest(writer->addresses[1], 0)->value - address + NEARBY_BYTES >
        2 * (uint64_t)NEARBY_BYTES)
        return false;
    const GPtrArray *visits = writer->region->visits;
    bool has_gaps = false;
    for (const struct visit *visit = visits->pdata[visits->len - 1];
         visit != outer && visit->parent; visit = visit->parent) {
        has_gaps |= (int64_t)visit->observed < visit->iterations;
        if (visit->parent == outer)
            return has_gaps && visit->parent_iteration == outer->iterations - 1;
    }
    return false;
}

static void use(struct observation *observation, struct site *reader, struct definition definition,
                unsigned place, struct range range)
{
    const struct visit *visit = definition.visit;
    int64_t iteration = definition.iteration;
    int64_t inner_iteration = -1;
    for (; visit && (visit->region->depth >= observation->depth ||
                     observation->levels[visit->region->depth].visit != visit);
         visit = visit->parent) {
        inner_iteration = visit->joined ? -1 : iteration;
        iteration = visit->parent_iteration;
    }
    if (!visit)
        return;
    const unsigned depth = visit->region->depth;
    const struct level *level = &observation->levels[depth];
    const int64_t distance = visit->iterations - 1 - iteration;
    if (distance > 0 && place == IN_X87 && level->registers.x87.tags == 0)
        return;
    if (distance > 0 && place == IN_MEMORY &&
        may_have_rewritten(definition.site, visit, range.start))
        return;
    /* Joining an iteration late misses what it has written, which a common instruction may have. */
    if (distance > 0 && level->seen_iteration != visit->iterations - 1 &&
        2 * definition.site->count > visit->region->observed)
        return;
    struct link *link = link_for(definition.site, reader, place);
    link->depth = MAX(link->depth, depth);
    if (distance == 0)
        return;

    const bool first = !link->carries[depth];
    if (first)
        g_ptr_array_add(visit->region->carries, link->carries[depth] = g_new0(struct carry, 1));
    struct carry *carry = link->carries[depth];
    carry->link = link;
    carry->address = range.start;
    carry->bytes = (unsigned)(range.end - range.start);
    const bool spans_gap =
        iteration < level->slice_start || level->seen_iteration != visit->iterations - 1;
    if (first || !spans_gap) {
        span_widen(&carry->distance[0], distance, first || carry->spans_gap);
        carry->spans_gap = spans_gap;
    }
    if (!spans_gap && inner_iteration >= 0 && depth + 1 < observation->depth) {
        span_widen(&carry->distance[1], level[1].visit->iterations - 1 - inner_iteration,
                   !carry->has_inner);
        carry->has_inner = true;
    }
    /* The first reader must give the sample, since a later one may also have changed the value. */
    const struct sample *before = latest(reader->addresses[0], 0);
    if (place != IN_MEMORY || !before || before->value == range.start)
        note_scalar(observation, level, carry);
}

static struct shadow *shadow_of(struct observation *observation, guest_addr address)
{
    gpointer key = GSIZE_TO_POINTER(address / LINE_BYTES);
    struct shadow *shadow = g_hash_table_lookup(observation->shadows, key);
    if (!shadow)
        g_hash_table_insert(observation->shadows, key, shadow = g_new0(struct shadow, 1));
    return shadow;
}

static void load(struct observation *observation, struct site *site, struct range range)
{
    struct shadow *shadow = NULL;
    uint32_t last = 0;
    for (guest_addr byte = range.start; byte < range.end; byte++) {
        if (!shadow || byte % LINE_BYTES == 0)
            shadow = shadow_of(observation, byte);
        const uint32_t index = shadow->definitions[byte % LINE_BYTES];
        if (index != last)
            use(observation, site,
                g_array_index(observation->definitions, struct stored, index).definition, IN_MEMORY,
                range);
        last = index;
        shadow->readers[byte % LINE_BYTES] = site;
    }
}

static void store(struct observation *observation, struct definition definition, struct range range)
{
    struct site *site = definition.site;
    struct shadow *shadow = shadow_of(observation, range.start);
    const struct site *reader = shadow->readers[range.start % LINE_BYTES];
    const bool updates = reader && latest(reader->addresses[0], 0)->value == range.start;
    /* Its first store may have been seen without the load before it. */
    site->updated = updates && (site->count <= 2 || site->updated) ? reader : NULL;
    for (guest_addr byte = range.start; byte < range.end; byte++) {
        if (byte % LINE_BYTES == 0)
            shadow = shadow_of(observation, byte);
        shadow->definitions[byte % LINE_BYTES] = observation->definitions->len;
        shadow->readers[byte % LINE_BYTES] = NULL;
    }
    struct stored stored = {.definition = definition};
    if (site->instruction.kind == KIND_PUSH && site->instruction.right.kind == OPERAND_GPR)
        stored.saved = observation->registers[site->instruction.right.number];
    g_array_append_val(observation->definitions, stored);
}

static void note_address(struct definition here, bool writing, struct range range)
{
    struct site *site = here.site;
    if (!site->addresses[writing])
        site->addresses[writing] = g_array_new(false, false, sizeof(struct sample));
    site->bytes[writing] = MAX(site->bytes[writing], (unsigned)(range.end - range.start));
    site->region->scatters |=
        add_sample(site->addresses[writing],
                   (struct sample){here.visit, here.iteration, range.start}) &&
        writing;
}

static uint64_t places_in(struct lanes lanes)
{
    return (registers_in(lanes) & ~BIT(RSP)) | (lanes.other & LANE_FLAGS ? BIT(IN_FLAGS) : 0) |
           (lanes.other & LANE_X87 ? BIT(IN_X87) : 0);
}

static struct range shortened(struct range range)
{
    return (struct range){range.start, MIN(range.end, range.start + LONGEST_ACCESS)};
}

static void restore(struct observation *observation, unsigned gpr, guest_addr from)
{
    const struct stored *stored =
        &g_array_index(observation->definitions, struct stored,
                       shadow_of(observation, from)->definitions[from % LINE_BYTES]);
    const struct instruction *push =
        stored->definition.site ? &stored->definition.site->instruction : NULL;
    if (push && push->kind == KIND_PUSH && push->right.kind == OPERAND_GPR &&
        push->right.number == gpr)
        observation->registers[gpr] = stored->saved;
}

void observation_add(struct observation *observation, const struct execution *execution,
                     uint64_t context)
{
    const struct level *level = innermost(observation);
    const struct lane_use *lanes = &execution->instruction->use;
    const uint64_t kept = places_in(lanes->maybe_written) & ~BIT(IN_FLAGS);
    struct site *site = site_for(observation, execution->instruction, context);
    const struct definition here = {site, level->visit, level->visit->iterations - 1};

    if (level->seen_iteration == here.iteration)
        site->order = observation->time - level->start_time;
    observation->time++;
    site->count++;
    memcpy(site->gpr, observation->state->registers.gpr, sizeof site->gpr);
    FOR_EACH_BIT(place, places_in(lanes->read) | kept) {
        const guest_addr address = place_address((unsigned)place);
        use(observation, site, observation->registers[place], (unsigned)place,
            (struct range){address, address + sizeof(uint64_t)});
    }
    if (execution->loaded.start < execution->loaded.end) {
        load(observation, site, shortened(execution->loaded));
        note_address(here, false, execution->loaded);
    }
    FOR_EACH_BIT(place, places_in(lanes->written) | kept)
        observation->registers[place] = here;
    if (site->instruction.kind == KIND_POP || site->instruction.kind == KIND_LEAVE)
        restore(observation, site->instruction.target.number, execution->loaded.start);
    if (execution->stored.start < execution->stored.end) {
        store(observation, here, shortened(execution->stored));
        note_address(here, true, execution->stored);
    }
}
