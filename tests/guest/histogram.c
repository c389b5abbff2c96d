/* An array of counters, one of which is sometimes read.
 * expect: hits */
#include "guest.h"

static uint32_t narrow[257];
static uint64_t wide[1000];

int main(void)
{
    for (uint64_t i = 0; i < 2UL * ITERATIONS; i++) {
        uint64_t value = churn(i);
        narrow[value % 257]++;
        wide[value % 1000] += value;
        if (i % 2000 == 1999)
            wide[0] ^= narrow[7];
    }
    print_digest(narrow, sizeof narrow);
    print_digest(wide, sizeof wide);
}
