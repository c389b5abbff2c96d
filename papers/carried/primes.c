/* Counts primes by trial division. */
#include "trial-division.h"

int main(int argc, char **argv)
{
    unsigned limit = (unsigned)start(argc, argv, 200000);
    int count = 0;
    for (unsigned number = 2; number <= limit; number++)
        count += is_prime(number);
    printf("%d primes\n", count);
    return 0;
}
