/* Finds the longest gap between primes. */
#include "trial-division.h"

int main(int argc, char **argv)
{
    const unsigned limit = (unsigned)start(argc, argv, 200000);
    unsigned last = 2;
    unsigned longest = 0;
    for (unsigned number = 3; number <= limit; number++) {
        if (!is_prime(number))
            continue;
        longest = number - last > longest ? number - last : longest;
        last = number;
    }
    printf("%u\n", longest);
    return 0;
}
