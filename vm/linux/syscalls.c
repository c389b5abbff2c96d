/* vm/linux/syscalls.c - the table of system calls, and the instructions that enter the kernel. */
#include "vm/linux/recorder.h"
#include "vm/linux/released.h"

#include <Zydis/Mnemonic.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

/* One letter for each argument, for the log and for `sys_forward`:
 *   i  integer      x  address or flags     f  descriptor      u  user or group
 *   p  path         s  other string         d  directory descriptor, before a path */
struct syscall {
    const char *kinds;
    call_handler *handler;
};

#define ROW(name, kinds, handler) [SYS_##name] = {kinds, sys_##handler}

/* clang-format off */
static const struct syscall table[] = {
    ROW(read, "fxi", read),                         ROW(write, "fxi", write),
    ROW(readv, "fxi", read),                        ROW(writev, "fxi", write),
    ROW(pread64, "fxii", read),                     ROW(pwrite64, "fxii", write),
    ROW(preadv, "fxii", read),                      ROW(pwritev, "fxii", write),
    ROW(lseek, "fii", lseek),                       ROW(sendfile, "ffxi", sendfile),
    ROW(open, "pxx", open),                         ROW(openat, "dpxx", open),
    ROW(creat, "px", open),                         ROW(memfd_create, "sx", memfd_create),
    ROW(close, "f", close),                         ROW(close_range, "iix", close_range),
    ROW(dup, "f", dup),                             ROW(dup2, "ff", dup),
    ROW(dup3, "ffx", dup),                          ROW(fcntl, "fix", fcntl),
    ROW(ioctl, "fxx", ioctl),                       ROW(stat, "px", stat),
    ROW(lstat, "px", stat),                         ROW(fstat, "fx", stat),
    ROW(newfstatat, "dpxx", stat),                  ROW(statx, "dpxxx", statx),
    ROW(getdents64, "fxi", getdents),               ROW(statfs, "px", statfs),
    ROW(fstatfs, "fx", statfs),                     ROW(readlink, "pxi", readlink),
    ROW(readlinkat, "dpxi", readlink),              ROW(getcwd, "xi", getcwd),
    ROW(utimensat, "dpxx", utimensat),              ROW(access, "px", forward),
    ROW(faccessat, "dpx", forward),                 ROW(faccessat2, "dpxx", forward),
    ROW(mkdir, "px", create),                       ROW(mkdirat, "dpx", create),
    ROW(rmdir, "p", forward),                       ROW(unlink, "p", forward),
    ROW(unlinkat, "dpx", forward),                  ROW(rename, "pp", forward),
    ROW(renameat, "dpdp", forward),                 ROW(renameat2, "dpdpx", forward),
    ROW(link, "pp", forward),                       ROW(linkat, "dpdpx", forward),
    ROW(symlink, "sp", create),                     ROW(symlinkat, "sdp", create),
    ROW(chmod, "px", forward),                      ROW(fchmod, "fx", forward),
    ROW(fchmodat, "dpx", forward),                  ROW(chown, "puu", forward),
    ROW(lchown, "puu", forward),                    ROW(fchown, "fuu", forward),
    ROW(fchownat, "dpuux", forward),                ROW(truncate, "pi", forward),
    ROW(ftruncate, "fi", forward),                  ROW(fallocate, "fxii", forward),
    ROW(fsync, "f", forward),                       ROW(fdatasync, "f", forward),
    ROW(fadvise64, "fiii", forward),                ROW(sync, "", forward),
    ROW(syncfs, "f", forward),                      ROW(flock, "fx", flock),
    ROW(umask, "x", chdir),                         ROW(chdir, "p", chdir),
    ROW(fchdir, "f", chdir),                        ROW(getxattr, "psxi", xattr),
    ROW(lgetxattr, "psxi", xattr),                  ROW(fgetxattr, "fsxi", xattr),
    ROW(setxattr, "psxii", xattr),                  ROW(lsetxattr, "psxii", xattr),
    ROW(fsetxattr, "fsxii", xattr),                 ROW(listxattr, "pxi", xattr),
    ROW(llistxattr, "pxi", xattr),                  ROW(flistxattr, "fxi", xattr),
    ROW(removexattr, "ps", forward),                ROW(lremovexattr, "ps", forward),
    ROW(fremovexattr, "fs", forward),

    ROW(pipe, "x", pipe),                           ROW(pipe2, "xx", pipe),
    ROW(poll, "xii", poll),                         ROW(socketpair, "ixix", pipe),
    ROW(socket, "ixi", socket),                     ROW(sendto, "fxix", send),
    ROW(sendmsg, "fxx", send),                      ROW(recvmsg, "fxx", receive),
    ROW(getsockname, "fxx", getsockname),           ROW(getpeername, "fxx", getsockname),
    ROW(getsockopt, "fiixx", sockopt),              ROW(setsockopt, "fiixi", sockopt),
    ROW(recvfrom, "fxix", receive),                 ROW(shutdown, "fi", shutdown),
    ROW(eventfd, "i", eventfd),                     ROW(eventfd2, "ix", eventfd),
    ROW(mknod, "pxx", mknod),                       ROW(mknodat, "dpxx", mknod),
    ROW(ppoll, "xixxi", poll),                      ROW(select, "ixxxx", select),
    ROW(pselect6, "ixxxxx", select),                ROW(epoll_create, "i", epoll_create),
    ROW(epoll_create1, "x", epoll_create),          ROW(epoll_ctl, "fifx", epoll_ctl),
    ROW(epoll_wait, "fxii", epoll_wait),            ROW(epoll_pwait, "fxiixi", epoll_wait),

    ROW(brk, "x", brk),                             ROW(mmap, "xixxfx", mmap),
    ROW(munmap, "xi", munmap),                      ROW(mprotect, "xix", mprotect),
    ROW(mremap, "xiixx", mremap),                   ROW(madvise, "xii", madvise),
    ROW(msync, "xix", msync),                       ROW(mlock, "xi", mlock),
    ROW(munlock, "xi", mlock),                      ROW(mincore, "xix", mincore),
    ROW(mlockall, "x", mlockall),                   ROW(munlockall, "", mlockall),
    ROW(membarrier, "ix", membarrier),

    ROW(clock_gettime, "ix", clock_gettime),        ROW(clock_getres, "ix", clock_getres),
    ROW(gettimeofday, "xx", gettimeofday),          ROW(time, "x", time),
    ROW(nanosleep, "xx", nanosleep),                ROW(clock_nanosleep, "ixxx", nanosleep),
    ROW(times, "x", times),                         ROW(getrusage, "ix", getrusage),
    ROW(alarm, "i", alarm),                         ROW(setitimer, "ixx", itimer),
    ROW(getitimer, "ix", itimer),                   ROW(timer_create, "ixx", timer_create),
    ROW(timer_settime, "ixxx", timer_time),         ROW(timer_gettime, "ix", timer_time),
    ROW(timer_delete, "i", timer_delete),           ROW(timer_getoverrun, "i", timer_getoverrun),

    ROW(rt_sigaction, "ixxi", sigaction),           ROW(rt_sigprocmask, "ixxi", sigprocmask),
    ROW(sigaltstack, "xx", sigaltstack),            ROW(kill, "ii", kill),
    ROW(tkill, "ii", tkill),                        ROW(tgkill, "iii", tkill),
    ROW(rt_sigqueueinfo, "iix", kill),              ROW(rt_tgsigqueueinfo, "iiix", tkill),
    ROW(rt_sigreturn, "", sigreturn),               ROW(rt_sigpending, "xi", sigpending),
    ROW(rt_sigsuspend, "xi", sigsuspend),           ROW(pause, "", sigsuspend),
    ROW(rt_sigtimedwait, "xxxi", sigtimedwait),

    ROW(exit, "i", exit),                           ROW(exit_group, "i", exit),
    ROW(wait4, "ixxx", wait),                       ROW(futex, "xiix", futex),
    ROW(set_robust_list, "xi", set_robust_list),    ROW(waitid, "iixxx", wait),
    ROW(clone, "xxxxx", clone),                     ROW(fork, "", clone),
    ROW(vfork, "", clone),                          ROW(execve, "pxx", execve),
    ROW(execveat, "dpxxx", execve),                 ROW(sched_yield, "", yield),
    ROW(set_tid_address, "x", gettid),

    ROW(getpid, "", getpid),                        ROW(getppid, "", getppid),
    ROW(getgroups, "ix", getgroups),                ROW(getuid, "", getuid),
    ROW(geteuid, "", getuid),                       ROW(getgid, "", getuid),
    ROW(getegid, "", getuid),                       ROW(getresuid, "xxx", getresuid),
    ROW(getresgid, "xxx", getresuid),               ROW(setuid, "u", setuid),
    ROW(setgid, "u", setuid),                       ROW(setresuid, "uuu", setuid),
    ROW(setreuid, "uu", setuid),                    ROW(setregid, "uu", setuid),
    ROW(setresgid, "uuu", setuid),                  ROW(uname, "x", uname),
    ROW(sysinfo, "x", sysinfo),                     ROW(getrlimit, "ix", prlimit),
    ROW(setrlimit, "ix", prlimit),                  ROW(prlimit64, "iixx", prlimit),
    ROW(getrandom, "xix", getrandom),               ROW(sched_getaffinity, "iix", getaffinity),
    ROW(sched_setaffinity, "iix", setaffinity),     ROW(getcpu, "xx", getcpu),
    ROW(arch_prctl, "xx", arch_prctl),              ROW(prctl, "ix", prctl),
    ROW(gettid, "", gettid),                        ROW(getpgrp, "", getpgid),
    ROW(getpgid, "i", getpgid),                     ROW(getsid, "i", getpgid),
    ROW(setpgid, "ii", setpgid),                    ROW(setsid, "", setsid),
    ROW(getpriority, "ii", priority),               ROW(setpriority, "iii", priority),
    ROW(sched_getscheduler, "i", succeed),          ROW(sched_getparam, "ix", sched_getparam),
    ROW(sched_get_priority_max, "i", priority_range),
    ROW(sched_get_priority_min, "i", priority_range),

    /* Known, and refused as by an older kernel. Programs that try these do without. */
    [SYS_rseq] = {"xixx", NULL},                    [SYS_clone3] = {"xi", NULL},
    [SYS_copy_file_range] = {"fxfxix", NULL},       [SYS_pidfd_open] = {"ix", NULL},
};
/* clang-format on */

