/* Sums that are also, rarely, compared, stored elsewhere, used as an index or read in part.
 * expect: hits misses */
#include "guest.h"

static uint64_t copies[16];
static volatile uint64_t in_memory;

int main(void)
{
    uint64_t sum = 0;
    for (uint64_t i = 0; i < 2UL * ITERATIONS; i++) {
        uint64_t value = churn(i);
        sum += value;
        in_memory += value >> 3;
        if (i % 1500 == 700 && sum >> 63)
            copies[0] += i;
        if (i % 1500 == 1100)
            copies[1 + sum % 4] = i;
        if (i % 1500 == 1400)
            copies[5] += ((volatile unsigned char *)&in_memory)[3];
        if (i % 97 == 0)
            copies[6 + i % 10] = sum;
    }
    print_digest(copies, sizeof copies);
    printf("%llu %llu\n", (unsigned long long)sum, (unsigned long long)in_memory);
}
