/* vm/analysis/nests/features.h - counts that describe a loop's code, and from them a guess at
 * whether speculating on it will pay. After "Categorization of Program Regions for Agile
 * Compilation". */
#ifndef ASCVM_VM_ANALYSIS_NESTS_FEATURES_H
#define ASCVM_VM_ANALYSIS_NESTS_FEATURES_H

#include "learners/forest.h"
#include "vm/speculate/recognize/cycles.h"

enum feature {
    FEATURE_DEPTH,
    FEATURE_ARITHMETIC,
    FEATURE_LOGIC,
    FEATURE_BRANCHES,
    FEATURE_ARRAYS,
    FEATURE_SCALARS,
};

extern const char *const feature_names[FOREST_FEATURES];

/* The functions that it calls directly count as part of it. */
void features_count(struct cycles *cycles, const struct cycle *cycle,
                    uint32_t features[FOREST_FEATURES]);

/* The share of the built-in forest's trees that call such a loop easy. */
double features_ease(const uint32_t features[FOREST_FEATURES]);

#define LEAST_EASE 0.5 /* of an easy loop */

#endif
