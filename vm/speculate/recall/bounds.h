/* vm/speculate/recall/bounds.h - finds the words that a loop only compares with.
 *
 * Within a run such a word holds still, so nothing is gained by tagging it. Tagged, it becomes a
 * guard, and the entry also serves a run with another bound.
 */
#ifndef ASCVM_VM_SPECULATE_RECALL_BOUNDS_H
#define ASCVM_VM_SPECULATE_RECALL_BOUNDS_H

#include "vm/engine/segment.h"

enum { MAX_BOUNDS = 32 };

struct bound {
    guest_addr address;
    uint32_t halves;
    enum { BOUND_ON_TRIAL, BOUND_PROVEN, BOUND_REJECTED } verdict;
};

/* Starts as zeros. */
struct bounds {
    struct bound words[MAX_BOUNDS];
    unsigned count;
};

/* Adds what the plan lacks and has room for. */
void bounds_extend_plan(const struct bounds *bounds, struct carry_plan *plan, bool on_trial_too);
/* From an entry that was made with all of them. True if it put new words on trial. */
bool bounds_learn(struct bounds *bounds, const struct entry *entry, guest_addr rsp);

#endif
