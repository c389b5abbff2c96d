/* vm/linux/time.c - clocks and sleeps. Time is the instruction count plus what was slept. */
#include "vm/linux/calls.h"

#include <sys/times.h>
#include <time.h>

#define LONGEST_SPAN (UINT64_C(1) << 62)

uint64_t kernel_nanoseconds(struct kernel *kernel)
{
    struct timespec time = {0};
    uint64_t uptime = 0;
    if (!kernel->options.host_clock)
        return kernel->instructions + kernel->slept_nanoseconds;
    HOST(kernel, clock_gettime, CLOCK_MONOTONIC, WORD(&time));
    timespec_to_nanoseconds(time, &uptime);
    return uptime - kernel->host_uptime_at_start;
}

/* A wait of over a century counts as one for ever. */
uint64_t kernel_deadline_after(struct kernel *kernel, uint64_t nanoseconds)
{
    uint64_t deadline = kernel_nanoseconds(kernel) + MIN(nanoseconds, LONGEST_SPAN);
    return deadline < LONGEST_SPAN / 4 * 3 ? deadline : NEVER;
}

bool is_processor_clock(int clock)
{
    return clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID;
}

/* A negative clock holds the id of a process or a thread, or 0 for the caller. */
static uint64_t read_named_clock(const struct call *call, int clock)
{
    const int of_thread = 4;
    const int id = ~clock >> 3;
    const struct task *task = id == 0 ? call->task : task_find(call->kernel, id);
    const struct process *process = id == 0 ? call->process : process_find(call->kernel, id);
    if (clock & of_thread)
        return task ? task->instructions : NEVER;
    return process ? process->instructions : NEVER;
}

uint64_t read_clock(const struct call *call, int clock)
{
    struct kernel *kernel = call->kernel;
    uint64_t start = GUEST_START_SECONDS * SECOND;
    switch (clock) {
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_COARSE:
    case CLOCK_TAI:
        if (kernel->options.host_clock)
            timespec_to_nanoseconds(kernel->host.start, &start);
        return start + kernel_nanoseconds(kernel);
    case CLOCK_MONOTONIC:
    case CLOCK_MONOTONIC_RAW:
    case CLOCK_MONOTONIC_COARSE:
    case CLOCK_BOOTTIME:
        return kernel_nanoseconds(kernel);
    case CLOCK_PROCESS_CPUTIME_ID:
        return call->process->instructions;
    case CLOCK_THREAD_CPUTIME_ID:
        return call->task->instructions;
    default:
        return clock < 0 ? read_named_clock(call, clock) : NEVER;
    }
}

bool timespec_to_nanoseconds(struct timespec time, uint64_t *nanoseconds)
{
    *nanoseconds =
        MIN((uint64_t)time.tv_sec, 2 * LONGEST_SPAN / SECOND) * SECOND + (uint64_t)time.tv_nsec;
    return time.tv_sec >= 0 && (uint64_t)time.tv_nsec < SECOND;
}

struct timespec timespec_of(uint64_t nanoseconds)
{
    return (struct timespec){(time_t)(nanoseconds / SECOND), (long)(nanoseconds % SECOND)};
}

struct timeval timeval_of(uint64_t nanoseconds)
{
    return (struct timeval){(time_t)(nanoseconds / SECOND),
                            (suseconds_t)(nanoseconds % SECOND / 1000)};
}

int64_t call_set_deadline(struct call *call, guest_addr timeout, int clock)
{
    struct timespec wish;
    uint64_t span = 0;
    if (timeout == 0 || call->resumed)
        return 0;
    if (copy_in(call, timeout, &wish, sizeof wish) < 0)
        return -EFAULT;
    const uint64_t now = clock == RELATIVE ? 0 : read_clock(call, clock);
    if (!timespec_to_nanoseconds(wish, &span) || now == NEVER)
        return -EINVAL;
    call->deadline = kernel_deadline_after(call->kernel, span - MIN(span, now));
    return 0;
}

uint64_t call_time_left(struct call *call)
{
    if (call->deadline == NEVER)
        return LONGEST_SPAN;
    const uint64_t now = kernel_nanoseconds(call->kernel);
    return call->deadline - MIN(call->deadline, now);
}

int64_t sys_clock_gettime(struct call *call)
{
    const uint64_t now = read_clock(call, (int)call->argument[0]);
    const struct timespec time = timespec_of(now);
    return now == NEVER ? -EINVAL : copy_out(call, call->argument[1], &time, sizeof time);
}

int64_t sys_clock_getres(struct call *call)
{
    const struct timespec resolution = {0, 1};
    if (read_clock(call, (int)call->argument[0]) == NEVER)
        return -EINVAL;
    return copy_out_if_asked(call, call->argument[1], &resolution, sizeof resolution);
}

int64_t sys_gettimeofday(struct call *call)
{
    const int zone[2] = {0, 0};
    struct timeval now = timeval_of(read_clock(call, CLOCK_REALTIME));
    int64_t result = copy_out_if_asked(call, call->argument[0], &now, sizeof now);
    return result < 0 ? result : copy_out_if_asked(call, call->argument[1], zone, sizeof zone);
}

int64_t sys_time(struct call *call)
{
    time_t now = (time_t)(read_clock(call, CLOCK_REALTIME) / SECOND);
    return copy_out_if_asked(call, call->argument[0], &now, sizeof now) < 0 ? -EFAULT : now;
}

int64_t sys_nanosleep(struct call *call)
{
    const size_t index = call->number == SYS_clock_nanosleep ? 2 : 0;
    const bool absolute = index > 0 && (call->argument[1] & TIMER_ABSTIME);
    int64_t result = call->argument[index] == 0
                         ? -EFAULT
                         : call_set_deadline(call, call->argument[index],
                                             absolute ? (int)call->argument[0] : RELATIVE);
    const uint64_t left = call_time_left(call);
    if (result < 0 || left == 0)
        return result;
    const struct timespec rest = timespec_of(left);
    result = call_block(
        call, (struct wait){.kind = call->deadline == NEVER ? WAIT_SIGNAL : WAIT_TIME}, -EINTR);
    if (result == -EINTR && !absolute)
        copy_out_if_asked(call, call->argument[index + 1], &rest, sizeof rest);
    return result;
}

int64_t sys_times(struct call *call)
{
    struct tms used = {.tms_utime = (clock_t)(call->process->instructions / TICK),
                       .tms_cutime = (clock_t)(call->process->children_instructions / TICK)};
    if (copy_out_if_asked(call, call->argument[0], &used, sizeof used) < 0)
        return -EFAULT;
    return (int64_t)(kernel_nanoseconds(call->kernel) / TICK);
}

struct rusage usage_of(uint64_t instructions)
{
    return (struct rusage){.ru_utime = timeval_of(instructions)};
}

int64_t sys_getrusage(struct call *call)
{
    const int whose = (int)call->argument[0];
    const bool of_children = whose == RUSAGE_CHILDREN;
    struct rusage usage = usage_of(of_children              ? call->process->children_instructions
                                   : whose == RUSAGE_THREAD ? call->task->instructions
                                                            : call->process->instructions);
    usage.ru_maxrss = of_children ? 0 : (long)(call->process->memory->mapped_bytes >> 10);
    return copy_out(call, call->argument[1], &usage, sizeof usage);
}
