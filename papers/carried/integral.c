/* Integrates a function by the midpoint rule, with one floating-point sum. */
#include "../kernels/kernel.h"

#include <math.h>

int main(int argc, char **argv)
{
    long steps = start(argc, argv, 100000);
    double width = 10.0 / (double)steps;
    double sum = 0;
    for (long i = 0; i < steps; i++) {
        double x = ((double)i + 0.5) * width;
        sum += exp(-x * x / 8) * sin(3 * x);
    }
    printf("%.17g\n", sum * width);
    return 0;
}
