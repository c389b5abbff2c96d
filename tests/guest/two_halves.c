/* Reads one byte between two long loops, so that a test can hold the run there. Each + before
 * that byte makes the first loop run again.
 * expect: hits
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static __attribute__((noinline)) uint64_t sum_of_mixes(uint64_t first, uint64_t end)
{
    uint64_t sum = 0;
    for (uint64_t number = first; number < end; number++) {
        uint64_t mix = number;
        for (int round = 0; round < 200; round++)
            mix = (mix ^ mix >> 29) * UINT64_C(0xbf58476d1ce4e5b9) + 1;
        sum += mix >> 40;
    }
    return sum;
}

int main(int argc, char **argv)
{
    const uint64_t count = argc > 1 ? strtoull(argv[1], NULL, 10) : 20000;
    char byte = 0;
    uint64_t first_half = 0;
    uint64_t next = 0;
    ssize_t got = 0;
    do {
        first_half += sum_of_mixes(next, next + count);
        next += count;
        got = read(STDIN_FILENO, &byte, 1);
    } while (got == 1 && byte == '+');
    printf("%llu %zd %llu\n", (unsigned long long)first_half, got,
           (unsigned long long)sum_of_mixes(next, next + count));
    return 0;
}
