/* The covariance matrix of n observations of n variables. */
#include "kernel.h"

static void centre(long n, double *data)
{
    for (long j = 0; j < n; j++) {
        double mean = 0;
        for (long i = 0; i < n; i++)
            mean += data[i * n + j];
        mean /= (double)n;
        for (long i = 0; i < n; i++)
            data[i * n + j] -= mean;
    }
}

static void covariance(long n, const double *data, double *result)
{
#pragma omp parallel for schedule(dynamic)
    for (long i = 0; i < n; i++) {
        for (long j = i; j < n; j++) {
            result[i * n + j] = 0;
            for (long k = 0; k < n; k++)
                result[i * n + j] += data[k * n + i] * data[k * n + j];
            result[i * n + j] /= (double)n - 1;
            result[j * n + i] = result[i * n + j];
        }
    }
}

int main(int argc, char **argv)
{
    long n = start(argc, argv, 200);
    double *data = random_matrix(n, n);
    double *result = allocate(n * n, sizeof *result);

    centre(n, data);
    covariance(n, data, result);
    print_checksum(result, n * n);
    free(data);
    free(result);
    return 0;
}
