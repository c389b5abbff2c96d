/* vm/linux/limits.c - a process's resource limits, and the run's limit on memory. */
#include "vm/linux/descriptors.h"

#include <stdlib.h>
#include <string.h>

#define GROWTH_BETWEEN_CHECKS MIB(64)
#define LEAST_SPARE_MEMORY MIB(512)

void process_set_default_limits(struct process *process)
{
    memset(process->limits, 0xff, sizeof process->limits);
    process->limits[RLIMIT_STACK][0] = process->kernel->options.stack_bytes;
    process->limits[RLIMIT_CORE][0] = 0;
    process->limits[RLIMIT_NOFILE][0] = 1024;
    process->limits[RLIMIT_NOFILE][1] = MAX_DESCRIPTORS;
    process->limits[RLIMIT_NPROC][0] = process->limits[RLIMIT_NPROC][1] = MAX_TASKS;
}

int64_t sys_prlimit(struct call *call)
{
    bool both = call->number == SYS_prlimit64;
    struct process *process = both && (int)call->argument[0] != 0
                                  ? process_find(call->kernel, (int)call->argument[0])
                                  : call->process;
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

static uint64_t mapped_beside_stack(const struct space *space)
{
    const uint64_t mapped_bytes = space->state.memory->mapped_bytes;
    return mapped_bytes - MIN(space->stack.end - space->stack.start, mapped_bytes);
}

bool process_may_map(const struct process *process, uint64_t size)
{
    return mapped_beside_stack(process->space) + size <= process->limits[RLIMIT_AS][0];
}

/* The number after `label` in one of the host's files, or UINT64_MAX. */
static uint64_t host_figure(const char *path, const char *label)
{
    g_autofree char *text = NULL;
    const char *at = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, label) : NULL;
    char *end = NULL;
    uint64_t figure = at ? strtoull(at + strlen(label), &end, 10) : 0;
    return at && end != at + strlen(label) ? figure : UINT64_MAX;
}

/* Otherwise Linux would soon kill ascvm, or some other program, without a word. */
static bool host_is_nearly_full(void)
{
    const uint64_t available =
        host_figure("/proc/meminfo", "MemAvailable:") + host_figure("/proc/meminfo", "SwapFree:");
    const uint64_t group_limit = host_figure("/sys/fs/cgroup/memory.max", "");
    const uint64_t held = host_figure("/sys/fs/cgroup/memory.stat", "\nshmem ");
    return available <
               MIN(LEAST_SPARE_MEMORY >> 10, host_figure("/proc/meminfo", "MemTotal:") / 16) ||
           (group_limit != UINT64_MAX && held != UINT64_MAX && held > group_limit / 16 * 15);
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
