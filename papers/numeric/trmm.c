/* The triangular product B = alpha A' B, in place. */
#include "../kernels/kernel.h"

int main(int argc, char **argv)
{
    long n = start(argc, argv, 150);
    double *a = random_matrix(n, n);
    double *b = random_matrix(n, n);

    for (long i = 0; i < n; i++) {
        for (long j = 0; j < n; j++) {
            for (long k = i + 1; k < n; k++)
                b[i * n + j] += a[k * n + i] * b[k * n + j];
            b[i * n + j] *= 1.5;
        }
    }
    print_checksum(b, n * n);
    free(a);
    free(b);
    return 0;
}
