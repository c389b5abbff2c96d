/* Poisson's equation on a square, by multigrid V-cycles with red-black smoothing.
 * A grid of n cells a side has n + 1 points. SIZE should have many factors of two. */
#include "../kernels/kernel.h"

#include <string.h>

struct level {
    long n;
    double **u, **f, **residual;
    struct level *coarser;
};

static double **new_grid(long n)
{
    double **rows = allocate(n + 1, sizeof *rows);
    rows[0] = allocate((n + 1) * (n + 1), sizeof **rows);
    for (long i = 1; i <= n; i++)
        rows[i] = rows[i - 1] + n + 1;
    return rows;
}

static struct level *new_levels(long n)
{
    struct level *level = allocate(1, sizeof *level);
    *level = (struct level){n, new_grid(n), new_grid(n), new_grid(n), NULL};
    if (n % 2 == 0 && n > 2)
        level->coarser = new_levels(n / 2);
    return level;
}

static void smooth(long n, double **u, double **f, int sweeps)
{
    for (int colour = 0; colour < 2 * sweeps; colour++)
#pragma omp parallel for if (n > 64)
        for (long i = 1; i < n; i++)
            for (long j = 1 + (i + colour) % 2; j < n; j += 2)
                u[i][j] = 0.25 * (f[i][j] + u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1]);
}

static void find_residual(long n, double **u, double **f, double **r)
{
#pragma omp parallel for if (n > 64)
    for (long i = 1; i < n; i++)
        for (long j = 1; j < n; j++)
            r[i][j] = f[i][j] + u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1] - 4 * u[i][j];
}

/* Full weighting, times four for the doubled spacing. */
static void coarsen(long n, double **r, double **coarse)
{
#pragma omp parallel for if (n > 64)
    for (long i = 2; i < n; i += 2)
        for (long j = 2; j < n; j += 2)
            coarse[i / 2][j / 2] =
                r[i][j] + 0.5 * (r[i - 1][j] + r[i + 1][j] + r[i][j - 1] + r[i][j + 1]) +
                0.25 * (r[i - 1][j - 1] + r[i - 1][j + 1] + r[i + 1][j - 1] + r[i + 1][j + 1]);
}

static void add_correction(long n, double **coarse, double **u)
{
#pragma omp parallel for if (n > 64)
    for (long i = 1; i < n; i++) {
        const double *above = coarse[i / 2];
        const double *below = coarse[(i + 1) / 2];
        for (long j = 1; j < n; j++)
            u[i][j] +=
                0.25 * (above[j / 2] + above[(j + 1) / 2] + below[j / 2] + below[(j + 1) / 2]);
    }
}

static void cycle(const struct level *level)
{
    const struct level *coarser = level->coarser;
    if (!coarser) {
        smooth(level->n, level->u, level->f, 50);
        return;
    }
    smooth(level->n, level->u, level->f, 2);
    find_residual(level->n, level->u, level->f, level->residual);
    coarsen(level->n, level->residual, coarser->f);
    memset(coarser->u[0], 0, (size_t)((coarser->n + 1) * (coarser->n + 1)) * sizeof(double));
    cycle(coarser);
    add_correction(level->n, coarser->u, level->u);
    smooth(level->n, level->u, level->f, 2);
}

int main(int argc, char **argv)
{
    long n = start(argc, argv, 64);
    struct level *finest = new_levels(n);

    for (long i = 1; i < n; i++)
        for (long j = 1; j < n; j++)
            finest->f[i][j] = (double)rand() / RAND_MAX - 0.5;
    for (int step = 0; step < 50; step++)
        cycle(finest);
    print_checksum(finest->u[0], (n + 1) * (n + 1));
    return 0;
}
