/* vm/linux/identity.c - what a lone process asks about itself and its machine. All of it is fixed.
 */
#include "vm/linux/calls.h"

#include "vm/linux/descriptors.h"
#include "vm/linux/synthetic.h"

#include <asm/prctl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

int64_t sys_succeed(struct call *call)
{
    (void)call;
    return 0;
}

int64_t sys_exit(struct call *call)
{
    call->process->ending = ENDED_BY_EXIT;
    call->process->ending_code = (uint8_t)call->argument[0];
    return 0;
}

int64_t sys_wait(struct call *call)
{
    (void)call;
    return -ECHILD;
}

int64_t sys_getpid(struct call *call)
{
    (void)call;
    return GUEST_PID;
}

int64_t sys_getppid(struct call *call)
{
    (void)call;
    return GUEST_PARENT_PID;
}

int64_t sys_getuid(struct call *call)
{
    (void)call;
    return GUEST_USER;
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
    return copy_out_each(call, GUEST_USER);
}

int64_t sys_getcpu(struct call *call)
{
    return copy_out_each(call, 0);
}

int64_t sys_setuid(struct call *call)
{
    for (size_t i = 0; call->kinds[i]; i++)
        if ((int)call->argument[i] != GUEST_USER && (int)call->argument[i] != -1)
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
    machine.uptime = (long)(kernel_nanoseconds(call->kernel) / 1000000000);
    machine.totalram = machine.freeram = GUEST_RAM_BYTES;
    machine.procs = 1;
    machine.mem_unit = 1;
    return copy_out(call, call->argument[0], &machine, sizeof machine);
}

void process_set_default_limits(struct process *process)
{
    memset(process->limits, 0xff, sizeof process->limits);
    process->limits[RLIMIT_STACK][0] = MIB(8);
    process->limits[RLIMIT_CORE][0] = 0;
    process->limits[RLIMIT_NOFILE][0] = 1024;
    process->limits[RLIMIT_NOFILE][1] = MAX_DESCRIPTORS;
}

int64_t sys_prlimit(struct call *call)
{
    struct process *process = call->process;
    bool both = call->number == SYS_prlimit64;
    uint32_t resource = (uint32_t)call->argument[both];
    guest_addr wanted = both                            ? call->argument[2]
                        : call->number == SYS_setrlimit ? call->argument[1]
                                                        : 0;
    guest_addr answer = both                            ? call->argument[3]
                        : call->number == SYS_getrlimit ? call->argument[1]
                                                        : 0;
    uint64_t old[2];
    uint64_t next[2];

    if (resource >= G_N_ELEMENTS(process->limits))
        return -EINVAL;
    memcpy(old, process->limits[resource], sizeof old);
    if (wanted != 0) {
        if (copy_in(call, wanted, next, sizeof next) < 0)
            return -EFAULT;
        if (next[0] > next[1] || next[1] > old[1])
            return next[0] > next[1] ? -EINVAL : -EPERM;
        memcpy(process->limits[resource], next, sizeof next);
        if (resource == RLIMIT_STACK)
            process_grow_stack(process, next[0],
                               memory_page_flags(process->memory, process->stack.start) &
                                   PAGE_PERMISSIONS);
    }
    return copy_out_if_asked(call, answer, old, sizeof old);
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
    struct registers *registers = &call->task->state.registers;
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

/* With one task nobody can wake a waiter, so a wait with a timeout is a sleep. */
int64_t sys_futex(struct call *call)
{
    int operation = (int)call->argument[1] & FUTEX_CMD_MASK;
    uint32_t value = 0;
    if (operation != FUTEX_WAIT && operation != FUTEX_WAIT_BITSET)
        return 0;
    if (copy_in(call, call->argument[0], &value, sizeof value) < 0)
        return -EFAULT;
    if (value != (uint32_t)call->argument[2])
        return -EAGAIN;
    if (call->argument[3] == 0)
        return -EDEADLK;
    struct call sleep = *call;
    sleep.number = SYS_clock_nanosleep;
    sleep.argument[0] = call->argument[1] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    sleep.argument[1] = operation == FUTEX_WAIT_BITSET ? TIMER_ABSTIME : 0;
    sleep.argument[2] = call->argument[3];
    int64_t result = sys_nanosleep(&sleep);
    return result < 0 ? result : -ETIMEDOUT;
}
