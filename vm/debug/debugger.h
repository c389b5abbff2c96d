/* vm/debug/debugger.h - drives a run so that its first process halts for a debugger.
 *
 * A debugger only looks. It changes neither the state nor the order in which threads run.
 */
#ifndef ASCVM_VM_DEBUG_DEBUGGER_H
#define ASCVM_VM_DEBUG_DEBUGGER_H

#include "vm/debug/breakpoints.h"
#include "vm/vm.h"

struct halt {
    enum {
        HALT_AT_START,
        HALT_AFTER_EXEC,
        HALT_AFTER_STEP,
        HALT_AT_BREAKPOINT,
        HALT_BY_SIGNAL
    } why;
    int thread;
    int signal; /* SIGTRAP unless it is by a signal: a fault's, or SIGINT for the user's wish */
    struct breakpoint breakpoint;
};

struct order {
    enum { ORDER_CONTINUE, ORDER_STEP, ORDER_DETACH, ORDER_KILL } what;
    int thread; /* that is to step */
};

struct debugger_user {
    void *context;
    /* Returns when the run is to go on. */
    struct order (*halted)(void *context, struct halt halt);
    /* Asked every few milliseconds while it runs. */
    bool (*wants_halt)(void *context);
};

/* Fill in `user`; the rest starts as zeros. */
struct debugger {
    struct debugger_user user;
    struct vm *vm;
    struct breakpoints *breakpoints; /* NULL between programs, and once detached */
    GBytes *auxiliary_vector;        /* of the latest program; the owner frees it */
    struct order order;
    bool has_started;
    bool has_stepped; /* over an instruction that the kernel was to finish */
    uint64_t asked_at;
};

struct driver debugger_driver(struct debugger *debugger);

/* These are for a halt. The caller frees the array of ints. */
GArray *debugger_threads(const struct debugger *debugger);
/* NULL if there is no such thread. */
const struct registers *debugger_registers(const struct debugger *debugger, int thread);
bool debugger_add_breakpoint(struct debugger *debugger, struct breakpoint breakpoint);
void debugger_remove_breakpoint(struct debugger *debugger, struct breakpoint breakpoint);
/* What speculation has done so far in this program. */
struct tally debugger_tally(const struct debugger *debugger);

#endif
