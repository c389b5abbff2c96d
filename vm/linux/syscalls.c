/* vm/linux/syscalls.c - the table of system calls, and the instructions that enter the kernel. */
#include "vm/linux/calls.h"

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
    ROW(read, "fxi", read),             ROW(write, "fxi", write),
    ROW(readv, "fxi", read),            ROW(writev, "fxi", write),
    ROW(pread64, "fxii", read),         ROW(pwrite64, "fxii", write),
    ROW(preadv, "fxii", read),          ROW(pwritev, "fxii", write),
    ROW(lseek, "fii", lseek),           ROW(sendfile, "ffxi", sendfile),
    ROW(open, "pxx", open),             ROW(openat, "dpxx", open),
    ROW(creat, "px", open),             ROW(memfd_create, "sx", memfd_create),
    ROW(close, "f", close),             ROW(close_range, "iix", close_range),
    ROW(dup, "f", dup),                 ROW(dup2, "ff", dup),
    ROW(dup3, "ffx", dup),              ROW(fcntl, "fix", fcntl),
    ROW(pipe, "x", pipe),               ROW(pipe2, "xx", pipe),
    ROW(ioctl, "fxx", ioctl),           ROW(poll, "xii", poll),
    ROW(stat, "px", stat),              ROW(lstat, "px", stat),
    ROW(fstat, "fx", stat),             ROW(newfstatat, "dpxx", stat),
    ROW(statx, "dpxxx", statx),         ROW(getdents64, "fxi", getdents),
    ROW(statfs, "px", statfs),          ROW(fstatfs, "fx", statfs),
    ROW(readlink, "pxi", readlink),     ROW(readlinkat, "dpxi", readlink),
    ROW(getcwd, "xi", getcwd),          ROW(utimensat, "dpxx", utimensat),
    ROW(access, "px", forward),         ROW(faccessat, "dpx", forward),
    ROW(faccessat2, "dpxx", forward),   ROW(umask, "x", forward),
    ROW(chdir, "p", forward),           ROW(fchdir, "f", forward),
    ROW(mkdir, "px", forward),          ROW(mkdirat, "dpx", forward),
    ROW(rmdir, "p", forward),           ROW(unlink, "p", forward),
    ROW(unlinkat, "dpx", forward),      ROW(rename, "pp", forward),
    ROW(renameat, "dpdp", forward),     ROW(renameat2, "dpdpx", forward),
    ROW(link, "pp", forward),           ROW(linkat, "dpdpx", forward),
    ROW(symlink, "sp", forward),        ROW(symlinkat, "sdp", forward),
    ROW(chmod, "px", forward),          ROW(fchmod, "fx", forward),
    ROW(fchmodat, "dpx", forward),      ROW(chown, "puu", forward),
    ROW(lchown, "puu", forward),        ROW(fchown, "fuu", forward),
    ROW(fchownat, "dpuux", forward),    ROW(mknodat, "dpxx", forward),
    ROW(truncate, "pi", forward),       ROW(ftruncate, "fi", forward),
    ROW(fallocate, "fxii", forward),    ROW(flock, "fx", forward),
    ROW(fsync, "f", forward),           ROW(fdatasync, "f", forward),
    ROW(fadvise64, "fiii", forward),    ROW(sync, "", succeed),

    ROW(brk, "x", brk),                 ROW(mmap, "xixxfx", mmap),
    ROW(munmap, "xi", munmap),          ROW(mprotect, "xix", mprotect),
    ROW(mremap, "xiixx", mremap),       ROW(madvise, "xii", madvise),
    ROW(msync, "xix", msync),           ROW(mlock, "xi", succeed),
    ROW(munlock, "xi", succeed),

    ROW(clock_gettime, "ix", clock_gettime),    ROW(clock_getres, "ix", clock_getres),
    ROW(gettimeofday, "xx", gettimeofday),      ROW(time, "x", time),
    ROW(nanosleep, "xx", nanosleep),            ROW(clock_nanosleep, "ixxx", nanosleep),
    ROW(times, "x", times),                     ROW(getrusage, "ix", getrusage),

    ROW(rt_sigaction, "ixxi", sigaction),       ROW(rt_sigprocmask, "ixxi", sigprocmask),
    ROW(sigaltstack, "xx", sigaltstack),        ROW(kill, "ii", kill),
    ROW(tkill, "ii", kill),                     ROW(tgkill, "iii", kill),

    ROW(exit, "i", exit),               ROW(exit_group, "i", exit),
    ROW(getpid, "", getpid),            ROW(gettid, "", getpid),
    ROW(getpgrp, "", getpid),           ROW(getpgid, "i", getpid),
    ROW(getsid, "i", getpid),           ROW(set_tid_address, "x", getpid),
    ROW(getppid, "", getppid),          ROW(getgroups, "ix", succeed),
    ROW(getuid, "", getuid),            ROW(geteuid, "", getuid),
    ROW(getgid, "", getuid),            ROW(getegid, "", getuid),
    ROW(getresuid, "xxx", getresuid),   ROW(getresgid, "xxx", getresuid),
    ROW(setuid, "u", setuid),           ROW(setgid, "u", setuid),
    ROW(setresuid, "uuu", setuid),      ROW(setresgid, "uuu", setuid),
    ROW(uname, "x", uname),             ROW(sysinfo, "x", sysinfo),
    ROW(getrlimit, "ix", prlimit),      ROW(setrlimit, "ix", prlimit),
    ROW(prlimit64, "iixx", prlimit),    ROW(getrandom, "xix", getrandom),
    ROW(sched_getaffinity, "iix", getaffinity), ROW(sched_setaffinity, "iix", succeed),
    ROW(sched_yield, "", succeed),      ROW(getcpu, "xx", getcpu),
    ROW(arch_prctl, "xx", arch_prctl),  ROW(prctl, "ix", prctl),
    ROW(futex, "xiix", futex),          ROW(set_robust_list, "xi", succeed),
    ROW(wait4, "ixxx", wait),
    /* Known, and refused as by an older kernel: glibc asks at every start. */
    [SYS_rseq] = {"xixx", NULL},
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

    g_string_printf(line, "ascvm: [%" PRIu64 "] %s(", call->kernel->instructions, name);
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

