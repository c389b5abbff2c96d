/* The general matrix product C = alpha A B + beta C. */
#include "kernel.h"

static void gemm(long n, double alpha, double beta, const double *a, const double *b, double *c)
{
#pragma omp parallel for
    for (long i = 0; i < n; i++) {
        for (long j = 0; j < n; j++)
            c[i * n + j] *= beta;
        for (long k = 0; k < n; k++)
            for (long j = 0; j < n; j++)
                c[i * n + j] += alpha * a[i * n + k] * b[k * n + j];
    }
}

int main(int argc, char **argv)
{
    long n = start(argc, argv, 200);
    double *a = random_matrix(n, n);
    double *b = random_matrix(n, n);
    double *c = random_matrix(n, n);

    gemm(n, 1.5, 1.2, a, b, c);
    print_checksum(c, n * n);
    free(a);
    free(b);
    free(c);
    return 0;
}
