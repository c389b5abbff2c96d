/* vm/vm.h - runs one program from start to end, and reports on the run. */
#ifndef ASCVM_VM_VM_H
#define ASCVM_VM_VM_H

#include "vm/findings.h"
#include "vm/pc/pc.h"
#include "vm/tracing/tracer.h"

#define ASCVM_VERSION "0.1.0"

struct vm;
struct runner;

/* Takes charge of how the pieces of a run are executed: a debugger, an analysis, a relaxed model.
 */
struct driver {
    void *context;
    /* Runs the runner's space for at most `horizon` instructions, and counts them with
     * `kernel_count`. It may call `vm_advance`. Setting `error` ends the run. */
    struct stop (*advance)(void *context, struct vm *vm, struct runner *runner, uint64_t horizon,
                           GError **error);
    /* Is told before the runner loses its program, and at the end of the run. May be NULL. */
    void (*program_ends)(void *context, struct vm *vm, struct runner *runner);
};

struct vm_options {
    /* What is run. Both lists end with NULL. */
    char *path;
    char **arguments;
    char **environment;
    struct kernel_options kernel;
    uint64_t max_instructions;
    bool freestanding;

    struct speculation_options speculation;
    bool plain;
    bool tracked;
    bool lists_loops;
    const char *at; /* an address or a symbol; NULL for none */

    /* Each may be NULL. */
    const char *model_path;
    const char *trace_path;
    const char *record_path;
    const struct container *replay;
    struct trace_options trace;
    struct driver driver; /* `advance` may be NULL */
};

enum vm_stop {
    VM_EXITED,
    VM_SIGNALLED,
    VM_INSTRUCTION_LIMIT,
    VM_MEMORY_LIMIT,
    VM_DEADLOCK,
    VM_INTERRUPTED, /* by a signal sent to ascvm */
    VM_FAILED,
};

struct vm_outcome {
    enum vm_stop stop;
    int exit_status;
    char *message;  /* for the user, or NULL; owned by the caller */
    int own_signal; /* one that was sent to ascvm, and that ended the program; or 0 */
};

/* What runs one space. */
struct runner {
    struct space *space;
    struct engine *engine;
    struct speculator *speculator; /* NULL in a plain run, and while there is a tracer */
    struct speculation_options options;
    uint64_t close_calls;   /* system calls in a row, with few instructions between */
    uint64_t program_start; /* the space's count */
};

struct vm {
    struct vm_options options;
    struct kernel *kernel;
    struct pc *pc; /* NULL unless the program is freestanding */
    char program_hash[STATE_HASH_DIGITS + 1];
    struct trained_model *trained;
    struct tracer *tracer;        /* NULL once the trace is complete */
    struct output *trace_file;    /* which gets its name only when the run ends */
    struct log_writer *recording; /* NULL unless one is being written */
    GPtrArray *runners;
    struct engine *volatile engine; /* the one that runs */
    bool has_called_kernel;
    bool has_reported_workers;
    bool has_ended;
    char *fault_text; /* about the fault that ended the first process */
    struct findings findings;
};

/* What the options point to must outlast the run. */
struct vm *vm_create(const struct vm_options *options, GError **error);
void vm_destroy(struct vm *vm);

/* Also completes the trace and the recording, or checks the replay. */
struct vm_outcome vm_run(struct vm *vm);

/* For a driver: does what the run would do without one, or with `plain` leaves speculation out. */
struct stop vm_advance(struct vm *vm, struct runner *runner, uint64_t horizon, bool plain);
/* False if the runner's speculation has failed in a way that ends the run. */
bool vm_check_speculation(struct vm *vm, struct runner *runner, GError **error);
/* NULL unless the runner's space is being traced. */
struct tracer *vm_tracer_of(const struct vm *vm, const struct runner *runner);

/* Passes on a signal that was sent to ascvm. Safe in a signal handler. */
void vm_interrupt(struct vm *vm, int signal);

#endif
