/* vm/linux/identity.c - what a process asks about itself and its machine. */
#include "vm/linux/calls.h"

#include "vm/linux/synthetic.h"

#include <asm/prctl.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

int64_t sys_succeed(struct call *call)
{
    (void)call;
    return 0;
}

/* On one processor every barrier is in place already. */
int64_t sys_membarrier(struct call *call)
{
    const unsigned commands = 2 * MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE - 1;
    const unsigned command = (unsigned)call->argument[0];
    return command == MEMBARRIER_CMD_QUERY                            ? (int64_t)commands
           : (command & commands) && __builtin_popcount(command) == 1 ? 0
                                                                      : -EINVAL;
}

int64_t sys_getpid(struct call *call)
{
    return call->process->id;
}

int64_t sys_gettid(struct call *call)
{
    if (call->number == SYS_set_tid_address)
        call->task->clears_at_exit = call->argument[0];
    return call->task->id;
}

int64_t sys_getppid(struct call *call)
{
    return call->process->parent ? call->process->parent->id : GUEST_PARENT_PID;
}

static struct process *named_process(const struct call *call)
{
    return *call->kinds && (int)call->argument[0] != 0
               ? process_find(call->kernel, (int)call->argument[0])
               : call->process;
}

/* Also getpgrp and getsid. */
int64_t sys_getpgid(struct call *call)
{
    const struct process *process = named_process(call);
    return !process ? -ESRCH : call->number == SYS_getsid ? process->session : process->group;
}

int64_t sys_setpgid(struct call *call)
{
    struct process *process = named_process(call);
    const int group = (int)call->argument[1];
    if (!process || group < 0)
        return process ? -EINVAL : -ESRCH;
    process->group = group == 0 ? process->id : group;
    return 0;
}

int64_t sys_setsid(struct call *call)
{
    struct process *process = call->process;
    if (process->group == process->id && process->id != GUEST_PID)
        return -EPERM;
    return process->group = process->session = process->id;
}

static bool has_priority_named(const struct call *call, const struct process *process)
{
    const int which = (int)call->argument[0];
    const int who = (int)call->argument[1];
    const struct task *task = who == 0 ? call->task : task_find(call->kernel, who);
    return which == PRIO_PROCESS ? task && task->process == process
           : which == PRIO_PGRP  ? process->group == (who == 0 ? call->process->group : who)
                                 : who == 0 || (uint32_t)who == call->kernel->user;
}

/* Also setpriority. Tasks take equal turns whatever their niceness. */
int64_t sys_priority(struct call *call)
{
    const int niceness = CLAMP((int)call->argument[2], PRIO_MIN, PRIO_MAX - 1);
    int64_t result = -ESRCH;
    if ((unsigned)call->argument[0] > PRIO_USER)
        return -EINVAL;
    for (guint i = 0; i < call->kernel->processes->len; i++) {
        struct process *process = call->kernel->processes->pdata[i];
        if (!has_priority_named(call, process))
            continue;
        if (call->number == SYS_getpriority) {
            result = MAX(result, PRIORITY_OF_NICENESS_0 - process->niceness);
        } else if (niceness < process->niceness && call->kernel->user != 0) {
            return -EACCES;
        } else {
            process->niceness = niceness;
            result = 0;
        }
    }
    return result;
}

int64_t sys_priority_range(struct call *call)
{
    return host_call(&call->kernel->host, call->number, call->argument);
}

int64_t sys_sched_getparam(struct call *call)
{
    return copy_out(call, call->argument[1], &(int){0}, sizeof(int));
}

int64_t sys_yield(struct call *call)
{
    call->kernel->turn_ends_at = call->kernel->instructions;
    return 0;
}

static uint32_t own_id(const struct call *call)
{
    const uint64_t number = call->number;
    const bool of_group = number == SYS_getgid || number == SYS_getegid ||
                          number == SYS_getresgid || number == SYS_setgid ||
                          number == SYS_setregid || number == SYS_setresgid;
    return of_group ? call->kernel->group : call->kernel->user;
}

int64_t sys_getuid(struct call *call)
{
    return own_id(call);
}

