#ifndef ASCVM_VM_PC_PC_H
#define ASCVM_VM_PC_PC_H

/* vm/pc/pc.h - the whole machine without Linux: a processor in ring 0, memory, a serial port and a
 * timer. It uses the kernel only as its clock and its door to the host. */
#include "vm/engine/engine.h"
#include "vm/linux/kernel.h"

struct pc;

bool pc_recognizes(struct kernel *kernel, const char *path);
/* Loads an image into the kernel's first space. */
struct pc *pc_create(struct kernel *kernel, const char *path, char *const *arguments,
                     GError **error);
void pc_destroy(struct pc *pc);
void pc_attach(struct pc *pc, struct engine *engine);

/* These are as the kernel's. The run's end is set there. */
struct space *pc_next(struct pc *pc);
uint64_t pc_horizon(struct pc *pc);
void pc_run_system_instruction(struct pc *pc, const struct instruction *instruction);
void pc_fault(struct pc *pc, const struct instruction *instruction, struct fault fault);

/* Why the machine stopped, unless it exited. Borrowed, and may be NULL. */
const char *pc_problem(const struct pc *pc);

#endif
