/* Implicit heat diffusion on a square grid: each time step is solved by Gauss-Seidel sweeps. */
#include "../kernels/kernel.h"

#include <math.h>
#include <string.h>

enum { TIME_STEPS = 4 };

static double sweep(long n, double *heat, const double *before, double rate)
{
    double change = 0;
    for (long i = 1; i < n - 1; i++) {
        for (long j = 1; j < n - 1; j++) {
            double *cell = &heat[i * n + j];
            double value = (before[i * n + j] + rate * (cell[-1] + cell[1] + cell[-n] + cell[n])) /
                           (1 + 4 * rate);
            change = fabs(value - *cell) > change ? fabs(value - *cell) : change;
            *cell = value;
        }
    }
    return change;
}

int main(int argc, char **argv)
{
    long n = start(argc, argv, 200);
    double *heat = random_matrix(n, n);
    double *before = allocate(n * n, sizeof *before);

    for (int step = 0; step < TIME_STEPS; step++) {
        memcpy(before, heat, (size_t)(n * n) * sizeof *heat);
        while (sweep(n, heat, before, 2) > 1e-9)
            continue;
    }
    print_checksum(heat, n * n);
    free(heat);
    free(before);
    return 0;
}
