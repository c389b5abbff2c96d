/* The dominant eigenvector of a matrix, by repeated matrix-vector products. */
#include "../kernels/kernel.h"

int main(int argc, char **argv)
{
    long n = start(argc, argv, 100);
    double *a = random_matrix(n, n);
    double *x = random_matrix(1, n);
    double *y = allocate(n, sizeof *y);

    for (int step = 0; step < 300; step++) {
        for (long i = 0; i < n; i++) {
            y[i] = 0;
            for (long j = 0; j < n; j++)
                y[i] += a[i * n + j] * x[j];
        }
        for (long i = 0; i < n; i++)
            x[i] = y[i] / y[0];
    }
    print_checksum(x, n);
    free(a);
    free(x);
    free(y);
    return 0;
}
