#include "vm/speculate/policy/costs.h"

/* The name, the default engine's price, the native engine's, and what one is paid for. They are
 * from `make bench ONLY=costs`. */
#define COST_TABLE(X)                                                                              \
    X(INSTRUCTION, "instruction", 0.79, 0.086, "The main run executes an instruction")             \
    X(LOOKUP, "lookup", 1200, 990, "It observes a state")                                          \
    X(COMMIT_LINE, "commit_line", 19, 16, "It commits a 64-byte line of an entry")                 \
    X(THAW, "thaw", 9400, 9800, "It first writes to a frozen page")                                \
    X(POST, "post", 1200, 1200, "It posts a job")                                                  \
    X(PROBE, "probe", 1500, 1500, "It stops at a probe")                                           \
    X(WATCH, "watch", 100000, 50000, "It turns to another loop")                                   \
    X(SPAWN, "spawn", 240000, 210000, "A process forks a worker")                                  \
    X(START, "start", 1070000, 340000, "A new worker makes its engine")                            \
    X(PROXY, "proxy", 6500, 5600, "It has a worker run its own segment")                           \
    X(RECALLED_LINE, "recalled_line", 63, 28, "It reads a line of a stored entry")                 \
    X(CLAIM, "claim", 120, 120, "It or a worker asks for a claim, while segments are in place")    \
    X(LOGGED_LINE, "logged_line", 2, 2, "A worker logs a line for undoing, or it undoes one")      \
    X(LATENCY, "latency", 300, 160, "A message passes between two cores")                          \
    X(PREDICT, "predict", 3000, 2900, "A worker predicts its start")                               \
    X(WARM_UP, "warm_up", 410000, 85000, "A worker begins its first job in a loop")                \
    X(TRACKED_INSTRUCTION, "tracked_instruction", 0.85, 0.092, "A worker executes an instruction") \
    X(TRACKED_LINE, "tracked_line", 740, 120, "It tracks a line of an entry")                      \
    X(STUDIED_INSTRUCTION, "studied_instruction", 120, 140, "It follows one for a slice")          \
    X(STITCHED_LINE, "stitched_line", 38, 30, "It stitches a line")

/* Speeds are divided by, and are multiplied by large counts. */
#define IS_SPEED(id) (COST_##id == COST_INSTRUCTION || COST_##id == COST_TRACKED_INSTRUCTION)

#define SETTING(id, name, unicorn, native, reason)                                                 \
    [COST_##id] = {name, IS_SPEED(id) ? 0.01 : 0, IS_SPEED(id) ? 1e6 : 1e9, reason},
#define UNICORN(id, name, unicorn, ...) [COST_##id] = (unicorn),
#define NATIVE(id, name, unicorn, native, ...) [COST_##id] = (native),

const struct named_number cost_table[COST_COUNT + 1] = {COST_TABLE(SETTING)};
const struct costs unicorn_costs = {{COST_TABLE(UNICORN)}};
const struct costs native_costs = {{COST_TABLE(NATIVE)}};
