/* vm/speculate/policy/costs.h - the one table of prices: what each step of speculation takes.
 *
 * A simulation's time is their sum. A real run goes by them where it cannot measure, and reports
 * what it did measure under the same names.
 */
#ifndef ASCVM_VM_SPECULATE_POLICY_COSTS_H
#define ASCVM_VM_SPECULATE_POLICY_COSTS_H

#include "vm/speculate/policy/settings.h"

#include <stdint.h>

#define MICROSECONDS(count) ((uint64_t)(count)*1000)
#define MILLISECONDS(count) ((uint64_t)(count)*1000000)
#define SECONDS(count) ((uint64_t)(count)*1000000000)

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
    COST_POST,
    COST_SPAWN,
    COST_START,
    COST_PROBE,
    COST_WATCH,
    COST_PROXY,
    COST_RECALLED_LINE,
    COST_CLAIM,
    COST_LOGGED_LINE,
    COST_COUNT
};

/* Nanoseconds for one of each. */
struct costs {
    double of[COST_COUNT];
};

extern const struct named_number cost_table[COST_COUNT + 1];
extern const struct costs unicorn_costs, native_costs;

static inline uint64_t cost_of(const struct costs *costs, enum cost cost, uint64_t units)
{
    return (uint64_t)(costs->of[cost] * (double)units);
}

#endif
