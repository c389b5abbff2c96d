#ifndef ASCVM_VM_OUTCOME_H
#define ASCVM_VM_OUTCOME_H

/* vm/outcome.h - how a run ended, in words. */
#include "vm/vm.h"

/* For a run whose kernel has set its end. */
struct vm_outcome outcome_of_end(const struct vm *vm);
struct vm_outcome outcome_of_instruction_limit(const struct vm *vm);
struct vm_outcome outcome_of_failure(const GError *error);

/* What follows the place in a message about a fault. The caller frees it. */
char *outcome_describe_fault(const struct instruction *instruction, const struct stop *fault,
                             bool may_be_freestanding);

#endif
