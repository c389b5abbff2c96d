/* Heat flow in a cube: a seven-point stencil, with explicit time steps. */
#include "../kernels/kernel.h"

static void diffuse(long n, const double *from, double *to)
{
#pragma omp parallel for
    for (long i = 1; i < n - 1; i++)
        for (long j = 1; j < n - 1; j++)
            for (long k = 1; k < n - 1; k++) {
                long at = (i * n + j) * n + k;
                double around = from[at - 1] + from[at + 1] + from[at - n] + from[at + n] +
                                from[at - n * n] + from[at + n * n];
                to[at] = from[at] + 0.125 * (around - 6 * from[at]);
            }
}

int main(int argc, char **argv)
{
    long n = start(argc, argv, 20);
    double *heat = random_matrix(n * n, n);
    double *next = random_matrix(n * n, n);

    for (int step = 0; step < 200; step++) {
        diffuse(n, heat, next);
        diffuse(n, next, heat);
    }
    print_checksum(heat, n * n * n);
    free(heat);
    free(next);
    return 0;
}
