/* Counts primes by trial division. */
#include "../kernels/kernel.h"

static int is_prime(unsigned number)
{
    for (unsigned divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return 0;
    return 1;
}

int main(int argc, char **argv)
{
    unsigned limit = (unsigned)start(argc, argv, 200000);
    int count = 0;
    for (unsigned number = 2; number <= limit; number++)
        count += is_prime(number);
    printf("%d primes\n", count);
    return 0;
}
