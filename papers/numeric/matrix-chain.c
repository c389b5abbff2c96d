/* The cheapest order for a chain of matrix products, by dynamic programming over diagonals. */
#include "../kernels/kernel.h"

int main(int argc, char **argv)
{
    long n = start(argc, argv, 200);
    double *size = random_matrix(1, n + 1);
    double *cost = allocate(n * n, sizeof *cost);

    for (long length = 1; length < n; length++) {
        for (long i = 0; i + length < n; i++) {
            long j = i + length;
            double best = 1e300;
            for (long k = i; k < j; k++) {
                double total =
                    cost[i * n + k] + cost[(k + 1) * n + j] + size[i] * size[k + 1] * size[j + 1];
                best = total < best ? total : best;
            }
            cost[i * n + j] = best;
        }
    }
    print_checksum(cost, n * n);
    free(size);
    free(cost);
    return 0;
}
