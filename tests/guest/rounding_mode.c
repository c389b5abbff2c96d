/* The rounding mode changes in the middle of the loop, while a sum is being replayed.
 * expect: hits misses */
#include "guest.h"

#include <fenv.h>

static double results[ITERATIONS];

int main(void)
{
    static const int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO, FE_TONEAREST};
    double sum = 0;
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        if (i % 173 == 172)
            fesetround(modes[i / 173 % 4]);
        results[i] = (double)(churn(i) >> 12) / 3;
        sum += results[i];
    }
    print_digest(results, sizeof results);
    printf("%a\n", sum);
}
