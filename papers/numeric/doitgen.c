/* Multiplies each fibre of a cube by a matrix, in place, through one scratch row. */
#include "../kernels/kernel.h"

int main(int argc, char **argv)
{
    long n = start(argc, argv, 40);
    double *cube = random_matrix(n * n, n);
    double *matrix = random_matrix(n, n);
    double *sum = allocate(n, sizeof *sum);

    for (long r = 0; r < n; r++) {
        for (long q = 0; q < n; q++) {
            double *fibre = cube + (r * n + q) * n;
            for (long p = 0; p < n; p++) {
                sum[p] = 0;
                for (long s = 0; s < n; s++)
                    sum[p] += fibre[s] * matrix[s * n + p];
            }
            for (long p = 0; p < n; p++)
                fibre[p] = sum[p];
        }
    }
    print_checksum(cube, n * n * n);
    free(cube);
    free(matrix);
    free(sum);
    return 0;
}
