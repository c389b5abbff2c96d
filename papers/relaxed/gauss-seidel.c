/* Solves a dense, diagonally dominant system by Gauss-Seidel sweeps, until they converge. */
#include "../kernels/kernel.h"

#include <math.h>

int main(int argc, char **argv)
{
    long n = start(argc, argv, 300);
    double *a = random_matrix(n, n);
    double *b = random_matrix(n, 1);
    double *x = allocate(n, sizeof *x);

    /* Like a discretized Laplacian: negative couplings, and a diagonal that barely outweighs them.
     */
    for (long i = 0; i < n; i++) {
        double couplings = 0;
        for (long j = 0; j < n; j++) {
            couplings += a[i * n + j];
            a[i * n + j] = -a[i * n + j];
        }
        a[i * n + i] = couplings * 1.01;
    }
    for (double change = 1; change > 1e-12;) {
        change = 0;
        for (long i = 0; i < n; i++) {
            double residual = b[i];
            for (long j = 0; j < n; j++)
                residual -= a[i * n + j] * x[j];
            double step = residual / a[i * n + i];
            x[i] += step;
            change = fabs(step) > change ? fabs(step) : change;
        }
    }
    print_checksum(x, n);
    free(a);
    free(b);
    free(x);
    return 0;
}
