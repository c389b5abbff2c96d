/* Sums that wrap around, in registers, in memory and through a callee that saves them.
 * expect: hits */
#include "guest.h"

static struct {
    uint32_t narrow;
    uint32_t count;
    uint64_t mixed;
} totals = {.narrow = UINT32_MAX - 5};

static __attribute__((noinline)) uint64_t twice(uint64_t value)
{
    __asm__ volatile("" : : : "rbx", "rbp", "r12", "r13", "r14", "r15");
    return churn(value) + churn(~value);
}

int main(void)
{
    uint64_t sum = UINT64_MAX - 1000;
    uint32_t difference = 0;
    for (uint64_t i = 0; i < ITERATIONS / 2; i++) {
        uint64_t value = twice(i);
        sum += value;
        difference -= (uint32_t)value;
        totals.narrow += (uint32_t)(value >> 7);
        totals.count += value % 3 == 0;
        totals.mixed ^= value;
        barrier();
    }
    printf("%llu %u\n", (unsigned long long)sum, difference);
    print_digest(&totals, sizeof totals);
}
