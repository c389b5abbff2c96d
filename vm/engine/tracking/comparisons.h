/* vm/engine/tracking/comparisons.h - turns what a source was compared with into a guard. */
#ifndef ASCVM_VM_ENGINE_TRACKING_COMPARISONS_H
#define ASCVM_VM_ENGINE_TRACKING_COMPARISONS_H

#include "cache/entry.h"
#include "vm/code/flow.h"

enum { COMPARED_WIDE = 1, COMPARED_AS_FLOAT = 2, COMPARED_IN_SUM = 4, WAYS_TO_COMPARE = 6 };

struct extremes {
    uint64_t least;
    uint64_t greatest;
};

/* Values are zero-extended. */
struct neighbours {
    uint64_t guess;
    uint64_t own; /* the tagged side of the latest comparison: the guess, or a sum */
    /* Of (other side - own), modulo 2^64. They are the nearest values above and below. */
    struct extremes differences;
    struct extremes sums;
};

struct comparisons {
    struct neighbours of[MAX_SOURCES][WAYS_TO_COMPARE];
};

void comparisons_begin(struct comparisons *comparisons, const uint32_t *source_values,
                       unsigned source_count);

/* Where a guarded instruction is noted. */
struct neighbours *comparisons_for(struct comparisons *comparisons,
                                   const struct instruction *instruction,
                                   const struct flow_effect *effect);
void neighbours_add(struct neighbours *neighbours, uint64_t own, uint64_t other);

/* Fills in all of the guard but its address. False if the source was not compared in that way. */
bool comparisons_guard(const struct comparisons *comparisons, unsigned source, unsigned way,
                       struct guard *guard);

#endif