int64_t sys_getgroups(struct call *call)
{
    const int room = (int)call->argument[0];
    const int count = getgroups(0, NULL);
    g_autofree gid_t *groups = g_new(gid_t, (size_t)count + 1);
    if (room != 0 && (room < count || getgroups(count, groups) != count))
        return -EINVAL;
    return room != 0 &&
                   copy_out(call, call->argument[1], groups, (size_t)count * sizeof *groups) < 0
               ? -EFAULT
               : count;
}

static int64_t copy_out_each(const struct call *call, uint32_t value)
{
    for (size_t i = 0; call->kinds[i]; i++)
        if (copy_out_if_asked(call, call->argument[i], &value, sizeof value) < 0)
            return -EFAULT;
    return 0;
}

int64_t sys_getresuid(struct call *call)
{
    return copy_out_each(call, own_id(call));
}

int64_t sys_getcpu(struct call *call)
{
    return copy_out_each(call, 0);
}

int64_t sys_setuid(struct call *call)
{
    for (size_t i = 0; call->kinds[i]; i++)
        if ((uint32_t)call->argument[i] != own_id(call) && (int)call->argument[i] != -1)
            return -EPERM;
    return 0;
}

int64_t sys_uname(struct call *call)
{
    static const struct utsname names = {"Linux", "ascvm", "6.1.0", "#1 ascvm", "x86_64", "(none)"};
    return copy_out(call, call->argument[0], &names, sizeof names);
}

int64_t sys_sysinfo(struct call *call)
{
    struct sysinfo machine;
    memset(&machine, 0, sizeof machine);
    machine.uptime = (long)(kernel_nanoseconds(call->kernel) / SECOND);
    machine.totalram = machine.freeram = GUEST_RAM_BYTES;
    machine.procs = (unsigned short)call->kernel->task_count;
    machine.mem_unit = 1;
    return copy_out(call, call->argument[0], &machine, sizeof machine);
}

int64_t sys_getaffinity(struct call *call)
{
    const uint64_t one_processor = 1;
    if ((uint32_t)call->argument[1] < sizeof one_processor)
        return -EINVAL;
    return copy_out(call, call->argument[2], &one_processor, sizeof one_processor) < 0
               ? -EFAULT
               : (int64_t)sizeof one_processor;
}

int64_t sys_setaffinity(struct call *call)
{
    uint8_t first_processors = 0;
    if (copy_in(call, call->argument[2], &first_processors, MIN((uint32_t)call->argument[1], 1)) <
        0)
        return -EFAULT;
    return first_processors & 1 ? 0 : -EINVAL;
}

int64_t sys_getrandom(struct call *call)
{
    uint64_t size = MIN(call->argument[1], MIB(32));
    uint8_t *bytes = memory_writable(call->process->memory, call->argument[0], size);
    if (!bytes)
        return -EFAULT;
    kernel_random_bytes(call->kernel, bytes, size);
    return (int64_t)size;
}

int64_t sys_arch_prctl(struct call *call)
{
    struct registers *registers = task_registers(call->task);
    int request = (int)call->argument[0];
    guest_addr *base = request == ARCH_SET_FS || request == ARCH_GET_FS ? &registers->fs_base
                                                                        : &registers->gs_base;
    if (request == ARCH_GET_FS || request == ARCH_GET_GS)
        return copy_out(call, call->argument[1], base, sizeof *base);
    if (request != ARCH_SET_FS && request != ARCH_SET_GS)
        return -EINVAL;
    if (call->argument[1] >= BIT(47))
        return -EPERM;
    *base = call->argument[1];
    return 0;
}

int64_t sys_prctl(struct call *call)
{
    char *name = call->task->name;
    const size_t size = sizeof call->task->name;
    if ((int)call->argument[0] == PR_GET_NAME)
        return copy_out(call, call->argument[1], name, size);
    if ((int)call->argument[0] != PR_SET_NAME)
        return -EINVAL;
    memset(name, 0, size);
    int64_t length = copy_in_string(call, call->argument[1], name, size);
    return length == -ENAMETOOLONG ? copy_in(call, call->argument[1], name, size - 1)
                                   : MIN(length, 0);
}
