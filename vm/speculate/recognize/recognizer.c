#include "vm/speculate/recognize/recognizer.h"

enum {
    SNAPSHOT_GAP = 16384, /* closer arrivals are sampled again, further apart */
    HOT_INSTRUCTIONS = 1024,
    MOST_SIGHTINGS = 64,
    FRESH_INSTRUCTIONS = 1 << 19, /* a loop that reported this recently may still be running */
};

/* A stop of the main run. */
struct sighting {
    uint64_t at; /* an instruction count */
    guest_addr stack;
};

struct recognizer {
    struct engine *engine;
    const struct state *state;
    struct cycles *cycles;
    GHashTable *by_head;
    GPtrArray *loops;
    GPtrArray *candidates;
    GArray *sightings; /* each deeper than the one before, and with no shallower one since */
    uint64_t last_skip, last_survey;
    bool is_surveying;
};

static void probe(struct recognizer *recognizer, struct loop *loop)
{
    loop->survey.is_probed = true;
    engine_probe(recognizer->engine, loop->head);
}

struct loop *recognizer_loop(struct recognizer *recognizer, guest_addr head)
{
    struct loop *loop = g_hash_table_lookup(recognizer->by_head, GSIZE_TO_POINTER(head));
    if (!loop) {
        loop = g_new0(struct loop, 1);
        loop->head = head;
        g_hash_table_insert(recognizer->by_head, GSIZE_TO_POINTER(head), loop);
        g_ptr_array_add(recognizer->loops, loop);
        if (recognizer->is_surveying)
            probe(recognizer, loop);
    }
    return loop;
}

const struct shape *recognizer_shape(struct recognizer *recognizer, struct loop *loop)
{
    if (!loop->has_shape)
        loop->shape = shape_read(recognizer->cycles, loop->head);
    loop->has_shape = true;
    return &loop->shape;
}

static void drop_snapshots(struct loop *loop)
{
    g_free(g_steal_pointer(&loop->survey.snapshots));
}

static void free_loop(gpointer pointer)
{
    struct loop *loop = pointer;
    if (loop->model)
        model_destroy(loop->model);
    drop_snapshots(loop);
    g_free(loop);
}

struct recognizer *recognizer_create(struct engine *engine, const struct state *state)
{
    const struct recognizer recognizer = {.engine = engine,
                                          .state = state,
                                          .cycles = cycles_create(state),
                                          .by_head = g_hash_table_new(NULL, NULL),
                                          .loops = g_ptr_array_new_with_free_func(free_loop),
                                          .candidates = g_ptr_array_new(),
                                          .sightings =
                                              g_array_new(false, false, sizeof(struct sighting))};
    return g_memdup2(&recognizer, sizeof recognizer);
}

void recognizer_destroy(struct recognizer *recognizer)
{
    cycles_destroy(recognizer->cycles);
    g_hash_table_unref(recognizer->by_head);
    g_ptr_array_unref(recognizer->candidates);
    g_array_unref(recognizer->sightings);
    g_ptr_array_unref(recognizer->loops);
    g_free(recognizer);
}

const GPtrArray *recognizer_loops(const struct recognizer *recognizer)
{
    return recognizer->loops;
}

void recognizer_survey_one(struct recognizer *recognizer, struct loop *loop, uint64_t now)
{
    if (!loop->survey.is_probed && !loop->is_armed && loop->record.retry_at <= now) {
        loop->survey.reports = 0;
        probe(recognizer, loop);
    }
}

void recognizer_survey(struct recognizer *recognizer, uint64_t now)
{
    recognizer->is_surveying = true;
    recognizer->last_survey = now;
    for (guint i = 0; i < recognizer->loops->len; i++)
        recognizer_survey_one(recognizer, recognizer->loops->pdata[i], now);
}

void recognizer_pause(struct recognizer *recognizer)
{
    recognizer->is_surveying = false;
}

/* Snapshots must be of successive arrivals, and a skip may have hidden some. */
static void take_snapshot(const struct recognizer *recognizer, struct loop *loop)
{
    struct survey *survey = &loop->survey;
    if (survey->reports == 0 && !survey->snapshots)
        survey->snapshots = g_new(struct snapshot, FIRST_SNAPSHOTS);
    if (survey->reports > 0 &&
        (loop->record.gap < SNAPSHOT_GAP || recognizer->last_skip > survey->last.instructions))
        drop_snapshots(loop);
    if (survey->snapshots)
        snapshot_take(&survey->snapshots[survey->reports], recognizer->state);
}

void recognizer_note_stop(struct recognizer *recognizer, uint64_t now)
{
    const struct sighting sighting = {now, recognizer->state->registers.gpr[RSP]};
    GArray *sightings = recognizer->sightings;
    guint kept = MIN(sightings->len, MOST_SIGHTINGS - 1);
    while (kept > 0 && g_array_index(sightings, struct sighting, kept - 1).stack <= sighting.stack)
        kept--;
    g_array_append_val(g_array_set_size(sightings, kept), sighting);
}

