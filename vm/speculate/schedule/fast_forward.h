/* vm/speculate/schedule/fast_forward.h - commits the best entry for the main run's state, and has
 * the loop's record and model learn from the hit or the miss. */
#ifndef ASCVM_VM_SPECULATE_SCHEDULE_FAST_FORWARD_H
#define ASCVM_VM_SPECULATE_SCHEDULE_FAST_FORWARD_H

#include "vm/speculate/in_place/sweeper.h"
#include "vm/speculate/schedule/window.h"

struct forwarding {
    bool has_skipped;
    bool has_left; /* the entry came to an exit of the loop, though it may end a little later */
    unsigned jobs; /* that were reached */
};

/* The main run is at a unit of the loop, which has just been observed. */
struct forwarding fast_forward(struct window *window, struct sweeper *sweeper, struct loop *loop);

#endif
