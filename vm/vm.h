/* vm/vm.h - runs one program from start to end, and reports on the run. */
#ifndef ASCVM_VM_VM_H
#define ASCVM_VM_VM_H

#include "vm/linux/kernel.h"
#include "vm/speculate/speculator.h"
#include "vm/tracer.h"

#define ASCVM_VERSION "0.1.0"

struct vm_options {
    /* What is run. Both lists end with NULL. */
    char *path;
    char **arguments;
    char **environment;
    struct kernel_options kernel;
    uint64_t max_instructions;

    struct speculation_options speculation;
    bool plain;
    bool tracked;
    const char *at; /* an address or a symbol; NULL for none */

    /* Each may be NULL. */
    const char *model_path;
    const char *trace_path;
    const char *record_path;
    const struct container *replay;
    struct trace_options trace;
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
    struct preset *preset;
    struct tracer *tracer;         /* NULL once the trace is complete */
    struct speculator *speculator; /* NULL in a plain run, and while there is a tracer */
};

/* What the options point to must outlast the run. */
struct vm *vm_create(const struct vm_options *options, GError **error);
void vm_destroy(struct vm *vm);

/* Also completes the trace and the recording, or checks the replay. */
struct vm_outcome vm_run(struct vm *vm);

/* Ends the run soon, as if by `signal`. Safe in a signal handler. */
void vm_interrupt(struct vm *vm, int signal);

#endif
