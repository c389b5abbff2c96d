#ifndef ASCVM_VM_LINUX_TASKS_H
#define ASCVM_VM_LINUX_TASKS_H

/* vm/linux/tasks.h - processes, their tasks, and how those wait.
 *
 * A call that cannot finish blocks its task, and its handler runs again when the task is woken. So
 * only the current task's registers and memory are ever touched.
 */
#include "vm/linux/kernel.h"

#include <signal.h>

struct call {
    struct task *task;
    struct process *process;
    struct kernel *kernel;
    uint64_t number;
    uint64_t argument[6];
    const char *kinds; /* see syscalls.c */

    /* These last while it blocks. */
    bool resumed;
    bool woken; /* by name, as from a futex */
    uint64_t deadline;
    uint64_t progress;
    GString *log_line;
};

struct wait {
    enum wait_kind kind;
    const void *owner;
    guest_addr address;
    uint64_t bits; /* of a futex, or the signals that are awaited */
};

struct signal_action {
    guest_addr handler;
    uint64_t flags;
    guest_addr restorer;
    uint64_t mask;
};

enum { HANDLER_DEFAULT, HANDLER_IGNORE };

struct pending {
    uint64_t signals;
    GArray *infos; /* of siginfo_t, oldest first */
};

struct process {
    struct kernel *kernel;
    struct space *space;    /* NULL once it has ended */
    struct memory *memory;  /* the space's */
    struct process *parent; /* NULL if that is no guest */
    int id, group, session;
    GPtrArray *tasks;
    GPtrArray *descriptors;
    GByteArray *closes_on_exec; /* for each of those */
    GHashTable *lock_holders;   /* inode number -> holder; see locks.c */
    int directory;              /* a host descriptor; -1 until there is a second process */
    unsigned creation_mask;
    uint64_t directory_serial;
    struct signal_action actions[SIGNAL_COUNT];
    struct pending pending;
    uint64_t limits[16][2];
    bool has_enforced_limits; /* on processor time or file size */
    int niceness;
    uint64_t instructions;
    uint64_t children_instructions;
    int last_timer_id;
    int exit_signal;
    bool holds_parent; /* since a vfork */
    bool is_stopped;
    int unreported_signal; /* one that stopped or continued it, until its parent has waited; or 0 */
    struct end end;
};

struct task {
    struct process *process;
    int id;
    struct registers registers; /* unless its space has them */
    char name[16];
    guest_addr clears_at_exit;
    guest_addr robust_list;
    uint64_t instructions;

    uint64_t blocked_signals;
    uint64_t mask_to_restore;
    bool restores_mask; /* a call has put in another for as long as it lasts */
    struct pending pending;
    stack_t signal_stack;
    bool fault_was_write;

    struct call call;
    bool in_call;
    bool is_blocked;
    bool has_exited;
    struct wait wait;
    GSequenceIter *among_deadlines; /* or NULL */
    GList link;                     /* in one of the kernel's queues */
};

/* For the current task. */
static inline struct registers *task_registers(const struct task *task)
{
    return &task->process->space->state.registers;
}

/* tasks.c */
struct space *space_create(struct memory *memory, struct symbols *symbols);
/* Both return NULL if the host refuses. */
struct space *space_create_empty(const struct kernel *kernel);
struct space *space_copy(const struct space *original);
/* Tells the run that the space loses its program. */
void space_end_program(struct kernel *kernel, struct space *space, bool for_good);
void space_release(struct kernel *kernel, struct space *space);
/* Takes over the reference to the space. */
struct process *process_create(struct kernel *kernel, struct space *space);
struct process *process_find(const struct kernel *kernel, int id);
/* Ends the current task's process. */
void process_end(struct process *process, struct end end);
void process_destroy(struct process *process);
void process_end_other_tasks(struct task *survivor);
/* Sends SIGCHLD, or the process's own signal for its end. */
void process_tell_parent(struct process *process, int code, int status);
void process_release_parent(struct process *process);
/* The new task is runnable. */
struct task *task_create(struct process *process, int id);
struct task *task_find(const struct kernel *kernel, int id);
/* Leaves its process as it is. */
void task_free(struct task *task);
/* For a task that has exited. The last one takes its process's memory and files along. */
void task_destroy(struct task *task);

/* schedule.c */
enum { CALL_BLOCKS = -4096, CALL_RESTARTS = HOST_INTERRUPTED };

/* `kernel_next` and `kernel_horizon`, for a kernel that really runs. */
struct space *schedule_next(struct kernel *kernel);
uint64_t schedule_horizon(const struct kernel *kernel);
/* Returns CALL_BLOCKS, or `if_signalled` if a signal is due: -EINTR or CALL_RESTARTS. */
int64_t call_block(struct call *call, struct wait wait, int64_t if_signalled);
void task_wake(struct task *task);
void kernel_wake(struct kernel *kernel, enum wait_kind kind);
/* Takes a task out of whatever queue it is in. */
void task_unqueue(struct task *task);
/* Lets the other tasks run first. */
void task_yield(struct task *task);
/* Makes the space's memory the one that runs. */
void kernel_make_resident(struct kernel *kernel, struct space *space);
/* True if nothing else in the guest can happen while the current task waits. */
bool kernel_has_one_concern(const struct kernel *kernel);
void kernel_take_outside_signal(struct kernel *kernel);

/* syscalls.c */
void task_run_system_instruction(struct task *task, const struct instruction *instruction);
/* Fills in the task's call from its registers. */
void task_take_call(struct task *task);
/* Completes the call's line for --strace, if it has one. */
void call_log_result(struct call *call, int64_t result);
void kernel_count_unknown_call(struct kernel *kernel, uint64_t number);
/* Runs the task's call, or runs it again. */
void task_run_call(struct task *task);

#endif
