/* Monte Carlo with the C library's rand(). */
#include "monte-carlo.h"

static double uniform(void)
{
    return (rand() + 1.0) / (RAND_MAX + 1.0);
}

int main(int argc, char **argv)
{
    return price_option(start(argc, argv, 10000));
}
