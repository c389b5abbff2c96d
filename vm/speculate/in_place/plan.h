/* vm/speculate/in_place/plan.h - guesses a loop's sweeps from the accesses of two iterations, after
 * APOLLO: each area is taken to move by the same step in every iteration. */
#ifndef ASCVM_VM_SPECULATE_IN_PLACE_PLAN_H
#define ASCVM_VM_SPECULATE_IN_PLACE_PLAN_H

#include "vm/engine/in_place/claims.h"

/* Iterations count from the first of the two. */
struct plan {
    struct grants grants; /* without a share */
    /* The first iteration that would write what those two used, as a pivot row's does. */
    uint64_t barrier;
    uint64_t swept_bytes, scratch_bytes; /* that one iteration writes */
    uint64_t carried_bytes; /* of the areas that the first wrote, and the second began by reading */
};

/* Those that copies would have to track in an iteration. A stack frame costs them little. */
static inline uint64_t plan_bytes(const struct plan *plan)
{
    return plan->swept_bytes + plan->scratch_bytes - MIN(plan->scratch_bytes, PAGE_BYTES);
}

/* Each sample is an array of needs. False if iterations seem to depend on their neighbours; the
 * bytes are then still given. */
bool plan_from_samples(struct plan *plan, GArray *const samples[2]);

/* Makes workers keep the area private. False if there is no room. */
bool plan_add_scratch(struct plan *plan, struct area area);

/* Roughly what the sampled iteration wrote. */
uint64_t sample_written_bytes(const GArray *sample);

#endif
