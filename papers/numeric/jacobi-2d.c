/* A five-point stencil, swept back and forth between two grids.
 * A third argument gives the number of sweeps. */
#include "../kernels/kernel.h"

int main(int argc, char **argv)
{
    long n = start(argc, argv, 100);
    long sweeps = argument(argc, argv, 3, 400);
    double *from = random_matrix(n, n);
    double *to = random_matrix(n, n);

    for (long sweep = 0; sweep < sweeps; sweep++) {
#pragma omp parallel for
        for (long i = 1; i < n - 1; i++)
            for (long j = 1; j < n - 1; j++)
                to[i * n + j] = 0.2 * (from[i * n + j] + from[i * n + j - 1] + from[i * n + j + 1] +
                                       from[(i - 1) * n + j] + from[(i + 1) * n + j]);
        double *swapped = from;
        from = to;
        to = swapped;
    }
    print_checksum(from, n * n);
    free(from);
    free(to);
    return 0;
}
