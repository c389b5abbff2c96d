/* vm/analysis/nests/frames.h - the calls in progress, without symbols, frame pointers or unwind
 * tables.
 *
 * A function's return address is where rsp will point once it reaches a `ret`, so the stack
 * instructions on a way there are carried out on a copy of rsp and rbp.
 */
#ifndef ASCVM_VM_ANALYSIS_NESTS_FRAMES_H
#define ASCVM_VM_ANALYSIS_NESTS_FRAMES_H

#include "vm/speculate/recognize/cycles.h"

enum { MAX_FRAMES = 48 };

struct frame {
    const struct spot *spot; /* where the function goes on */
    guest_addr rsp;
};

/* Innermost first. */
struct frames {
    unsigned count;
    struct frame at[MAX_FRAMES];
};

struct unwinder;

struct unwinder *unwinder_create(const struct state *state, struct cycles *cycles);
void unwinder_destroy(struct unwinder *unwinder);

/* Ends early at a function that never returns. There is always one frame. */
void unwind(struct unwinder *unwinder, struct frames *frames);

#endif