int64_t copy_in(const struct call *call, guest_addr address, void *bytes, size_t size)
{
    return memory_read(call->process->memory, address, bytes, size) ? 0 : -EFAULT;
}

int64_t copy_out(const struct call *call, guest_addr address, const void *bytes, size_t size)
{
    return memory_write(call->process->memory, address, bytes, size) ? 0 : -EFAULT;
}

int64_t copy_out_if_asked(const struct call *call, guest_addr address, const void *bytes,
                          size_t size)
{
    return address == 0 ? 0 : copy_out(call, address, bytes, size);
}

int64_t copy_in_string(const struct call *call, guest_addr address, char *text, size_t capacity)
{
    const struct memory *memory = call->process->memory;
    size_t readable = memory_span(memory, address, capacity, PAGE_READ);
    size_t length =
        readable == 0 ? 0 : strnlen((const char *)memory_host(memory, address), readable);
    if (length == readable)
        return readable == capacity ? -ENAMETOOLONG : -EFAULT;
    memcpy(text, memory_host(memory, address), length + 1);
    return (int64_t)length;
}

static GString *describe_call(const struct call *call)
{
    g_autofree char *name = syscall_name(call->number);
    GString *line = g_string_new(NULL);
    char text[PATH_MAX];

    g_string_printf(line, "ascvm: [%" PRIu64 "] ", call->kernel->instructions);
    if (call->task->id != GUEST_PID)
        g_string_append_printf(line, "task %d: ", call->task->id);
    g_string_append_printf(line, "%s(", name);
    for (size_t i = 0; call->kinds[i]; i++) {
        uint64_t value = call->argument[i];
        g_string_append(line, i > 0 ? ", " : "");
        if (strchr("ps", call->kinds[i]) && copy_in_string(call, value, text, sizeof text) >= 0) {
            g_autofree char *escaped = g_strescape(text, NULL);
            g_string_append_printf(line, "\"%s\"", escaped);
        } else if (strchr("fdu", call->kinds[i])) {
            g_string_append_printf(line, "%d", (int)value);
        } else {
            g_string_append_printf(line, call->kinds[i] == 'i' ? "%" PRId64 : "%#" PRIx64, value);
        }
    }
    return line;
}

