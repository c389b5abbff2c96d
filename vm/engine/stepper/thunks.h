/* vm/engine/stepper/thunks.h - runs one guest instruction on the host processor.
 *
 * A thunk loads the registers that its instruction names, runs it with its memory operand moved to
 * a buffer, and stores the registers back.
 */
#ifndef ASCVM_VM_ENGINE_STEPPER_THUNKS_H
#define ASCVM_VM_ENGINE_STEPPER_THUNKS_H

#include "vm/code/instruction.h"

#include <ucontext.h>

enum { THUNK_OPERAND_BYTES = 1024 };

struct thunks;

/* NULL if the host gives no executable memory. */
struct thunks *thunks_create(void);
void thunks_destroy(struct thunks *thunks);

/* The stand-in for the memory operand. */
uint8_t *thunks_operand(struct thunks *thunks);

/* Returns 0, or the signal that the instruction raised, with `registers` unchanged. */
int thunks_run(struct thunks *thunks, struct instruction *instruction, struct registers *registers);

/* For a signal handler. True if a thunk raised the signal; it then returns to its caller. */
bool thunks_catch(struct thunks *thunks, int signal, ucontext_t *context);

/* Between `registers` and the host's x87 unit. Saving leaves the unit as C code expects it. */
void x87_load(const struct x87 *x87);
void x87_save(struct x87 *x87);

#endif
