/* vm/linux/time.c - clocks and sleeps. Time is the instruction count plus what was slept. */
#include "vm/linux/calls.h"

#include <sys/resource.h>
#include <sys/times.h>
#include <time.h>

#define SECOND UINT64_C(1000000000)
#define TICK (SECOND / 100)
#define LONGEST_UPTIME (UINT64_C(1) << 62)

uint64_t kernel_nanoseconds(const struct kernel *kernel)
{
    return kernel->instructions + kernel->slept_nanoseconds;
}

void kernel_sleep(struct kernel *kernel, uint64_t nanoseconds)
{
    kernel->slept_nanoseconds =
        MIN(kernel->slept_nanoseconds + MIN(nanoseconds, LONGEST_UPTIME), LONGEST_UPTIME);
}

static bool read_clock(const struct kernel *kernel, uint64_t clock, uint64_t *now)
{
    switch ((int)clock) {
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_COARSE:
    case CLOCK_TAI:
        *now = GUEST_START_SECONDS * SECOND + kernel_nanoseconds(kernel);
        return true;
    case CLOCK_MONOTONIC:
    case CLOCK_MONOTONIC_RAW:
    case CLOCK_MONOTONIC_COARSE:
    case CLOCK_BOOTTIME:
        *now = kernel_nanoseconds(kernel);
        return true;
    default: /* negative numbers name the processor time of some process */
        *now = kernel->instructions;
        return (int)clock <= CLOCK_THREAD_CPUTIME_ID;
    }
}

static struct timeval timeval_of(uint64_t nanoseconds)
{
    return (struct timeval){(time_t)(nanoseconds / SECOND),
                            (suseconds_t)(nanoseconds % SECOND / 1000)};
}

int64_t sys_clock_gettime(struct call *call)
{
    uint64_t now = 0;
    if (!read_clock(call->kernel, call->argument[0], &now))
        return -EINVAL;
    struct timespec time = {(time_t)(now / SECOND), (long)(now % SECOND)};
    return copy_out(call, call->argument[1], &time, sizeof time);
}

int64_t sys_clock_getres(struct call *call)
{
    const struct timespec resolution = {0, 1};
    uint64_t now = 0;
    if (!read_clock(call->kernel, call->argument[0], &now))
        return -EINVAL;
    return copy_out_if_asked(call, call->argument[1], &resolution, sizeof resolution);
}

static struct timeval wall_clock(const struct kernel *kernel)
{
    uint64_t now = 0;
    read_clock(kernel, CLOCK_REALTIME, &now);
    return timeval_of(now);
}

int64_t sys_gettimeofday(struct call *call)
{
    const int zone[2] = {0, 0};
    struct timeval now = wall_clock(call->kernel);
    int64_t result = copy_out_if_asked(call, call->argument[0], &now, sizeof now);
    return result < 0 ? result : copy_out_if_asked(call, call->argument[1], zone, sizeof zone);
}

int64_t sys_time(struct call *call)
{
    time_t now = wall_clock(call->kernel).tv_sec;
    return copy_out_if_asked(call, call->argument[0], &now, sizeof now) < 0 ? -EFAULT : now;
}

int64_t sys_nanosleep(struct call *call)
{
    bool with_clock = call->number == SYS_clock_nanosleep;
    struct timespec wish;
    uint64_t now = 0;
    if (copy_in(call, call->argument[with_clock ? 2 : 0], &wish, sizeof wish) < 0)
        return -EFAULT;
    if (wish.tv_sec < 0 || (uint64_t)wish.tv_nsec >= SECOND ||
        (with_clock && !read_clock(call->kernel, call->argument[0], &now)))
        return -EINVAL;
    uint64_t span =
        MIN((uint64_t)wish.tv_sec, LONGEST_UPTIME / SECOND) * SECOND + (uint64_t)wish.tv_nsec;
    if (with_clock && (call->argument[1] & TIMER_ABSTIME))
        span -= MIN(span, now);
    kernel_sleep(call->kernel, span);
    return 0;
}

int64_t sys_times(struct call *call)
{
    struct tms used = {.tms_utime = (clock_t)(call->kernel->instructions / TICK)};
    if (copy_out_if_asked(call, call->argument[0], &used, sizeof used) < 0)
        return -EFAULT;
    return (int64_t)(kernel_nanoseconds(call->kernel) / TICK);
}

int64_t sys_getrusage(struct call *call)
{
    struct rusage usage = {0};
    if ((int)call->argument[0] != RUSAGE_CHILDREN) {
        usage.ru_utime = timeval_of(call->kernel->instructions);
        usage.ru_maxrss = (long)(call->process->memory->mapped_bytes >> 10);
    }
    return copy_out(call, call->argument[1], &usage, sizeof usage);
}
