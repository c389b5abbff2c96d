/* vm/engine/unicorn/suspects.h - the instructions that Unicorn must not run. */
#ifndef ASCVM_VM_ENGINE_UNICORN_SUSPECTS_H
#define ASCVM_VM_ENGINE_UNICORN_SUSPECTS_H

#include "vm/code/instruction.h"

/* True if Unicorn 2.0.1 refuses it, miscomputes it, or holds none of the state that it needs. */
bool unicorn_cannot_run(const struct instruction *instruction);

/* True if Unicorn's SSE arithmetic is wrong under this MXCSR. */
bool unicorn_cannot_honour(uint32_t mxcsr);

/* True if Unicorn may raise the inexact flag where the instruction asks not to. */
bool unicorn_overstates_inexact(const struct instruction *instruction);

#endif
