/* vm/code/roles.h - what each value that a loop carries is to it: an index, a sum, a recurrence. */
#ifndef ASCVM_VM_CODE_ROLES_H
#define ASCVM_VM_CODE_ROLES_H

#include "vm/code/nest.h"

void roles_assign(struct nest *nest);

/* The set of the nest's sites that `start` feeds, or is fed by, however indirectly. It holds
 * `start`, and is the caller's. */
GHashTable *sites_reached(const struct nest *nest, const struct site *start, bool forward);

#endif
