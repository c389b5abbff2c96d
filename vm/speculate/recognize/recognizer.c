#include "vm/speculate/recognize/recognizer.h"

#include "vm/analysis/nests/features.h"

/* `make bench` builds it both ways; docs/analysis.md has the figures behind this choice. */
#ifndef TRIES_EASY_LOOPS_FIRST
#define TRIES_EASY_LOOPS_FIRST false
#endif

enum {
    SNAPSHOT_GAP = 16384,         /* closer arrivals are sampled again, further apart */
    FRESH_INSTRUCTIONS = 1 << 19, /* a loop that reported this recently may still be running */
    LEAST_BACKOFF = 1 << 21,
    MAX_DOUBLINGS = 12,
    LEAST_ABSENCE = 1 << 18,
    ABSENT_GAPS = 8,
};

struct recognizer {
    struct engine *engine;
    GHashTable *by_head;
    GPtrArray *loops;
    GPtrArray *candidates;
    uint64_t last_skip;
    bool surveying;
    bool takes_snapshots;
    struct cycles *cycles; /* NULL until the forest is first asked */
};

static void probe(struct recognizer *recognizer, struct loop *loop)
{
    loop->probed = true;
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
        if (recognizer->surveying)
            probe(recognizer, loop);
    }
    return loop;
}

void recognizer_note_branch(struct recognizer *recognizer, const struct instruction *branch)
{
    struct loop *loop = recognizer_loop(recognizer, (guest_addr)branch->immediate);
    if (branch->address >= loop->last_branch) {
        loop->last_branch = branch->address;
        loop->exit = loop->fall_through = branch->kind == KIND_JUMP ? 0 : instruction_end(branch);
    }
}

static void free_loop(gpointer pointer)
{
    struct loop *loop = pointer;
    if (loop->model)
        model_destroy(loop->model);
    g_free(loop->snapshots);
    g_free(loop);
}

struct recognizer *recognizer_create(struct engine *engine, bool takes_snapshots)
{
    struct recognizer *recognizer = g_new(struct recognizer, 1);
    *recognizer = (struct recognizer){engine,
                                      g_hash_table_new(NULL, NULL),
                                      g_ptr_array_new_with_free_func(free_loop),
                                      g_ptr_array_new(),
                                      0,
                                      false,
                                      takes_snapshots,
                                      NULL};
    return recognizer;
}

void recognizer_destroy(struct recognizer *recognizer)
{
    if (recognizer->cycles)
        cycles_destroy(recognizer->cycles);
    g_hash_table_unref(recognizer->by_head);
    g_ptr_array_unref(recognizer->candidates);
    g_ptr_array_unref(recognizer->loops);
    g_free(recognizer);
}

const GPtrArray *recognizer_loops(const struct recognizer *recognizer)
{
    return recognizer->loops;
}

void recognizer_survey_one(struct recognizer *recognizer, struct loop *loop, uint64_t now,
                           const struct loop *current)
{
    if (!loop->probed && loop != current && loop->retry_at <= now) {
        loop->reports = 0;
        probe(recognizer, loop);
    }
}

void recognizer_survey(struct recognizer *recognizer, uint64_t now, const struct loop *current)
{
    recognizer->surveying = true;
    for (guint i = 0; i < recognizer->loops->len; i++)
        recognizer_survey_one(recognizer, recognizer->loops->pdata[i], now, current);
}

void recognizer_pause(struct recognizer *recognizer)
{
    recognizer->surveying = false;
}

/* Snapshots must be of successive arrivals, and a skip may have hidden some. */
static void take_snapshot(const struct recognizer *recognizer, struct loop *loop,
                          const struct state *state)
{
    if (loop->reports == 0 && !loop->snapshots && recognizer->takes_snapshots)
        loop->snapshots = g_new(struct snapshot, FIRST_SNAPSHOTS);
    if (loop->reports > 0 &&
        (loop->gap < SNAPSHOT_GAP || recognizer->last_skip > loop->last_report))
        g_free(g_steal_pointer(&loop->snapshots));
    if (loop->snapshots)
        snapshot_take(&loop->snapshots[loop->reports], state);
}

static bool looks_easy(struct recognizer *recognizer, const struct state *state, guest_addr head)
{
    uint32_t features[FOREST_FEATURES];
    if (!recognizer->cycles)
        recognizer->cycles = cycles_create(state);
    const struct cycle *cycle = cycles_spot(recognizer->cycles, head)->cycle;
    if (!cycle)
        return false;
    features_count(recognizer->cycles, cycle, features);
    return features_ease(features) > LEAST_EASE;
}

