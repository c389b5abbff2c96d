/* Two matrix products in a row: D = alpha A B C + beta D. */
#include "kernel.h"

int main(int argc, char **argv)
{
    const double alpha = 1.5;
    const double beta = 1.2;
    long n = start(argc, argv, 200);
    double *a = random_matrix(n, n);
    double *b = random_matrix(n, n);
    double *c = random_matrix(n, n);
    double *d = random_matrix(n, n);
    double *product = allocate(n * n, sizeof *product);

#pragma omp parallel for
    for (long i = 0; i < n; i++) {
        for (long j = 0; j < n; j++) {
            product[i * n + j] = 0;
            for (long k = 0; k < n; k++)
                product[i * n + j] += alpha * a[i * n + k] * b[k * n + j];
        }
    }
#pragma omp parallel for
    for (long i = 0; i < n; i++) {
        for (long j = 0; j < n; j++) {
            d[i * n + j] *= beta;
            for (long k = 0; k < n; k++)
                d[i * n + j] += product[i * n + k] * c[k * n + j];
        }
    }
    print_checksum(d, n * n);
    free(a);
    free(b);
    free(c);
    free(d);
    free(product);
    return 0;
}
