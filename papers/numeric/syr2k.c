/* The symmetric rank-2k update C = alpha (A B' + B A') + beta C, on the lower triangle. */
#include "../kernels/kernel.h"

int main(int argc, char **argv)
{
    long n = start(argc, argv, 120);
    double *a = random_matrix(n, n);
    double *b = random_matrix(n, n);
    double *c = random_matrix(n, n);

    for (long i = 0; i < n; i++) {
        for (long j = 0; j <= i; j++)
            c[i * n + j] *= 1.2;
        for (long k = 0; k < n; k++)
            for (long j = 0; j <= i; j++)
                c[i * n + j] += 1.5 * (a[j * n + k] * b[i * n + k] + b[j * n + k] * a[i * n + k]);
    }
    print_checksum(c, n * n);
    free(a);
    free(b);
    free(c);
    return 0;
}
