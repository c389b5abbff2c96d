/* Monte Carlo with an xorshift generator. */
#include "monte-carlo.h"

static double uniform(void)
{
    static uint64_t state = 88172645463325252;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return (double)((state >> 11) + 1) / 9007199254740992.0;
}

int main(int argc, char **argv)
{
    return price_option(start(argc, argv, 10000));
}
