/* Cholesky decomposition, column by column. */
#include "../kernels/kernel.h"

#include <math.h>

int main(int argc, char **argv)
{
    long n = start(argc, argv, 150);
    double *a = random_matrix(n, n);

    for (long j = 0; j < n; j++) {
        a[j * n + j] += (double)n;
        for (long i = j; i < n; i++) {
            double sum = a[i * n + j];
            for (long k = 0; k < j; k++)
                sum -= a[i * n + k] * a[j * n + k];
            a[i * n + j] = i == j ? sqrt(sum) : sum / a[j * n + j];
        }
    }
    print_checksum(a, n * n);
    free(a);
    return 0;
}
