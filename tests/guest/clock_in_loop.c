/* Clocks and random numbers in the middle of the loop. Skipped instructions take time too.
 * expect: hits
 * virtual */
#include "guest.h"

#include <sys/random.h>
#include <time.h>
#include <x86intrin.h>

static uint64_t results[ITERATIONS];

int main(void)
{
    struct timespec now;
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        results[i] = churn(i);
        if (i % 300 == 100)
            results[i] = __rdtsc();
        if (i % 300 == 200 && clock_gettime(CLOCK_REALTIME, &now) == 0)
            results[i] = (uint64_t)now.tv_nsec;
        if (i % 300 == 299)
            REQUIRE(getrandom(&results[i], sizeof *results, 0) == sizeof *results);
    }
    REQUIRE(results[400] > results[100] + 300UL * 2000);
    print_digest(results, sizeof results);
}
