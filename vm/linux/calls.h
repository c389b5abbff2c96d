#ifndef ASCVM_VM_LINUX_CALLS_H
#define ASCVM_VM_LINUX_CALLS_H

/* vm/linux/calls.h - the system call handlers, and what they share. */
#include "vm/linux/tasks.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* Returns the result, minus an errno, CALL_BLOCKS or CALL_RESTARTS. */
typedef int64_t call_handler(struct call *call);

/* syscalls.c: 0 or -EFAULT. */
int64_t copy_in(const struct call *call, guest_addr address, void *bytes, size_t size);
int64_t copy_out(const struct call *call, guest_addr address, const void *bytes, size_t size);
/* The same, except that a null address asks for nothing. */
int64_t copy_out_if_asked(const struct call *call, guest_addr address, const void *bytes,
                          size_t size);
/* The string's length, or minus an errno. */
int64_t copy_in_string(const struct call *call, guest_addr address, char *text, size_t capacity);

/* kernel.c */
void kernel_random_bytes(struct kernel *kernel, void *bytes, size_t size);
/* One line for the user, which a replay prints again. */
void kernel_say(struct kernel *kernel, const char *message);

/* programs.c */
bool task_start_program(struct task *task, const char *path, char *const *arguments,
                        char *const *environment, GError **error);
call_handler sys_execve;

/* clone.c */
/* `options` are those of waitid. */
int64_t wait_for_child(struct call *call, int options);
call_handler sys_clone, sys_exit, sys_wait;

/* futex.c */
unsigned futex_wake(struct process *process, guest_addr address, unsigned most, uint32_t bits);
call_handler sys_futex;

/* robust_futex.c */
void task_abandon_mutexes(struct task *task);
call_handler sys_set_robust_list;

/* time.c. Deadlines are in nanoseconds since the start. */
#define SECOND UINT64_C(1000000000)
#define MILLISECOND (SECOND / 1000)
#define TICK (SECOND / 100)
uint64_t kernel_nanoseconds(struct kernel *kernel);
uint64_t kernel_deadline_after(struct kernel *kernel, uint64_t nanoseconds);
/* NEVER for a clock that does not exist. */
uint64_t read_clock(const struct call *call, int clock);
bool is_processor_clock(int clock);
/* False for a time that is negative or not normal. */
bool timespec_to_nanoseconds(struct timespec time, uint64_t *nanoseconds);
struct timespec timespec_of(uint64_t nanoseconds);
struct timeval timeval_of(uint64_t nanoseconds);
enum { RELATIVE = -1000 };
/* Sets the call's deadline from a timespec: RELATIVE, or a time on a clock. Null is for ever. */
int64_t call_set_deadline(struct call *call, guest_addr timeout, int clock);
uint64_t call_time_left(struct call *call);
struct rusage usage_of(uint64_t instructions);
call_handler sys_clock_gettime, sys_clock_getres, sys_gettimeofday, sys_time, sys_nanosleep,
    sys_times, sys_getrusage;

/* timers.c */
/* Fires the timers and ends the waits that are due, and sets `alarm_at`. Returns the next deadline.
 */
uint64_t kernel_ring(struct kernel *kernel);
void kernel_note_deadline(struct kernel *kernel, uint64_t deadline);
/* For a process that gets the processor: its timers of processor time run again. */
void process_resume_timers(const struct process *process);
/* Sets the timers that end the process at its limits on processor time. */
void process_limit_time(struct process *process);
void process_drop_timers(struct process *process, bool interval_timers_too);
call_handler sys_alarm, sys_itimer, sys_timer_create, sys_timer_time, sys_timer_delete,
    sys_timer_getoverrun;

/* memory.c */
#define STACK_TOP (GUEST_LIMIT - GIB(1))
/* The first gap of `size` bytes where such a mapping belongs, or 0. */
guest_addr process_find_room(const struct process *process, uint64_t size, bool from_file);
void process_place_heap(struct process *process, guest_addr program_end);
bool process_grow_stack(struct process *process, uint64_t size, unsigned permissions);
/* For a new child: what MADV_DONTFORK keeps from it. */
void process_drop_unforked(struct process *child, const struct process *parent);
call_handler sys_brk, sys_mmap, sys_munmap, sys_mprotect, sys_mremap, sys_madvise, sys_msync,
    sys_mincore;

