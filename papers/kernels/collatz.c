/* Tests the Collatz conjecture on a range of numbers. */
#include "kernel.h"

int main(int argc, char **argv)
{
    long count = start(argc, argv, 100000);
    uint64_t first = 1 + (uint64_t)rand() % 1000;
    uint64_t total_steps = 0;

#pragma omp parallel for schedule(dynamic, 4096) reduction(+ : total_steps)
    for (uint64_t number = first; number < first + (uint64_t)count; number++) {
        for (uint64_t n = number; n != 1; total_steps++)
            n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    }
    printf("%ld numbers reach 1, in %llu steps\n", count, (unsigned long long)total_steps);
    return 0;
}
