/* LU decomposition in Doolittle's order: a row of U, then a column of L. */
#include "../kernels/kernel.h"

int main(int argc, char **argv)
{
    long n = start(argc, argv, 150);
    double *a = random_matrix(n, n);

    for (long i = 0; i < n; i++)
        a[i * n + i] += (double)n;
    for (long k = 0; k < n; k++) {
#pragma omp parallel for
        for (long j = k; j < n; j++)
            for (long s = 0; s < k; s++)
                a[k * n + j] -= a[k * n + s] * a[s * n + j];
#pragma omp parallel for
        for (long i = k + 1; i < n; i++) {
            for (long s = 0; s < k; s++)
                a[i * n + k] -= a[i * n + s] * a[s * n + k];
            a[i * n + k] /= a[k * n + k];
        }
    }
    print_checksum(a, n * n);
    free(a);
    return 0;
}
