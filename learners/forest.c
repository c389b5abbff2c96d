#include "learners/forest.h"

#include <stdlib.h>

enum { LEAST_TO_SPLIT = 8, FOREST_SEED = 1 };

_Static_assert(FOREST_THRESHOLDS <= MAX_INPUT_BITS / FOREST_FEATURES, "the inputs fit an example");

static uint32_t inputs_of(const struct random_forest *forest, const uint32_t *features)
{
    uint32_t inputs = 0;
    for (unsigned i = 0; i < FOREST_FEATURES * FOREST_THRESHOLDS; i++) {
        const unsigned feature = i / FOREST_THRESHOLDS;
        inputs |= (uint32_t)(features[feature] > forest->thresholds[feature][i % FOREST_THRESHOLDS])
                  << i;
    }
    return inputs;
}

static void choose_thresholds(struct random_forest *forest, const struct forest_example *examples,
                              size_t count)
{
    g_autofree uint64_t *values = g_new(uint64_t, count);
    for (size_t feature = 0; feature < FOREST_FEATURES; feature++) {
        for (size_t i = 0; i < count; i++)
            values[i] = examples[i].features[feature];
        qsort(values, count, sizeof *values, compare_addresses);
        for (size_t i = 0; i < FOREST_THRESHOLDS; i++)
            forest->thresholds[feature][i] =
                (uint32_t)values[(i + 1) * count / (FOREST_THRESHOLDS + 1)];
    }
}

struct random_forest *forest_train(const struct forest_example *examples, size_t count)
{
    /* Every leaf has an example, so this is room for any trees. */
    const uint32_t capacity = (uint32_t)(2 * count * FOREST_TREES);
    struct random_forest *forest = g_malloc0(sizeof *forest + capacity * sizeof(struct tree_node));
    g_autoptr(GRand) random = g_rand_new_with_seed(FOREST_SEED);
    g_autofree uint32_t *drawn = g_new(uint32_t, count);
    struct grower grower = {(struct tree_node *)(forest + 1),
                            0,
                            capacity,
                            FOREST_FEATURES * FOREST_THRESHOLDS,
                            LEAST_TO_SPLIT,
                            random};
    choose_thresholds(forest, examples, count);
    for (size_t tree = 0; tree < FOREST_TREES; tree++) {
        for (size_t i = 0; i < count; i++) {
            const struct forest_example *example =
                &examples[g_rand_int_range(random, 0, (gint32)count)];
            drawn[i] = inputs_of(forest, example->features) | (uint32_t)example->answer
                                                                  << ANSWER_BIT;
        }
        forest->roots[tree] = grower.node_count;
        tree_grow(&grower, drawn, count);
    }
    forest->nodes = grower.nodes;
    forest->node_count = grower.node_count;
    return forest;
}

double forest_vote(const struct random_forest *forest, const uint32_t features[FOREST_FEATURES])
{
    const uint32_t inputs = inputs_of(forest, features);
    unsigned votes = 0;
    for (size_t tree = 0; tree < FOREST_TREES; tree++) {
        const struct tree_node *node = &forest->nodes[forest->roots[tree]];
        while (node->input != LEAF)
            node = &forest->nodes[node->next[inputs >> node->input & 1]];
        votes += node->answer;
    }
    return (double)votes / FOREST_TREES;
}
