/* vm/engine/tracking/comparisons.h - turns what a source was compared with into a guard. */
#ifndef ASCVM_VM_ENGINE_TRACKING_COMPARISONS_H
#define ASCVM_VM_ENGINE_TRACKING_COMPARISONS_H

#include "cache/entry.h"
#include "vm/code/flow.h"

enum { COMPARED_WIDE = 1, COMPARED_AS_FLOAT = 2, WAYS_TO_COMPARE = 4 };

/* The extremes of (other value - guess), modulo 2^64, which are the nearest on either side. */
struct neighbours {
    uint64_t guess;
    uint64_t least_difference;
    uint64_t greatest_difference;
};

struct comparisons {
    struct neighbours of[MAX_SOURCES][WAYS_TO_COMPARE];
};

void comparisons_begin(struct comparisons *comparisons, const uint32_t source_values[MAX_SOURCES]);

/* Where a guarded instruction is noted. */
struct neighbours *comparisons_for(struct comparisons *comparisons,
                                   const struct instruction *instruction, unsigned source);
/* `other` is zero-extended. */
void neighbours_add(struct neighbours *neighbours, uint64_t other);

/* Fills in all of the guard but its address. False if the source was not compared in that way. */
bool comparisons_guard(const struct comparisons *comparisons, unsigned source, unsigned way,
                       struct guard *guard);

#endif
