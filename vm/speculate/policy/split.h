/* vm/speculate/policy/split.h - how a wave of jobs that run in place is cut.
 *
 * Grants are fixed for a wave, so the next waits for its end, and all its parts should end
 * together. One wave for a whole visit leaves each core the same rows as in the visit before, still
 * in its cache.
 */
#ifndef ASCVM_VM_SPECULATE_POLICY_SPLIT_H
#define ASCVM_VM_SPECULATE_POLICY_SPLIT_H

#include "vm/speculate/policy/policy.h"

struct sweep_outlook {
    uint64_t barrier;     /* the position that the wave must not pass */
    uint64_t swept_bytes; /* for each iteration */
    /* A worker's iterations in the time of one of the main run's, with all that delays it. */
    double efficiency;
    bool may_be_cold; /* translating takes time, as it does not in a simulation */
};

/* The main run keeps the iterations up to `first_job`, and `jobs` share the rest evenly. */
struct split {
    uint64_t first_job, end; /* positions */
    unsigned jobs;           /* 0 if there should be none */
    double time;
};

struct split policy_split(const struct outlook *outlook, struct sweep_outlook sweep);

#endif
