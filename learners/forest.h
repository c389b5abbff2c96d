/* learners/forest.h - a random forest that answers yes or no about a few counts.
 *
 * Each count is compared with some of its quantiles, and the trees are grown over those bits.
 */
#ifndef ASCVM_LEARNERS_FOREST_H
#define ASCVM_LEARNERS_FOREST_H

#include "learners/trees.h"

enum { FOREST_FORMAT = 1, FOREST_FEATURES = 6, FOREST_THRESHOLDS = 5, FOREST_TREES = 31 };

struct forest_example {
    uint32_t features[FOREST_FEATURES];
    bool answer;
};

struct random_forest {
    uint32_t thresholds[FOREST_FEATURES][FOREST_THRESHOLDS];
    uint32_t roots[FOREST_TREES];
    uint32_t node_count;
    const struct tree_node *nodes;
};

/* There must be an example. The same ones give the same forest, which the caller frees. */
struct random_forest *forest_train(const struct forest_example *examples, size_t count);

/* The share of the trees that say yes. */
double forest_vote(const struct random_forest *forest, const uint32_t features[FOREST_FEATURES]);

#endif
