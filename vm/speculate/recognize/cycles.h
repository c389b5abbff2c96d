/* vm/speculate/recognize/cycles.h - the loops of a function, found in its code alone.
 *
 * A *cycle* is a strongly connected part of the flow graph. Without the edges to its head, what
 * remains falls into the cycles nested in it. Calls are taken to return, and indirect jumps to lead
 * nowhere. Code that is rewritten is not read again, so no run's exactness may rest on this.
 */
#ifndef ASCVM_VM_SPECULATE_RECOGNIZE_CYCLES_H
#define ASCVM_VM_SPECULATE_RECOGNIZE_CYCLES_H

#include "state/state.h"
#include "vm/code/instruction.h"

struct cycle {
    guest_addr head;
    const struct cycle *parent; /* in the same function, or NULL */
    unsigned depth;             /* 0 without a parent */
    GPtrArray *body;            /* its spots, those of nested cycles included */
    GArray *exits;              /* the addresses outside it that it branches to */
};

/* An instruction in the flow graph. */
struct spot {
    struct instruction instruction;
    struct spot *next[2]; /* by falling through, and by branching; each may be NULL */
    struct cycle *cycle;  /* the innermost, or NULL */

    uint32_t number, lowest; /* Tarjan's */
};

struct cycles;

struct cycles *cycles_create(const struct state *state);
void cycles_destroy(struct cycles *cycles);

/* Reads all the code that follows `address`, if it is new. The result lasts as long as `cycles`. */
const struct spot *cycles_spot(struct cycles *cycles, guest_addr address);

/* True if `inner`, which may be NULL, is `cycle` or lies in it. */
bool cycle_holds(const struct cycle *cycle, const struct cycle *inner);
const struct spot *cycle_head_spot(const struct cycle *cycle);
bool cycle_exits_at(const struct cycle *cycle, guest_addr address);

/* True if every way from its head back to its head leads through `address`. */
bool cycle_always_passes(const struct cycle *cycle, guest_addr address);

/* True if an iteration may read the register before it writes it. Vector registers are numbered
 * from GPR_COUNT. */
bool cycle_needs_register(const struct cycle *cycle, unsigned number);

/* True if the spot writes the register, and that value may last until the next iteration. */
bool cycle_hands_on(const struct cycle *cycle, const struct spot *writer, unsigned number);

/* One bit for each register with a lane in `lanes`, numbered in that way. */
static inline uint32_t registers_in(struct lanes lanes)
{
    return lanes_registers(lanes.gpr) | (uint32_t)lanes_registers(lanes.vector) << GPR_COUNT;
}

#endif
