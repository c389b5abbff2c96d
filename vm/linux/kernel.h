/* vm/linux/kernel.h - the guest's Linux: a kernel, its one process, and that one's only task.
 *
 * Whatever a program can learn from it is fixed, follows from the seed or the instruction count, or
 * is an input: the contents and metadata of files.
 */
#ifndef ASCVM_VM_LINUX_KERNEL_H
#define ASCVM_VM_LINUX_KERNEL_H

#include "loader/symbols.h"
#include "state/state.h"
#include "vm/code/instruction.h"
#include "vm/linux/host.h"

#include <signal.h>

enum { GUEST_PID = 1000, GUEST_PARENT_PID = 1, GUEST_USER = 1000, SIGNAL_COUNT = 64 };

/* Unknown calls from this number on are counted together, so the table cannot grow without end. */
enum { BEYOND_ALL_SYSCALLS = 1024 };

/* The wall clock starts at 2024-01-01 00:00 UTC, and every instruction takes a nanosecond. */
#define GUEST_START_SECONDS INT64_C(1704067200)

struct kernel_options {
    uint64_t seed;
    uint64_t memory_limit; /* bytes mapped, the stack apart */
    bool strace;
    bool closed_streams[3]; /* standard streams that the guest should find closed */
    bool hashes_inputs;
    /* Each may be NULL, and is borrowed. A replay's symbols are those of its recording. */
    struct log_writer *recording;
    struct log_reader *replay;
    json_t *symbols;
};

struct kernel {
    struct kernel_options options;
    struct host host;
    uint32_t host_owners[2]; /* ascvm's user and group */
    GRand *random;
    uint64_t instructions; /* run or skipped so far; the caller keeps it current */
    uint64_t slept_nanoseconds;
    struct timespec host_start;
    GHashTable *inodes;           /* the host's device and inode -> the guest's number */
    GHashTable *unknown_syscalls; /* number -> count */
    bool depends_on_timing;
};

enum ending { STILL_RUNNING, ENDED_BY_EXIT, ENDED_BY_SIGNAL, ENDED_BY_MEMORY_LIMIT };

struct signal_action {
    guest_addr handler;
    uint64_t flags;
    guest_addr restorer;
    uint64_t mask;
};

struct process {
    struct kernel *kernel;
    struct memory *memory;
    struct symbols *symbols;
    char *executable;                 /* an absolute path */
    char hash[STATE_HASH_DIGITS + 1]; /* of that file */
    guest_addr entry;
    struct range interpreter;
    char **arguments;
    GPtrArray *descriptors;
    struct range heap;
    struct range stack;
    struct signal_action actions[SIGNAL_COUNT];
    uint64_t limits[16][2];
    enum ending ending;
    int ending_code; /* the exit status or the signal */
};

struct task {
    struct process *process;
    struct state state;
    uint64_t blocked_signals;
    uint64_t pending_signals;
    uint64_t signal_stack[3];
    char name[16];
};

struct kernel *kernel_create(struct kernel_options options);
void kernel_destroy(struct kernel *kernel);

/* Loads a program into `memory`, which stays the caller's. Both lists end with NULL. */
struct task *task_start(struct kernel *kernel, struct memory *memory, const char *path,
                        char *const *arguments, char *const *environment, GError **error);
void task_destroy(struct task *task);

/* Runs the KIND_SYSTEM instruction at rip. It may end the process. */
void task_run_system_instruction(struct task *task, const struct instruction *instruction);

#endif