void call_log_result(struct call *call, int64_t result)
{
    GString *line = g_steal_pointer(&call->log_line);
    if (!line)
        return;
    if (call->task->has_exited)
        g_string_append(line, ") = ?");
    else if (result < 0 && strerrorname_np((int)-result))
        g_string_append_printf(line, ") = -1 %s", strerrorname_np((int)-result));
    else
        g_string_append_printf(line,
                               call->number == SYS_mmap || call->number == SYS_brk ||
                                       call->number == SYS_mremap
                                   ? ") = %#" PRIx64
                                   : ") = %" PRId64,
                               result);
    (void)fprintf(stderr, "%s\n", line->str);
    g_string_free(line, true);
}

void kernel_count_unknown_call(struct kernel *kernel, uint64_t number)
{
    recorder_note(kernel->recorder, EFFECT_UNKNOWN_CALL, number, 0);
    gpointer key = GSIZE_TO_POINTER(MIN(number, BEYOND_ALL_SYSCALLS));
    size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(kernel->unknown_syscalls, key));
    g_hash_table_insert(kernel->unknown_syscalls, key, GSIZE_TO_POINTER(count + 1));
}

char **kernel_syscall_names(void)
{
    GPtrArray *names = g_ptr_array_new();
    for (size_t number = 0; number < G_N_ELEMENTS(table); number++)
        if (table[number].handler)
            g_ptr_array_add(names, syscall_name(number));
    g_ptr_array_add(names, NULL);
    return (char **)g_ptr_array_free(names, false);
}

