/* vm/relax/merge.h - joins what two chunks of a loop have done, as its plan says. */
#ifndef ASCVM_VM_RELAX_MERGE_H
#define ASCVM_VM_RELAX_MERGE_H

#include "vm/relax/plan.h"

/* Adds to `merged` the later chunk's changes from `before` to `after`, which are `size` bytes at
 * `address`, a multiple of 8. False if the earlier chunk has changed one of those bytes too, and
 * the plan cannot reconcile that. */
bool relaxed_merge(const struct relaxed_plan *plan, guest_addr address, size_t size,
                   const uint8_t *before, const uint8_t *after, uint8_t *merged);
/* The same for the registers, which both began with but for the inductions. */
bool relaxed_merge_registers(const struct relaxed_plan *plan, const struct registers *before,
                             const struct registers *after, struct registers *merged);

/* True if the two differ in a byte that the plan knows nothing of. */
bool relaxed_differs(const struct relaxed_plan *plan, guest_addr address, size_t size,
                     const uint8_t *one, const uint8_t *other);

#endif
