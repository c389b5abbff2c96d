/* Flow through a periodic field of obstacles: the D2Q9 lattice-Boltzmann method. */
#include "../kernels/kernel.h"

#include <stdbool.h>

enum { DIRECTIONS = 9 };

static const int dx[DIRECTIONS] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
static const int dy[DIRECTIONS] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
static const int opposite[DIRECTIONS] = {0, 3, 4, 1, 2, 7, 8, 5, 6};
static const double weight[DIRECTIONS] = {4.0 / 9,  1.0 / 9,  1.0 / 9,  1.0 / 9, 1.0 / 9,
                                          1.0 / 36, 1.0 / 36, 1.0 / 36, 1.0 / 36};

static double equilibrium(int d, double density, double ux, double uy)
{
    double along = dx[d] * ux + dy[d] * uy;
    return weight[d] * density * (1 + 3 * along + 4.5 * along * along - 1.5 * (ux * ux + uy * uy));
}

static void collide(const double *arrived, double *cell)
{
    double density = 0;
    double ux = 0;
    double uy = 0;
    for (int d = 0; d < DIRECTIONS; d++) {
        density += arrived[d];
        ux += dx[d] * arrived[d];
        uy += dy[d] * arrived[d];
    }
    ux /= density;
    uy /= density;
    for (int d = 0; d < DIRECTIONS; d++)
        cell[d] = arrived[d] + 1.2 * (equilibrium(d, density, ux, uy) - arrived[d]);
}

static long wrap(long i, long n)
{
    if (i < 0)
        return n - 1;
    return i == n ? 0 : i;
}

static void advance(long n, const bool *solid, const double *from, double *to)
{
#pragma omp parallel for
    for (long y = 0; y < n; y++)
        for (long x = 0; x < n; x++) {
            double arrived[DIRECTIONS];
            double *cell = &to[(y * n + x) * DIRECTIONS];
            for (int d = 0; d < DIRECTIONS; d++)
                arrived[d] = from[(wrap(y - dy[d], n) * n + wrap(x - dx[d], n)) * DIRECTIONS + d];
            if (solid[y * n + x])
                for (int d = 0; d < DIRECTIONS; d++)
                    cell[d] = arrived[opposite[d]];
            else
                collide(arrived, cell);
        }
}

int main(int argc, char **argv)
{
    long n = start(argc, argv, 20);
    bool *solid = allocate(n * n, sizeof *solid);
    double *from = allocate(n * n * DIRECTIONS, sizeof *from);
    double *to = allocate(n * n * DIRECTIONS, sizeof *to);

    for (long i = 0; i < n * n; i++) {
        solid[i] = rand() % 100 == 0;
        for (int d = 0; d < DIRECTIONS; d++)
            from[i * DIRECTIONS + d] = equilibrium(d, 1, 0.1, 0);
    }
    for (int step = 0; step < 300; step++) {
        advance(n, solid, from, to);
        double *swapped = from;
        from = to;
        to = swapped;
    }
    print_checksum(from, n * n * DIRECTIONS);
    free(solid);
    free(from);
    free(to);
    return 0;
}
