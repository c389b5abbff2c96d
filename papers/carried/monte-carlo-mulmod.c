/* Monte Carlo with a generator that multiplies modulo a prime. */
#include "monte-carlo.h"

static double uniform(void)
{
    static uint64_t state = 1;
    state = state * 48271 % 2147483647;
    return (double)state / 2147483647;
}

int main(int argc, char **argv)
{
    return price_option(start(argc, argv, 10000));
}