struct loop *recognizer_report(struct recognizer *recognizer, const struct state *state,
                               uint64_t now)
{
    struct loop *loop =
        g_hash_table_lookup(recognizer->by_head, GSIZE_TO_POINTER(state->registers.rip));
    if (!loop || !loop->probed)
        return NULL;
    loop->probed = false;
    if (!loop->proven) {
        uint64_t gap = now - loop->last_report;
        loop->uneven = loop->reports > 1 && 4 * MAX(gap, loop->gap) > 5 * MIN(gap, loop->gap);
        /* The smaller gap, since the other may span the time between two visits. */
        if (loop->reports > 0)
            loop->gap = MIN(loop->reports > 1 ? loop->gap : UINT64_MAX, gap);
        take_snapshot(recognizer, loop, state);
        loop->reports++;
    }
    loop->last_report = now;
    loop->stack = state->registers.gpr[RSP];
    if (!loop->proven && loop->reports < FIRST_SNAPSHOTS) {
        probe(recognizer, loop);
        return NULL;
    }
    /* A worker, which takes no snapshots, cannot read the code in place. */
    if (TRIES_EASY_LOOPS_FIRST && recognizer->takes_snapshots)
        loop->is_easy = loop->proven || looks_easy(recognizer, state, loop->head);
    if (!g_ptr_array_find(recognizer->candidates, loop, NULL))
        g_ptr_array_add(recognizer->candidates, loop);
    return loop;
}

void recognizer_note_skip(struct recognizer *recognizer, uint64_t now)
{
    recognizer->last_skip = now;
}

/* A rare path within a loop comes at uneven times, and jumps back into the loop's body. */
static bool is_rare_path_of(const struct loop *path, const struct loop *body)
{
    return path->uneven && path->head > body->head && path->head <= body->last_branch;
}

static bool spans(const struct loop *whole, const struct loop *part)
{
    return whole->head < part->head && part->last_branch < whole->last_branch;
}

bool loop_outranks(const struct loop *loop, const struct loop *other)
{
    if (loop->stack != other->stack)
        return loop->stack > other->stack;
    /* A few short gaps say little, since iterations vary. The layout of the code says more. */
    if (MAX(loop->gap, other->gap) < SNAPSHOT_GAP && (spans(loop, other) || spans(other, loop)))
        return spans(loop, other);
    return is_rare_path_of(other, loop) ||
           (loop->gap > other->gap && !is_rare_path_of(loop, other));
}

bool loop_encloses(const struct loop *loop, const struct loop *other, uint64_t gap)
{
    return loop_outranks(loop, other) && (loop->stack != other->stack || loop->gap > 2 * gap);
}

uint64_t period_for(uint64_t gap)
{
    uint64_t period = 1;
    while (2 * period * MAX(gap, 1) <= UNIT_INSTRUCTIONS)
        period *= 2;
    return period;
}

uint64_t absence_that_ends(uint64_t gap)
{
    return MAX(gap * ABSENT_GAPS, LEAST_ABSENCE);
}

struct loop *recognizer_best(struct recognizer *recognizer, uint64_t now, uint64_t largest_gap)
{
    struct loop *best = NULL;
    for (guint i = recognizer->candidates->len; i-- > 0;) {
        struct loop *loop = recognizer->candidates->pdata[i];
        if (now - loop->last_report > MAX(2 * loop->gap, FRESH_INSTRUCTIONS)) {
            g_free(g_steal_pointer(&loop->snapshots));
            g_ptr_array_remove_index_fast(recognizer->candidates, i);
        } else if ((loop->proven || loop->gap <= largest_gap) &&
                   (!best ||
                    (loop->is_easy != best->is_easy ? loop->is_easy : loop_outranks(loop, best)))) {
            best = loop;
        }
    }
    return best;
}

void recognizer_adopt(struct recognizer *recognizer, struct loop *loop)
{
    g_ptr_array_remove_fast(recognizer->candidates, loop);
    engine_remove_probe(recognizer->engine, loop->head);
    loop->probed = false;
}

void recognizer_release(struct recognizer *recognizer, struct loop *loop, bool failed, uint64_t now,
                        uint64_t length)
{
    g_free(g_steal_pointer(&loop->snapshots));
    if (failed) {
        loop->proven = false;
        loop->retry_at =
            now + (MAX(length, LEAST_BACKOFF) << MIN(2 * loop->failures + 1, MAX_DOUBLINGS));
        loop->failures++;
    } else if (loop->proven) {
        probe(recognizer, loop);
    }
}
