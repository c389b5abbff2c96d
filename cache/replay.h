/* cache/replay.h - does the arithmetic that a worker logged, in its order, on the true values. */
#ifndef ASCVM_CACHE_REPLAY_H
#define ASCVM_CACHE_REPLAY_H

#include "cache/entry.h"

enum replay_outcome { REPLAY_REFUSED, REPLAY_DONE, REPLAY_LEAVES_STORES };

/* Fills `results`, one for each step, under the state's MXCSR. Refuses a replay that loads from
 * unreadable memory, raises an exception outside `quiet_exceptions`, or meets two different NaNs,
 * of which version 1 recordings keep another than the processor does. */
enum replay_outcome replay_run(const struct replay_step *steps, size_t count,
                               const struct state *state, uint64_t quiet_exceptions,
                               uint64_t *results);

static inline unsigned replay_step_width(const struct replay_step *step)
{
    return step->form & STEP_WIDE ? 8 : 4;
}

/* The bytes that a step stores, at the address that is its result; 0 for most. */
static inline unsigned replay_stored_bytes(const struct replay_step *step)
{
    return step->operation == OPERATION_STORE ? replay_step_width(step) : 0;
}

/* Turns a replayed flow into a fold if it only ever takes one kind of integer extreme. */
void replay_fold_extreme(struct flow *flow, const struct replay_step *steps);
/* False if no flow uses the steps, and they can neither store, fault nor raise an exception. */
bool replay_is_needed(const struct entry_parts *parts);

#endif
