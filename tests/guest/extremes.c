/* Values that are only compared: a best so far kept with a branch, a moving threshold, and minima
 * and maxima that keep changing, among ties, signs and NaNs. loop: .words_guarded == 1 and
 * .words_replayed == 2 expect: hits */
#include "guest.h"

#include <math.h>

static double lowest = INFINITY;
static uint64_t lowest_at;

int main(void)
{
    int64_t greatest = INT64_MIN;
    uint32_t least = UINT32_MAX;
    for (int64_t i = 0; i < 2L * ITERATIONS; i++) {
        uint64_t value = churn((uint64_t)i);
        int64_t rising = (i - ITERATIONS) * 64 + (int64_t)(value % 4096);
        uint32_t falling = (uint32_t)(0x80010000 - i * 32 + (int64_t)(value % 1000));
        double number = value % 997 == 0 ? NAN : (double)(value % 100000) - (double)i;
        greatest = rising > greatest ? rising : greatest;
        least = falling < least ? falling : least;
        if (number < lowest) {
            lowest = number;
            lowest_at = (uint64_t)i;
        }
        barrier();
    }
    printf("%lld %u %a %llu\n", (long long)greatest, least, lowest, (unsigned long long)lowest_at);
}
