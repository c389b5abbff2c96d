/* papers/carried/trial-division.h - for the programs that look for primes. */
#ifndef ASCVM_PAPERS_CARRIED_TRIAL_DIVISION_H
#define ASCVM_PAPERS_CARRIED_TRIAL_DIVISION_H

#include "../kernels/kernel.h"

static inline int is_prime(unsigned number)
{
    for (unsigned divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return 0;
    return 1;
}

#endif
