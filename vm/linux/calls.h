/* vm/linux/calls.h - the system call handlers, and what they share. */
#ifndef ASCVM_VM_LINUX_CALLS_H
#define ASCVM_VM_LINUX_CALLS_H

#include "vm/linux/kernel.h"

#include <errno.h>
#include <sys/syscall.h>

struct call {
    struct task *task;
    struct process *process;
    struct kernel *kernel;
    uint64_t number;
    uint64_t argument[6];
    const char *kinds; /* see syscalls.c */
};

/* Returns the result, or minus an errno. */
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

/* time.c */
uint64_t kernel_nanoseconds(const struct kernel *kernel);
void kernel_sleep(struct kernel *kernel, uint64_t nanoseconds);
call_handler sys_clock_gettime, sys_clock_getres, sys_gettimeofday, sys_time, sys_nanosleep,
    sys_times, sys_getrusage;

/* memory.c */
#define STACK_TOP (GUEST_LIMIT - GIB(1))
/* The first gap of `size` bytes where such a mapping belongs, or 0. */
guest_addr process_find_room(const struct process *process, uint64_t size, bool from_file);
void process_place_heap(struct process *process, guest_addr program_end);
bool process_grow_stack(struct process *process, uint64_t size, unsigned permissions);
call_handler sys_brk, sys_mmap, sys_munmap, sys_mprotect, sys_mremap, sys_madvise, sys_msync;

/* signals.c */
void task_send_signal(struct task *task, int signal);
call_handler sys_sigaction, sys_sigprocmask, sys_sigaltstack, sys_kill;

/* identity.c */
void process_set_default_limits(struct process *process);
call_handler sys_succeed, sys_exit, sys_getpid, sys_getppid, sys_getuid, sys_getresuid, sys_setuid,
    sys_uname, sys_sysinfo, sys_prlimit, sys_getaffinity, sys_getcpu, sys_getrandom, sys_arch_prctl,
    sys_prctl, sys_futex, sys_wait;

/* descriptors.c, transfer.c, paths.c and metadata.c */
call_handler sys_close, sys_close_range, sys_dup, sys_fcntl, sys_pipe, sys_ioctl, sys_poll;
call_handler sys_read, sys_write, sys_lseek, sys_sendfile;
call_handler sys_forward, sys_open, sys_readlink, sys_getcwd, sys_memfd_create;
call_handler sys_stat, sys_statx, sys_statfs, sys_getdents, sys_utimensat;

#endif
