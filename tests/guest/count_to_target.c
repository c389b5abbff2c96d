/* Loops that end when a sum reaches a bound, so each iteration both adds to it and compares it.
 * expect: hits
 * loop: .words_guarded >= 1
 */
#include "guest.h"

static volatile int32_t left = ITERATIONS / 2;

int main(void)
{
    uint64_t tried = 0;
    for (uint64_t found = 0; found != ITERATIONS; tried++)
        found += churn(tried) % 3 == 0;
    printf("%llu\n", (unsigned long long)tried);
    /* This one is in memory, and passes through zero. */
    while (left > -ITERATIONS / 2)
        left -= (int32_t)(churn(tried++) % 3);
    printf("%llu %d\n", (unsigned long long)tried, left);
}
