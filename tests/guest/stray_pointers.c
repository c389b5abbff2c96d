/* A pointer that counts for a while and then jumps, so workers follow it to stray addresses and
 * store through it.
 * expect: hits */
#include "guest.h"

static uint64_t results[ITERATIONS];

int main(void)
{
    /* The sum of these is always in `results`, but each alone sweeps the whole address space. */
    volatile uintptr_t base = (uintptr_t)results;
    volatile uintptr_t offset = 0;
    uintptr_t drift = UINT64_C(1) << 34;
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        *(uint64_t *)(base + offset) = churn(i);
        base += drift;
        offset += sizeof *results - drift;
        if (i % 211 == 210) {
            uintptr_t jump = churn(i) >> 17;
            base += jump;
            offset -= jump;
        }
    }
    print_digest(results, sizeof results);
}
