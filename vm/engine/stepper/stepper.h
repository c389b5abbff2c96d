/* vm/engine/stepper/stepper.h - runs instructions singly or in batches, precisely, tracked or not.
 *
 * Both engines hand it whatever they cannot do themselves, so faults, rare instructions and first
 * touches of a page mean the same in both.
 */
#ifndef ASCVM_VM_ENGINE_STEPPER_STEPPER_H
#define ASCVM_VM_ENGINE_STEPPER_STEPPER_H

#include "state/state.h"
#include "vm/code/blocks.h"
#include "vm/engine/cpu_model.h"
#include "vm/engine/in_place/claims.h"
#include "vm/engine/paging.h"
#include "vm/engine/stepper/thunks.h"
#include "vm/engine/tracking/tracker.h"

struct stepper {
    struct state *state;
    struct tracker *tracker; /* NULL in the main run */
    struct claims *claims;   /* NULL unless accesses are checked */
    struct code *code;
    struct thunks *thunks;
    enum cpu_model model;
    struct paging paging; /* used while the registers say WITH_PAGING */
    /* See `unicorn_quirks`: SSE then works as it does in Unicorn. */
    bool like_unicorn;

    /* Set when a step fails. */
    int signal;
    guest_addr fault_address;

    /* About the instruction being stepped. */
    struct instruction *instruction;
    struct range loads; /* roughly what it has accessed, for slicing */
    struct range stores;
    struct memory_tags loaded;
    struct flow_effect effect;
    bool flow_advanced;
};

/* Runs `block->instructions[index]`, which is at rip and is not KIND_SYSTEM. If it fails, an
 * untracked state is as the processor would leave it, and a tracked one is of no further use. */
bool stepper_step(struct stepper *stepper, struct block *block, uint32_t index);

/* Runs the instructions from `index` on for as long as they need no attention, and up to `rounds`
 * times if they end with a branch to the first. Returns how many ran, which may be none. */
uint64_t stepper_run_batch(struct stepper *stepper, struct block *block, uint32_t index,
                           uint32_t rounds);

/* Runs batches from the blocks at rip, for as long as `next` gives them and about `budget`
 * instructions. `next` may use no floating point. Returns how many ran, and may end in a block. */
int64_t stepper_run_chain(struct stepper *stepper, struct block *(*next)(void *context),
                          void *context, uint32_t budget);

/* Advances `flow` over an instruction, taking its load to be untagged. False if it moves a tag to
 * memory or must be folded, logged or guarded, which only a step can do. */
bool stepper_advance_flow(const struct stepper *stepper, const struct block *block, uint32_t index,
                          struct flow_state *flow, uint32_t *escaped);

/* If so, an x87 store may raise an exception that comes later, and leave memory as it was. */
static inline bool unmasks_x87_exceptions(const struct registers *registers)
{
    const unsigned masks = 0x3f;
    return (registers->x87.control & masks) != masks;
}

/* True if a worker treats the instruction as adding to a counter, given the register tags. */
bool stepper_folds_counter(const struct stepper *stepper, const struct flow_state *flow,
                           const struct block *block, uint32_t index);

/* The rest is for the stepper's own files. Each returns false on a fault. */
bool step_fault(struct stepper *stepper, int signal, guest_addr address);
bool step_load(struct stepper *stepper, guest_addr address, void *bytes, size_t size);
bool step_store(struct stepper *stepper, guest_addr address, const void *bytes, size_t size);
bool step_push(struct stepper *stepper, uint64_t value, size_t size);
bool step_on_host(struct stepper *stepper);
/* The same for an instruction whose memory operand is at `address`. */
bool step_with_operand(struct stepper *stepper, guest_addr address);
bool step_irregular(struct stepper *stepper);
bool step_emulated(struct stepper *stepper);
void step_set_gpr(struct registers *registers, unsigned gpr, uint64_t value, unsigned width);
/* A memory operand has already been loaded into the thunks' buffer. */
uint64_t step_operand_value(struct stepper *stepper, struct operand operand, size_t word);

/* carried.c: these two log the instruction in place of running it. */
bool step_deferred(struct stepper *stepper);
bool step_deferred_store(struct stepper *stepper, unsigned cursor);
void step_note_comparison(struct stepper *stepper);

/* For `like_unicorn`: the host's result, with Unicorn's choice between two NaNs. */
bool step_with_unicorn_nans(struct stepper *stepper);

#endif
