/* The longest gap between rare events. A run-in finds the last event, but would break the record
 * with the stale one that it starts from.
 * expect: hits misses
 */
#include "guest.h"

int main(void)
{
    uint64_t last = 0;
    uint64_t longest = 0;
    uint64_t end = 0;
    for (uint64_t i = 0; i < 4 * (uint64_t)ITERATIONS; i++) {
        if (churn(i) % 7 != 0)
            continue;
        if (i - last > longest) {
            longest = i - last;
            end = i;
        }
        last = i;
    }
    printf("%llu %llu\n", (unsigned long long)longest, (unsigned long long)end);
}
