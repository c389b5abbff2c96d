/* vm/engine/unicorn/suspects.h - the instructions that Unicorn must not run. */
#ifndef ASCVM_VM_ENGINE_UNICORN_SUSPECTS_H
#define ASCVM_VM_ENGINE_UNICORN_SUSPECTS_H

#include "vm/code/instruction.h"

/* True if Unicorn 2.0.1 refuses it, miscomputes it, or holds none of the state that it needs. */
bool unicorn_cannot_run(const struct instruction *instruction);

/* True if it faults on an unaligned operand, which Unicorn lets pass, and may have one. */
bool unicorn_may_miss_fault(const struct instruction *instruction);

#endif
