/* Monte Carlo with a linear congruential generator. */
#include "monte-carlo.h"

static double uniform(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005 + 1442695040888963407;
    return (double)((state >> 11) + 1) / 9007199254740992.0;
}

int main(int argc, char **argv)
{
    return price_option(start(argc, argv, 10000));
}
