/* Iterations are independent until late in the loop, and then each reads the one before.
 * expect: hits misses */
#include "guest.h"

static uint64_t results[ITERATIONS];

int main(void)
{
    for (uint64_t i = 0; i < ITERATIONS; i++)
        results[i] = churn(i < ITERATIONS * 2 / 3 ? i : results[i - 1]);
    print_digest(results, sizeof results);
}
