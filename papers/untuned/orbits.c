/* For many growth rates of the logistic map, counts the steps that end in the upper half.
 *
 * `make bench` times every command on it. Tune nothing with it. */
#include "../kernels/kernel.h"

enum { STEPS = 500, FRACTION_BITS = 30 };

int main(int argc, char **argv)
{
    const uint64_t one = UINT64_C(1) << FRACTION_BITS;
    long count = start(argc, argv, 10000);
    double *shares = allocate(count, sizeof *shares);

    for (long i = 0; i < count; i++) {
        uint64_t rate = 3 * one + (uint64_t)i * 97 % one;
        uint64_t x = one / 3;
        uint64_t upper = 0;
        for (int step = 0; step < STEPS; step++) {
            x = rate * (x * (one - x) >> FRACTION_BITS) >> FRACTION_BITS;
            upper += x > one / 2;
        }
        shares[i] = (double)upper / STEPS;
    }
    print_checksum(shares, count);
    free(shares);
    return 0;
}
