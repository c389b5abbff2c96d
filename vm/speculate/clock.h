/* vm/speculate/clock.h - the time that steers speculation and nothing else: the host's, or in a
 * simulation or in lockstep the sum of the prices of the main run's work.
 *
 * Both are kept by the same calls, so a real run measures the costs that a simulation assumes.
 */
#ifndef ASCVM_VM_SPECULATE_CLOCK_H
#define ASCVM_VM_SPECULATE_CLOCK_H

#include "vm/speculate/policy/costs.h"

#include <time.h>

static inline uint64_t host_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return SECONDS(now.tv_sec) + (uint64_t)now.tv_nsec;
}

struct clock {
    const struct costs *costs;
    bool is_virtual;
    uint64_t virtual_now;
    uint64_t charged[COST_COUNT]; /* the rest of the virtual time was spent waiting */
    /* What the host took. */
    uint64_t nanoseconds[COST_COUNT];
    uint64_t units[COST_COUNT];
};

static inline uint64_t clock_now(const struct clock *clock)
{
    return clock->is_virtual ? clock->virtual_now : host_nanoseconds();
}

/* Notes a measurement made elsewhere. */
void clock_measure(struct clock *clock, enum cost cost, uint64_t units, uint64_t nanoseconds);
/* The main run has done `units` of this work since `start`. Returns the time now. */
uint64_t clock_charge(struct clock *clock, enum cost cost, uint64_t units, uint64_t start);

#endif