/* True if the run has been seen above that frame since then. */
static bool has_returned(const struct recognizer *recognizer, guest_addr stack, uint64_t since)
{
    for (guint i = 0; i < recognizer->sightings->len; i++) {
        const struct sighting *sighting = &g_array_index(recognizer->sightings, struct sighting, i);
        if (sighting->at > since)
            return sighting->stack > stack;
    }
    return false;
}

static bool holds_trial(const struct recognizer *recognizer, const struct loop *loop)
{
    const struct survey *survey = &loop->survey;
    const uint64_t gap = loop->record.gap;
    for (guint i = 0; i < recognizer->loops->len; i++) {
        const struct loop *inner = recognizer->loops->pdata[i];
        if (inner->is_armed && inner->record.is_in_place && inner->record.trial.hits > 0 &&
            inner->adopted_at + gap >= survey->first.instructions)
            return true;
    }
    return false;
}

struct loop *recognizer_report(struct recognizer *recognizer, struct mark now)
{
    const struct registers *registers = &recognizer->state->registers;
    struct loop *loop = g_hash_table_lookup(recognizer->by_head, GSIZE_TO_POINTER(registers->rip));
    if (!loop || !loop->survey.is_probed)
        return NULL;
    struct survey *survey = &loop->survey;
    survey->is_probed = false;
    loop->stack = registers->gpr[RSP];
    if (loop->is_armed)
        return loop;

    /* The smaller gap, since the other may span the time between two visits. */
    survey->was_left = survey->reports > 0 && (survey->reports == 1 || survey->was_left) &&
                       has_returned(recognizer, loop->stack, survey->last.instructions);
    if (survey->reports == 0)
        survey->first = now;
    else
        loop->record.gap = MIN(survey->reports > 1 ? loop->record.gap : UINT64_MAX,
                               now.instructions - survey->last.instructions);
    take_snapshot(recognizer, loop);
    survey->last = now;
    if (++survey->reports < FIRST_SNAPSHOTS) {
        probe(recognizer, loop);
        return NULL;
    }
    loop->record.is_hot = survey->first.instructions - recognizer->last_survey <=
                          2 * loop->record.gap + HOT_INSTRUCTIONS;
    loop->record.inner_speedup = recognizer->last_skip <= survey->first.instructions
                                     ? 1
                                     : (double)(now.plain_time - survey->first.plain_time) /
                                           (double)(now.time - survey->first.time + 1);
    loop->record.inner_bytes =
        (now.bytes_logged - survey->first.bytes_logged) / (FIRST_SNAPSHOTS - 1);
    loop->record.holds_trial = loop->record.inner_bytes > 0 && holds_trial(recognizer, loop);
    if (!g_ptr_array_find(recognizer->candidates, loop, NULL))
        g_ptr_array_add(recognizer->candidates, loop);
    return loop;
}

void recognizer_note_skip(struct recognizer *recognizer, uint64_t now)
{
    recognizer->last_skip = now;
}

bool recognizer_outranks(struct recognizer *recognizer, struct loop *loop, struct loop *other)
{
    /* A backward branch in a callee may have a large gap, but cannot enclose its caller. */
    if (loop->stack != other->stack && !other->shape.recurses && !loop->shape.recurses)
        return loop->stack > other->stack;
    const struct shape *one = recognizer_shape(recognizer, loop);
    const struct shape *two = recognizer_shape(recognizer, other);
    if (one->cycle && one->cycle == two->cycle && one->is_rare_path != two->is_rare_path)
        return two->is_rare_path;
    if (one->cycle && two->cycle && one->cycle != two->cycle &&
        (cycle_holds(one->cycle, two->cycle) || cycle_holds(two->cycle, one->cycle)))
        return cycle_holds(one->cycle, two->cycle);
    return loop->stack != other->stack ? loop->stack > other->stack
                                       : loop->record.gap > other->record.gap;
}

bool recognizer_encloses(struct recognizer *recognizer, struct loop *loop, struct loop *other,
                         uint64_t gap)
{
    return (loop->stack != other->stack || loop->record.gap > 2 * gap || other->shape.recurses) &&
           recognizer_outranks(recognizer, loop, other);
}

struct loop *recognizer_take_best(struct recognizer *recognizer, uint64_t now)
{
    struct loop *best = NULL;
    for (guint i = recognizer->candidates->len; i-- > 0;) {
        struct loop *loop = recognizer->candidates->pdata[i];
        if (loop->is_armed ||
            now - loop->survey.last.instructions > MAX(2 * loop->record.gap, FRESH_INSTRUCTIONS)) {
            drop_snapshots(loop);
            g_ptr_array_remove_index_fast(recognizer->candidates, i);
        } else if (!best || recognizer_outranks(recognizer, loop, best)) {
            best = loop;
        }
    }
    g_ptr_array_remove_fast(recognizer->candidates, best);
    return best;
}

void recognizer_arm(struct recognizer *recognizer, struct loop *loop)
{
    loop->is_armed = true;
    probe(recognizer, loop);
}

void recognizer_disarm(struct recognizer *recognizer, struct loop *loop)
{
    engine_remove_probe(recognizer->engine, loop->head);
    loop->is_armed = loop->survey.is_probed = false;
    drop_snapshots(loop);
}