static struct syscall row_of(uint64_t number)
{
    return number < G_N_ELEMENTS(table) ? table[number] : (struct syscall){0};
}

/* A call that a handler interrupts fails, or is made again once the handler returns. */
static int64_t restart_or_fail(struct task *task)
{
    const uint64_t syscall_bytes = 2;
    const struct signal_action *action = &task->process->actions[task_due_signal(task) - 1];
    const uint64_t number = task->call.number;
    if (action->handler > HANDLER_IGNORE &&
        (!(action->flags & SA_RESTART) || task->call.deadline != NEVER))
        return -EINTR;
    task_registers(task)->rip -= syscall_bytes;
    return (int64_t)number;
}

void task_run_call(struct task *task)
{
    struct call *call = &task->call;
    call_handler *handler = row_of(call->number).handler;
    if (call->kernel->options.released && released_handler(call->number))
        handler = released_handler(call->number);
    int64_t result = handler ? handler(call) : -ENOSYS;
    const bool is_result = call->number == SYS_rt_sigreturn;
    if (result == CALL_RESTARTS && !is_result) {
        kernel_take_outside_signal(call->kernel);
        result = task_due_signal(task) != 0 ? restart_or_fail(task) : CALL_BLOCKS;
    }
    call->resumed = task->in_call = result == CALL_BLOCKS && !is_result;
    if (task->in_call)
        return;
    task_registers(task)->gpr[RAX] = (uint64_t)result;
    recorder_note(call->kernel->recorder, task->has_exited ? EFFECT_NO_RETURN : EFFECT_RETURN,
                  WORD(task->id), WORD(result));
    call_log_result(call, result);
}

void task_take_call(struct task *task)
{
    const uint64_t *gpr = task_registers(task)->gpr;
    const uint64_t number = (uint32_t)gpr[RAX];
    const char *kinds = row_of(number).kinds;
    struct call *call = &task->call;
    *call = (struct call){
        .task = task,
        .process = task->process,
        .kernel = task->process->kernel,
        .number = number,
        .argument = {gpr[RDI], gpr[RSI], gpr[RDX], gpr[R10], gpr[R8], gpr[R9]},
        .kinds = kinds ? kinds : "xxx",
        .deadline = NEVER,
    };
    call->log_line = call->kernel->options.strace ? describe_call(call) : NULL;
}

static void begin_call(struct task *task)
{
    struct registers *registers = task_registers(task);
    const struct call *call = &task->call;
    task_take_call(task);
    if (!row_of(call->number).kinds)
        kernel_count_unknown_call(call->kernel, call->number);
    registers->gpr[RCX] = registers->rip;
    registers->gpr[R11] = registers_rflags(registers);
    kernel_take_outside_signal(call->kernel);
    if (call->kernel->end.how == STILL_RUNNING)
        task_run_call(task);
}

void kernel_run_query(struct kernel *kernel, struct registers *registers,
                      const struct instruction *instruction)
{
    if (instruction->target.kind == OPERAND_GPR) { /* rdrand, rdseed */
        uint64_t *target = &registers->gpr[instruction->target.number];
        *target = instruction->width == 2 ? *target : 0;
        kernel_random_bytes(kernel, target, instruction->width);
        memset(registers->flags, 0, FLAG_COUNT);
        registers->flags[FLAG_CF] = 1;
        return;
    }
    const uint64_t now = kernel_nanoseconds(kernel);
    registers->gpr[RAX] = (uint32_t)now;
    registers->gpr[RDX] = now >> 32;
    if (instruction->mnemonic == ZYDIS_MNEMONIC_RDTSCP)
        registers->gpr[RCX] = 0;
}

void task_run_system_instruction(struct task *task, const struct instruction *instruction)
{
    struct registers *registers = task_registers(task);
    registers->rip = instruction_end(instruction);
    if (instruction->mnemonic == ZYDIS_MNEMONIC_SYSCALL)
        begin_call(task);
    else
        kernel_run_query(task->process->kernel, registers, instruction);
}
