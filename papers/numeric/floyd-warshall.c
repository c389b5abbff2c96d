/* The shortest paths between all pairs of nodes. */
#include "../kernels/kernel.h"

int main(int argc, char **argv)
{
    long n = start(argc, argv, 120);
    double *path = random_matrix(n, n);

    for (long k = 0; k < n; k++)
#pragma omp parallel for
        for (long i = 0; i < n; i++)
            for (long j = 0; j < n; j++)
                path[i * n + j] = path[i * n + j] < path[i * n + k] + path[k * n + j]
                                      ? path[i * n + j]
                                      : path[i * n + k] + path[k * n + j];
    print_checksum(path, n * n);
    free(path);
    return 0;
}
