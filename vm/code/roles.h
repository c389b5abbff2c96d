/* vm/code/roles.h - what each value that a loop carries is to it: an index, a sum, a recurrence. */
#ifndef ASCVM_VM_CODE_ROLES_H
#define ASCVM_VM_CODE_ROLES_H

#include "vm/code/feeding.h"

void roles_assign(struct nest *nest);

#endif
