/* vm/vm.h - runs one program from start to end, and reports on the run. */
#ifndef ASCVM_VM_VM_H
#define ASCVM_VM_VM_H

#include "vm/linux/kernel.h"
#include "vm/speculate/speculator.h"

struct vm_options {
    struct kernel_options kernel;
    struct speculation_options speculation;
    bool plain;
    const char *at; /* an address or a symbol; NULL for none */
    uint64_t max_instructions;
};

enum vm_stop {
    VM_EXITED,
    VM_SIGNALLED,
    VM_INSTRUCTION_LIMIT,
    VM_MEMORY_LIMIT,
    VM_INTERRUPTED, /* by a signal sent to ascvm */
    VM_FAILED,
};

struct vm_outcome {
    enum vm_stop stop;
    int exit_status;
    char *message; /* for the user, or NULL; owned by the caller */
};

struct vm {
    struct vm_options options;
    struct memory *memory;
    struct kernel *kernel;
    struct task *task;
    struct engine *engine;
    struct speculator *speculator; /* NULL in a plain run */
};

/* Both lists end with NULL. */
struct vm *vm_create(const struct vm_options *options, const char *path, char *const *arguments,
                     char *const *environment, GError **error);
void vm_destroy(struct vm *vm);

struct vm_outcome vm_run(struct vm *vm);

/* Ends the run soon, as if by `signal`. Safe in a signal handler. */
void vm_interrupt(struct vm *vm, int signal);

#endif
