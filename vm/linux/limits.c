/* vm/linux/limits.c - a process's resource limits, and the run's limit on memory. */
#include "state/host_limits.h"
#include "vm/linux/descriptors.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define GROWTH_BETWEEN_CHECKS MIB(64)

void process_set_default_limits(struct process *process)
{
    memset(process->limits, 0xff, sizeof process->limits);
    process->limits[RLIMIT_STACK][0] = process->kernel->options.stack_bytes;
    process->limits[RLIMIT_CORE][0] = 0;
    process->limits[RLIMIT_NOFILE][0] = 1024;
    process->limits[RLIMIT_NOFILE][1] = MAX_DESCRIPTORS;
    process->limits[RLIMIT_NPROC][0] = process->limits[RLIMIT_NPROC][1] = MAX_TASKS;
}

static struct process *limited_process(const struct call *call)
{
    return call->number == SYS_prlimit64 && (int)call->argument[0] != 0
               ? process_find(call->kernel, (int)call->argument[0])
               : call->process;
}

int64_t exchange_limit(struct call *call)
{
    bool both = call->number == SYS_prlimit64;
    struct process *process = limited_process(call);
    uint32_t resource = (uint32_t)call->argument[both];
    guest_addr wanted = both                            ? call->argument[2]
                        : call->number == SYS_setrlimit ? call->argument[1]
                                                        : 0;
    guest_addr answer = both                            ? call->argument[3]
                        : call->number == SYS_getrlimit ? call->argument[1]
                                                        : 0;
    uint64_t old[2];
    uint64_t next[2];

    if (!process || !process->space)
        return -ESRCH;
    if (resource >= G_N_ELEMENTS(process->limits))
        return -EINVAL;
    memcpy(old, process->limits[resource], sizeof old);
    if (wanted != 0) {
        if (copy_in(call, wanted, next, sizeof next) < 0)
            return -EFAULT;
        if (next[0] > next[1] || next[1] > old[1])
            return next[0] > next[1] ? -EINVAL : -EPERM;
        memcpy(process->limits[resource], next, sizeof next);
        if (resource == RLIMIT_STACK && process == call->process)
            process_grow_stack(process, next[0],
                               memory_page_flags(process->memory, process->space->stack.start) &
                                   PAGE_PERMISSIONS);
    }
    return copy_out_if_asked(call, answer, old, sizeof old);
}

void process_enforce_limits(struct process *process)
{
    process->has_enforced_limits = true;
    process_limit_time(process);
}

int64_t sys_prlimit(struct call *call)
{
    const bool both = call->number == SYS_prlimit64;
    const uint32_t resource = (uint32_t)call->argument[both];
    const int64_t result = exchange_limit(call);
    if (result < 0 || call->number == SYS_getrlimit || call->argument[both + 1] == 0)
        return result;
    if (resource == RLIMIT_CPU || resource == RLIMIT_FSIZE)
        process_enforce_limits(limited_process(call));
    if (resource == RLIMIT_DATA && limited_process(call)->limits[resource][0] != RLIM_INFINITY)
        kernel_say(call->kernel, "the program set a limit on its data, which is not enforced; "
                                 "limit its address space instead");
    return 0;
}

bool call_may_extend_file(const struct call *call, uint64_t size)
{
    const siginfo_t info = signal_from(call->process, SIGXFSZ, SI_USER);
    if (!call->process->has_enforced_limits || size <= call->process->limits[RLIMIT_FSIZE][0])
        return true;
    signal_send(call->process, call->task, &info);
    return false;
}

/* Also munlock. Pages are locked as they are touched, since the host has no access to some. */
int64_t sys_mlock(struct call *call)
{
    const struct memory *memory = call->process->memory;
    const guest_addr start = call->argument[0];
    const uint64_t size = call->argument[1];
    if (memory_span(memory, start, size, PAGE_MAPPED) != size)
        return -ENOMEM;
    return host_call(&call->kernel->host, call->number == SYS_mlock ? SYS_mlock2 : SYS_munlock,
                     (const uint64_t[6]){WORD(memory_host(memory, start)), size, MLOCK_ONFAULT});
}

/* Also munlockall. They are about all of ascvm, so locking needs the right to lock without limit.
 */
int64_t sys_mlockall(struct call *call)
{
    return host_call(&call->kernel->host, call->number,
                     (const uint64_t[6]){call->argument[0] | MCL_ONFAULT});
}

static uint64_t mapped_beside_stack(const struct space *space)
{
    const uint64_t mapped_bytes = space->state.memory->mapped_bytes;
    return mapped_bytes - MIN(space->stack.end - space->stack.start, mapped_bytes);
}

bool process_may_map(const struct process *process, uint64_t size)
{
    return mapped_beside_stack(process->space) + size <= process->limits[RLIMIT_AS][0];
}

void kernel_check_memory(struct kernel *kernel)
{
    uint64_t mapped = 0;
    for (guint i = 0; i < kernel->processes->len; i++) {
        const struct process *process = kernel->processes->pdata[i];
        mapped +=
            process->space && !process->holds_parent ? mapped_beside_stack(process->space) : 0;
    }
    if (mapped > kernel->options.memory_limit)
        kernel->end.how = ENDED_BY_MEMORY_LIMIT;
    if (mapped < kernel->mapped_when_checked + GROWTH_BETWEEN_CHECKS)
        return;
    kernel->mapped_when_checked = mapped;
    if (host_is_nearly_full())
        kernel->end.how = ENDED_BY_HOST_MEMORY;
}
