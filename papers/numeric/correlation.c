/* The correlation matrix of n observations of n variables. */
#include "../kernels/kernel.h"

#include <math.h>

int main(int argc, char **argv)
{
    long n = start(argc, argv, 150);
    double *data = random_matrix(n, n);
    double *result = allocate(n * n, sizeof *result);

    for (long j = 0; j < n; j++) {
        double mean = 0;
        double squares = 0;
        for (long i = 0; i < n; i++)
            mean += data[i * n + j] / (double)n;
        for (long i = 0; i < n; i++)
            squares += (data[i * n + j] - mean) * (data[i * n + j] - mean);
        for (long i = 0; i < n; i++)
            data[i * n + j] = (data[i * n + j] - mean) / sqrt(squares);
    }
    for (long i = 0; i < n; i++) {
        for (long j = i; j < n; j++) {
            double sum = 0;
            for (long k = 0; k < n; k++)
                sum += data[k * n + i] * data[k * n + j];
            result[i * n + j] = result[j * n + i] = sum;
        }
    }
    print_checksum(result, n * n);
    free(data);
    free(result);
    return 0;
}
