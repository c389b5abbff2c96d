/* Collects primes in an array. */
#include "trial-division.h"

int main(int argc, char **argv)
{
    const unsigned limit = (unsigned)start(argc, argv, 200000);
    unsigned *primes = calloc(limit, sizeof *primes);
    int count = 0;
    for (unsigned number = 2; number <= limit; number++)
        if (is_prime(number))
            primes[count++] = number;
    printf("%d primes, with median %u\n", count, primes[count / 2]);
    free(primes);
    return 0;
}