/* limits.c */
void process_set_default_limits(struct process *process);
/* False if the process's own limits forbid `size` more bytes. */
bool process_may_map(const struct process *process, uint64_t size);
/* Ends the run if it has mapped more than the user allows, or the host can hold. */
void kernel_check_memory(struct kernel *kernel);
/* For a process whose limit on processor time or file size has been set. */
void process_enforce_limits(struct process *process);
/* False, after SIGXFSZ, if the process may not have a file of this size. */
bool call_may_extend_file(const struct call *call, uint64_t size);
/* The first only reads and stores a limit. */
call_handler exchange_limit, sys_prlimit, sys_mlock, sys_mlockall;

/* signals.c */
#define SIGNAL_BIT(signal) BIT((signal)-1)
#define UNBLOCKABLE (SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP))
#define STOPPING_SIGNALS                                                                           \
    (SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))
siginfo_t signal_from(const struct process *sender, int signal, int code);
/* `task` is NULL for whichever of the process's will take it. False if too many are queued. */
bool signal_send(struct process *process, struct task *task, const siginfo_t *info);
bool signal_is_fatal(const struct process *process, int signal);
bool signal_is_ignored(const struct process *process, int signal);
/* The one that the task would take next, or 0. */
int task_due_signal(const struct task *task);
/* Takes the lowest pending signal among `wanted`. */
bool task_take_signal(struct task *task, uint64_t wanted, siginfo_t *info);
/* Drops the pending ones among `signals` that would have no effect. */
void task_discard_ignored(struct task *task, uint64_t signals);
/* Enters the handlers of all that are due, or ends the process. */
void task_deliver_signals(struct task *task);
void task_fault(struct task *task, const struct instruction *instruction, struct fault fault);

/* signal_frame.c. False if the frame cannot be written. */
bool task_enter_handler(struct task *task, const siginfo_t *info,
                        const struct signal_action *action, uint64_t mask_to_restore);
bool task_is_on_signal_stack(const struct task *task);
call_handler sys_sigreturn;

/* signal_calls.c */
/* Puts in the mask at `address`, unless that is null, for as long as the call lasts. */
int64_t call_borrow_mask(struct call *call, guest_addr address, uint64_t size);
call_handler sys_sigaction, sys_sigprocmask, sys_sigaltstack, sys_sigpending, sys_sigsuspend,
    sys_sigtimedwait, sys_kill, sys_tkill;

/* identity.c */
enum { PRIORITY_OF_NICENESS_0 = 20 };
call_handler sys_succeed, sys_getgroups, sys_setaffinity, sys_priority_range, sys_membarrier,
    sys_getpid, sys_gettid, sys_getppid, sys_getpgid, sys_setpgid, sys_setsid, sys_getuid,
    sys_getresuid, sys_setuid, sys_uname, sys_sysinfo, sys_getaffinity, sys_getcpu, sys_priority,
    sys_sched_getparam, sys_yield, sys_getrandom, sys_arch_prctl, sys_prctl;

/* descriptors.c, locks.c, streams.c, sockets.c, poll.c, transfer.c, files.c, metadata.c and
 * attributes.c */
call_handler sys_close, sys_close_range, sys_dup, sys_fcntl, sys_ioctl;
call_handler sys_flock;
call_handler sys_pipe, sys_eventfd, sys_mknod;
call_handler sys_socket, sys_shutdown, sys_getsockname, sys_sockopt;
call_handler sys_poll, sys_select, sys_epoll_create, sys_epoll_ctl, sys_epoll_wait;
call_handler sys_read, sys_write, sys_send, sys_receive, sys_lseek, sys_sendfile;
call_handler sys_forward, sys_create, sys_open, sys_readlink, sys_getcwd, sys_chdir,
    sys_memfd_create;
call_handler sys_stat, sys_statx, sys_statfs, sys_getdents, sys_utimensat;
call_handler sys_xattr;

#endif
