#ifndef ASCVM_VM_LINUX_KERNEL_H
#define ASCVM_VM_LINUX_KERNEL_H

/* vm/linux/kernel.h - the guest's Linux, as the run sees it: one processor, which runs one task at
 * a time.
 *
 * Whatever a program can learn from it is fixed, follows from the seed or the instruction count, or
 * is an input: the contents and metadata of files.
 */
#include "loader/symbols.h"
#include "state/state.h"
#include "vm/code/instruction.h"
#include "vm/linux/file_id.h"
#include "vm/linux/host.h"

enum { GUEST_PID = 1000, GUEST_PARENT_PID = 1, SIGNAL_COUNT = 64 };
enum { MAX_PROCESSES = 256, MAX_TASKS = 4096 };

/* Unknown calls from this number on are counted together, so the table cannot grow without end. */
enum { BEYOND_ALL_SYSCALLS = 1024 };

/* The wall clock starts at 2024-01-01 00:00 UTC, and every instruction takes a nanosecond. */
#define GUEST_START_SECONDS INT64_C(1704067200)
#define NEVER UINT64_MAX
#define USUAL_STACK_BYTES MIB(8)
#define LARGEST_STACK_BYTES GIB(1)

struct kernel_options {
    uint64_t seed;
    uint64_t memory_limit; /* bytes mapped, the stacks apart */
    uint64_t stack_bytes;
    bool host_clock;
    bool at_own_addresses; /* the memory of the task that runs must be */
    bool strace;
    bool closed_streams[3]; /* standard streams that the guest should find closed */
    bool hashes_inputs;
    bool released; /* replays a version 1 recording; see released.h */
    /* Each may be NULL, and is borrowed. A replay's symbols are those of its recording. */
    struct log_reader *replay;
    json_t *symbols;
    char *const *unlisted; /* absolute paths that no directory listing shows */
};

/* An address space, with the registers of the task that last ran in it. */
struct space {
    struct state state;
    struct task *loaded;
    unsigned users;
    uint64_t instructions;
    void *runner; /* the run's own */

    /* The program in it. */
    struct symbols *symbols;
    char *executable;                 /* an absolute path */
    char hash[STATE_HASH_DIGITS + 1]; /* of that file */
    guest_addr entry;
    struct range interpreter;
    char **arguments;
    char **environment;
    guest_addr argument_text; /* where the program may rewrite those; or 0 */
    bool has_foreseen_dates;  /* of the files that its arguments name; see metadata.c */
    struct range heap;
    struct range stack;
};

/* Recordings hold these numbers. */
enum ending {
    STILL_RUNNING,
    ENDED_BY_EXIT,
    ENDED_BY_SIGNAL,
    /* Only a whole run ends in these ways. */
    ENDED_BY_INTERRUPT,
    ENDED_BY_MEMORY_LIMIT,
    ENDED_BY_HOST_MEMORY,
    ENDED_BY_DEADLOCK,
};

struct end {
    enum ending how;
    int code; /* the exit status or the signal */
};

enum wait_kind {
    WAIT_TIME,
    WAIT_SIGNAL,
    WAIT_FUTEX,
    WAIT_CHILD,
    WAIT_VFORK,
    WAIT_CONTINUE, /* its process is stopped */
    WAIT_STREAM,   /* one that only guests hold */
    WAIT_OUTSIDE,
    WAIT_KINDS,
};

struct kernel {
    struct kernel_options options;
    struct host host;
    struct recorder *recorder; /* NULL unless the run is recorded */
    struct replayer *replayer; /* NULL unless it stands in for the kernel */
    struct dates *dates;       /* NULL if files show the host's */
    uint32_t user, group;
    uint32_t host_owners[2]; /* see released.c */
    uint64_t stopping_signals;
    int foreground_group; /* of the terminal; 0 until a guest sets it */
    char recorded_input_hash[STATE_HASH_DIGITS + 1];
    GRand *random;
    uint64_t instructions; /* run or skipped so far */
    GHashTable *inodes;    /* the host's device and inode -> the guest's number */
    uint64_t inode_count;
    GHashTable *devices;             /* the host's -> the guest's number */
    GHashTable *claimed_directories; /* file_id -> descriptor; see scratch_names.c */
    uint64_t proc_device;            /* the host's */
    GHashTable *own_fifos;           /* a set of the guest's inode numbers */
    GHashTable *unknown_syscalls;    /* number -> count */
    bool depends_on_timing;
    bool has_refused_network;
    uint64_t mapped_when_checked;

    /* Is told before a space loses its program, and whether the space goes too. */
    void (*program_ends)(void *context, struct space *space, bool for_good);
    void *context;

    /* The first process's, which lasts as long as the kernel. */
    struct space *first_space;
    struct end first_end;
    uint64_t first_ended_at;
    struct end end; /* of the run */

    GPtrArray *processes;
    int last_id;
    unsigned task_count;
    struct task *current;
    struct space *resident; /* the one at its own addresses */
    GQueue runnable;
    GQueue blocked[WAIT_KINDS]; /* oldest first */
    GSequence *deadlines;       /* the blocked tasks that have one, soonest first */
    uint64_t directory_serial;  /* says which working directory and umask the host has */
    uint64_t last_directory_serial;

    /* Instruction counts at which the kernel must have the processor. */
    uint64_t turn_ends_at;
    uint64_t alarm_at;
    uint64_t signal_at;
    int last_outside_signal;
    bool outside_is_idle;
    bool awaits_outside_futex; /* or has done so */

    uint64_t slept_nanoseconds;
    uint64_t host_uptime_at_start;
    GPtrArray *timers;
};

struct kernel *kernel_create(struct kernel_options options);
void kernel_destroy(struct kernel *kernel);

/* Makes the first space, empty. */
bool kernel_open(struct kernel *kernel, GError **error);
/* Loads the first process into it. Both lists end with NULL. */
bool kernel_start(struct kernel *kernel, const char *path, char *const *arguments,
                  char *const *environment, GError **error);

/* The hash of all that was read from files and streams. Empty unless the options ask for it. */
void kernel_input_hash(const struct kernel *kernel, char hex[STATE_HASH_DIGITS + 1]);

/* The contents of a program's file, and its path without links, both for the caller to free. */
GBytes *kernel_read_program(struct kernel *kernel, const char *path, char **absolute,
                            GError **error);

/* Does whatever is due, and returns the space whose registers run next; NULL once the run has
 * ended. Nothing is due before the horizon, so it never matters how often this is called. */
struct space *kernel_next(struct kernel *kernel);
/* The part of that which a machine without tasks needs too: signals from outside. */
void kernel_attend(struct kernel *kernel);
/* How many instructions may run or be skipped, or NEVER. */
uint64_t kernel_horizon(const struct kernel *kernel);
/* Counts instructions of the space that runs. */
void kernel_count(struct kernel *kernel, struct space *space, uint64_t instructions);

/* Runs the KIND_SYSTEM instruction at rip, which has been counted. */
void kernel_run_system_instruction(struct kernel *kernel, const struct instruction *instruction);

struct fault {
    int signal;
    int code; /* for SIGFPE, the host's si_code */
    guest_addr address;
};

/* The instruction at rip could not run. True if that ends its process. */
bool kernel_fault(struct kernel *kernel, const struct instruction *instruction, struct fault fault);

/* Runs rdtsc, rdrand or their kin. */
void kernel_run_query(struct kernel *kernel, struct registers *registers,
                      const struct instruction *instruction);

/* The names of the system calls that have a handler, ending with NULL, for the caller to free. */
char **kernel_syscall_names(void);

#endif
