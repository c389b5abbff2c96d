/* vm/code/counted_loop.h - an innermost loop whose accesses can be foretold at its head.
 *
 * It lies in one piece of code, branches only forward or back to its head, and leaves by a test of
 * linear values that every iteration makes. So the registers at the head bound its iterations, and
 * each *walk* covers an area that is known before the loop runs. A bound that is loaded from memory
 * may change, so it gives only a guess.
 */
#ifndef ASCVM_VM_CODE_COUNTED_LOOP_H
#define ASCVM_VM_CODE_COUNTED_LOOP_H

#include "vm/code/blocks.h"
#include "vm/code/linear.h"

/* An access that moves by the same stride in each iteration. */
struct walk {
    struct linear_access first;
    struct linear stride;
    bool follows_test; /* so the last iteration does not make it */
    guest_addr site;   /* the first of its instructions */
};

struct counted_loop {
    struct range range; /* of its code, from the head on */
    GArray *walks;
    GHashTable *walk_of; /* instruction's address -> 1 + the index of its operand's walk */

    /* It goes on while `distance`, which moves by `step`, stands in this relation to zero. */
    struct linear distance, step;
    unsigned width; /* of the test, in bytes */
    enum { WHILE_DIFFERENT, WHILE_BELOW, WHILE_ABOVE } relation;
    bool or_equal, is_signed;
    /* The side of an ordered test that holds still. Near the end of its range the other may wrap.
     */
    struct linear bound;
    bool bound_is_right;
    struct linear_access loaded_bound; /* it is added to `bound`, unless its width is 0 */
};

/* NULL if the code at `head` is no such loop. */
struct counted_loop *counted_loop_read(struct code *code, guest_addr head);
void counted_loop_free(struct counted_loop *loop);

/* True if a branch from within it to `target` stays in it. */
static inline bool counted_loop_continues(const struct counted_loop *loop, guest_addr from,
                                          guest_addr target)
{
    return target == loop->range.start || (target > from && target < loop->range.end);
}

/* The values from `low` on, modulo the test's width. */
struct span {
    uint64_t low, count;
};

struct trip_count {
    uint64_t most; /* iterations */
    /* That holds for the same step, and any distance and bound in these. Where the test is for a
     * difference, the distance must also be a whole number of steps from its `low`. */
    struct span distances, bounds;
};

/* False if it may never end. `loaded` is the value of its loaded bound, or 0. */
bool counted_loop_trips(const struct counted_loop *loop, const uint64_t gprs[GPR_COUNT],
                        uint64_t loaded, struct trip_count *trips);

#endif
