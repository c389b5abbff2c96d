/* vm/speculate/clock.h - the time that steers speculation and nothing else: the host's, or in a
 * simulation the sum of what the main run's work is taken to cost.
 *
 * Both are kept by the same calls, so a real run measures every cost that a simulation assumes.
 */
#ifndef ASCVM_VM_SPECULATE_CLOCK_H
#define ASCVM_VM_SPECULATE_CLOCK_H

#include "vm/engine/engine.h"

#include <time.h>

#define MICROSECONDS(count) ((uint64_t)(count)*1000)
#define MILLISECONDS(count) ((uint64_t)(count)*1000000)
#define SECONDS(count) ((uint64_t)(count)*1000000000)

static inline uint64_t host_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return SECONDS(now.tv_sec) + (uint64_t)now.tv_nsec;
}

/* docs/studies.md says what each is for. */
enum cost {
    COST_INSTRUCTION,
    COST_LOOKUP,
    COST_COMMIT_LINE,
    COST_THAW,
    COST_PREDICT,
    COST_LATENCY,
    COST_WARM_UP,
    COST_TRACKED_INSTRUCTION,
    COST_TRACKED_LINE,
    COST_STUDIED_INSTRUCTION,
    COST_STITCHED_LINE,
    COST_COUNT
};

extern const char *const cost_names[COST_COUNT];

/* Nanoseconds for one of each. */
struct costs {
    double of[COST_COUNT];
};

struct costs costs_default(enum engine_kind engine);
/* Changes the costs in a list such as "latency=500,instruction=0.3". */
bool costs_parse(const char *list, struct costs *costs, GError **error);

static inline uint64_t cost_of(const struct costs *costs, enum cost cost, uint64_t units)
{
    return (uint64_t)(costs->of[cost] * (double)units);
}

struct clock {
    const struct costs *costs;   /* NULL for the host's time */
    const struct costs *nominal; /* NULL unless the host's time must not steer */
    uint64_t virtual_now;
    uint64_t charged[COST_COUNT]; /* the rest of the virtual time was spent waiting */
    /* What the host took. */
    uint64_t nanoseconds[COST_COUNT];
    uint64_t units[COST_COUNT];
};

static inline uint64_t clock_now(const struct clock *clock)
{
    return clock->costs ? clock->virtual_now : host_nanoseconds();
}

/* The time that choices go by, for `units` of work that took `measured`. */
static inline uint64_t clock_steering(const struct clock *clock, enum cost cost, uint64_t units,
                                      uint64_t measured)
{
    return clock->nominal ? cost_of(clock->nominal, cost, units) : measured;
}

/* Notes a measurement made elsewhere. */
void clock_measure(struct clock *clock, enum cost cost, uint64_t units, uint64_t nanoseconds);
/* The main run has done `units` of this work since `start`. Returns the time now. */
uint64_t clock_charge(struct clock *clock, enum cost cost, uint64_t units, uint64_t start);

#endif
