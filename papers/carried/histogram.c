/* A histogram of the lengths of Collatz sequences. */
#include "../kernels/kernel.h"

enum { BINS = 1024 };

static unsigned bins[BINS];

int main(int argc, char **argv)
{
    uint64_t count = (uint64_t)start(argc, argv, 30000);
    uint64_t checksum = 0;
    for (uint64_t number = 1; number <= count; number++) {
        unsigned steps = 0;
        for (uint64_t n = number; n != 1; steps++)
            n = n % 2 == 0 ? n / 2 : 3 * n + 1;
        bins[steps % BINS]++;
    }
    for (int i = 0; i < BINS; i++)
        checksum = checksum * 31 + bins[i];
    printf("checksum %llu\n", (unsigned long long)checksum);
    return 0;
}
