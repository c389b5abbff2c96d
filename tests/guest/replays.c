/* Floating-point sums and a hash, through signed zeros, overflow and NaN.
 * expect: hits */
#include "guest.h"

#include <math.h>

int main(void)
{
    double sum = 0;
    double zero = -0.0;
    float narrow = 0;
    double extreme = 1;
    uint32_t hash = 1;
    for (uint64_t i = 0; i < 2UL * ITERATIONS; i++) {
        uint64_t value = churn(i);
        double number = (double)(value >> 11) / 9007199254740992.0;
        sum += number;
        zero += -0.0 * number;
        narrow -= (float)number;
        extreme += i < 3000 ? number : i < 5000 ? number * 1e306 : -INFINITY;
        hash = hash * 31 + (uint32_t)value;
        if (i % 1500 == 1499)
            printf("%a %a %a %a %u\n", sum, zero, (double)narrow, extreme, hash);
    }
}
