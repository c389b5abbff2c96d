/* vm/speculate/clock.h - the host's time, which steers speculation and nothing else. */
#ifndef ASCVM_VM_SPECULATE_CLOCK_H
#define ASCVM_VM_SPECULATE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECONDS(count) ((uint64_t)(count)*1000)
#define MILLISECONDS(count) ((uint64_t)(count)*1000000)
#define SECONDS(count) ((uint64_t)(count)*1000000000)

static inline uint64_t host_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return SECONDS(now.tv_sec) + (uint64_t)now.tv_nsec;
}

#endif
