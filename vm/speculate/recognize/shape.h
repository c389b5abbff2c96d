/* vm/speculate/recognize/shape.h - what a loop's code says about it: where it ends, and when. */
#ifndef ASCVM_VM_SPECULATE_RECOGNIZE_SHAPE_H
#define ASCVM_VM_SPECULATE_RECOGNIZE_SHAPE_H

#include "vm/speculate/recognize/cycles.h"

enum { MAX_EXITS = 16 };

/* A loop that closes through an indirect jump, as in an interpreter, has no cycle and no exits. */
struct shape {
    const struct cycle *cycle;
    bool is_no_loop;   /* nothing but a return leads back to it, as to the target of a tail call */
    bool is_rare_path; /* some iterations of the cycle do not pass the head */
    bool recurses;     /* its body calls its own function */
    guest_addr last_branch; /* the furthest one back to the head; or 0 */
    guest_addr after_test;  /* where it goes on if it does not take its usual exit; or 0 */
    unsigned exit_count;
    guest_addr exits[MAX_EXITS];    /* the usual one first */
    const struct instruction *test; /* decides on that exit in every iteration; or NULL */
};

/* It lasts as long as `cycles`. */
struct shape shape_read(struct cycles *cycles, guest_addr head);

bool shape_exits_at(const struct shape *shape, guest_addr address);

/* What the test would find in this state: a number that is near zero when the loop ends. */
int64_t shape_distance(const struct shape *shape, const struct state *state);

#endif