static void log_result(const struct call *call, GString *line, int64_t result)
{
    if (call->process->ending != STILL_RUNNING)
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

static void count_unknown(struct kernel *kernel, uint64_t number)
{
    gpointer key = GSIZE_TO_POINTER(MIN(number, BEYOND_ALL_SYSCALLS));
    size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(kernel->unknown_syscalls, key));
    g_hash_table_insert(kernel->unknown_syscalls, key, GSIZE_TO_POINTER(count + 1));
}

static void run_syscall(struct task *task)
{
    struct registers *registers = &task->state.registers;
    uint64_t *gpr = registers->gpr;
    uint64_t number = (uint32_t)gpr[RAX];
    struct syscall row = number < G_N_ELEMENTS(table) ? table[number] : (struct syscall){0};
    struct call call = {
        .task = task,
        .process = task->process,
        .kernel = task->process->kernel,
        .number = number,
        .argument = {gpr[RDI], gpr[RSI], gpr[RDX], gpr[R10], gpr[R8], gpr[R9]},
        .kinds = row.kinds ? row.kinds : "xxx",
    };
    GString *line = call.kernel->options.strace ? describe_call(&call) : NULL;

    if (!row.kinds)
        count_unknown(call.kernel, number);
    gpr[RCX] = registers->rip;
    gpr[R11] = registers_rflags(registers);
    int64_t result = row.handler ? row.handler(&call) : -ENOSYS;
    gpr[RAX] = (uint64_t)result;
    if (line)
        log_result(&call, line, result);
}

void task_run_system_instruction(struct task *task, const struct instruction *instruction)
{
    struct registers *registers = &task->state.registers;
    struct kernel *kernel = task->process->kernel;

    registers->rip = instruction_end(instruction);
    if (instruction->mnemonic == ZYDIS_MNEMONIC_SYSCALL) {
        run_syscall(task);
    } else if (instruction->target.kind == OPERAND_GPR) { /* rdrand, rdseed */
        uint64_t *target = &registers->gpr[instruction->target.number];
        *target = instruction->width == 2 ? *target : 0;
        kernel_random_bytes(kernel, target, instruction->width);
        memset(registers->flags, 0, FLAG_COUNT);
        registers->flags[FLAG_CF] = 1;
    } else {
        registers->gpr[RAX] = (uint32_t)kernel_nanoseconds(kernel);
        registers->gpr[RDX] = kernel_nanoseconds(kernel) >> 32;
        if (instruction->mnemonic == ZYDIS_MNEMONIC_RDTSCP)
            registers->gpr[RCX] = 0;
    }
}
