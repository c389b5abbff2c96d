/* vm/analysis/nests/roles.h - what each value that a loop carries is to it: an index, a sum, a
 * recurrence. */
#ifndef ASCVM_VM_ANALYSIS_NESTS_ROLES_H
#define ASCVM_VM_ANALYSIS_NESTS_ROLES_H

#include "vm/analysis/nests/feeding.h"

void roles_assign(struct nest *nest);

#endif
