/* Searches until it has counted enough primes. */
#include "trial-division.h"

int main(int argc, char **argv)
{
    const long wanted = start(argc, argv, 20000);
    unsigned number = 1;
    for (long count = 0; count < wanted;)
        count += is_prime(++number);
    printf("%u\n", number);
    return 0;
}
