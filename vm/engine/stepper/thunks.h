/* vm/engine/stepper/thunks.h - runs guest instructions on the host processor.
 *
 * For each of its instructions, a thunk loads the registers that it names, runs it with its memory
 * operand moved elsewhere, and stores the registers back. So the state is whole between any two.
 */
#ifndef ASCVM_VM_ENGINE_STEPPER_THUNKS_H
#define ASCVM_VM_ENGINE_STEPPER_THUNKS_H

#include "vm/code/flow.h"

#include <ucontext.h>

enum { THUNK_OPERAND_BYTES = 1024 };

struct thunks;

/* NULL if the host gives no executable memory. */
struct thunks *thunks_create(void);
void thunks_destroy(struct thunks *thunks);

/* A substitute for a memory operand. */
uint8_t *thunks_operand(struct thunks *thunks);

/* Runs one instruction, with its memory operand at `operand`. Returns 0, or the signal that it
 * raised, with `registers` as the processor leaves them then. */
int thunks_run(struct thunks *thunks, struct instruction *instruction, struct registers *registers,
               uint8_t *operand);

/* Instructions in a row that share a thunk. Only the last may branch. */
struct batch {
    const struct instruction *instructions;
    uint32_t count;
    bool uses_mxcsr;
    struct lane_use use;

    /* Kept for a worker: what the batch last did to the tags of the registers. */
    struct batch_flow {
        bool known;
        bool folds_counters;
        bool allowed; /* no instruction needs more than to be run */
        uint32_t escaped;
        struct flow_state before;
        struct flow_state after;
    } flow;
};

/* Finds the memory operand of an instruction in a batch. NULL ends the batch before it. It runs
 * under the guest's MXCSR and x87 state, so it may use no floating point. */
struct locator {
    uint8_t *(*locate)(void *context, const struct instruction *instruction);
    void *context;
};

bool thunks_can_batch(const struct instruction *instruction);

/* The longest batch among the `count` instructions from `first`, of which it can batch the first.
 * It lasts until the next thunk is made. */
struct batch *thunks_batch(struct thunks *thunks, struct instruction *first, uint32_t count);

/* Runs it up to `rounds` times while it branches to its own start, and stops before an instruction
 * that would fault. Advances rip, and returns how many instructions ran. Reading MXCSR is slow, so
 * the guest's stays in the processor, and no floating point may be used, until `thunks_settle`. */
uint64_t thunks_run_batch(struct thunks *thunks, const struct batch *batch,
                          struct registers *registers, struct locator locator, uint32_t rounds);
void thunks_settle(struct thunks *thunks, struct registers *registers);

/* For a signal handler. True if a thunk raised the signal; it then returns to its caller. */
bool thunks_catch(struct thunks *thunks, int signal, ucontext_t *context);

/* Between `registers` and the host's x87 unit. Saving leaves the unit as C code expects it. */
void x87_load(const struct x87 *x87);
void x87_save(struct x87 *x87);

#endif
