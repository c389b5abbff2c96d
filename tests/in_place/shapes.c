/* The shapes of sweep that numerical programs have. Usage: shapes SHAPE
 * The size makes a visit at least 300,000 instructions long, even with AVX2. */
#include "../guest/guest.h"

#include <math.h>

#define SWEEP __attribute__((noinline)) static void

enum { SIZE = 512, SIDE = 64, CELLS = SIZE * SIZE, STEPS = 10 };

static double *a, *b, *scratch, **a_rows, **b_rows;
static int *indices;
static double carried;
/* Hidden from the compiler, as a size that was read from input is. */
static volatile long size = SIZE, side = SIDE;

static inline void relax(long n, const double *from, double *to, double weight)
{
    for (long i = 1; i < n - 1; i++)
        for (long j = i * n + 1; j < i * n + n - 1; j++)
            to[j] = weight * (from[j - 1] + from[j + 1] + from[j - n] + from[j + n]);
}

SWEEP two_dimensions(long n, long step)
{
    relax(n, a, b, 0.25);
    a[step * n + step] += b[n + 1];
}

SWEEP three_dimensions(long n, long step)
{
    (void)n, (void)step;
    const long m = side;
    for (long i = 1; i < m - 1; i++)
        for (long j = 1; j < m - 1; j++)
            for (long k = (i * m + j) * m + 1; k < (i * m + j + 1) * m - 1; k++)
                b[k] += a[k - 1] + a[k + 1] + a[k - m] + a[k + m] + a[k - m * m] + a[k + m * m];
}

SWEEP swapping(long n, long step)
{
    relax(n, step % 2 ? b : a, step % 2 ? a : b, 0.25);
}

SWEEP row_pointers(long n, long step)
{
    (void)step;
    for (long i = 1; i < n - 1; i++)
        for (long j = 0; j < n; j++)
            b_rows[i][j] += a_rows[i - 1][j] - a_rows[i + 1][j];
}

SWEEP column_walk(long n, long step)
{
    (void)step;
    for (long j = 0; j < n; j++)
        for (long i = 1; i < n / 4; i++)
            b[i * n + j] += 0.5 * b[(i - 1) * n + j] - a[i * n + j];
}

SWEEP triangle(long n, long k)
{
    for (long i = k + 1; i < n; i++) {
        const double factor = a[i * n + k] / (a[k * n + k] + (double)n);
        for (long j = k + 1; j < n; j++)
            a[i * n + j] -= factor * a[k * n + j];
        for (long j = k + 1; j <= i; j++)
            b[i * n + j] += factor;
    }
}

/* Row k is stored again with the values that it has, while every other row reads it. */
SWEEP pivot_row(long n, long step)
{
    const long k = step * 43 % n;
    for (long i = 0; i < n; i++)
        for (long j = 0; j < n; j++) {
            const double through = a[i * n + k] + a[k * n + j];
            a[i * n + j] = a[i * n + j] < through ? a[i * n + j] : through;
        }
}

SWEEP gather(long n, long step)
{
    (void)step;
    for (long i = 0; i < n / 2; i++)
        for (long j = i * n; j < (i + 1) * n; j++)
            b[j] += a[indices[j]];
}

SWEEP scratch_array(long n, long step)
{
    (void)step;
    for (long i = 0; i < n * 3 / 4; i++) {
        for (long j = 0; j < n; j++)
            scratch[j] = a[i * n + j] - b[i * n + j];
        for (long j = 0; j < n; j++)
            b[i * n + j] += 0.25 * scratch[n - 1 - j];
    }
}

SWEEP library_copies(long n, long step)
{
    for (long i = 0; i < n; i++) {
        memcpy(b + i * n, a + i * n + 1, (size_t)(n - 1) * sizeof *a);
        memset(b + i * n + step, 0, (size_t)(n / 8) * sizeof *b);
        for (long j = i * n; j < (i + 1) * n; j++)
            a[j] += 0.5 * b[j];
    }
}

SWEEP carried_sum(long n, long step)
{
    (void)step;
    double sum = carried;
    for (long i = 0; i < n / 2; i++)
        for (long j = i * n; j < (i + 1) * n; j++) {
            b[j] += a[j];
            sum += b[j];
        }
    carried = sum;
}

SWEEP carried_maximum(long n, long step)
{
    (void)step;
    double most = 0;
    for (long i = 0; i < n / 2; i++)
        for (long j = i * n; j < (i + 1) * n; j++) {
            b[j] += a[j];
            most = b[j] > most ? b[j] : most;
        }
    carried += most;
}

__attribute__((noinline)) static double flux(double left, double right)
{
    return left > right ? sqrt(left - right) : 0.5 * right;
}

SWEEP calls_and_branches(long n, long step)
{
    (void)step;
    for (long i = 0; i < n / 8; i++)
        for (long j = i * n; j < (i + 1) * n; j++)
            if (a[j] > 0.3)
                b[j] += flux(a[j], b[j]);
            else if (a[j] < 0.1)
                b[j] = -b[j];
}

#define THERE_AND_BACK(weight) relax(n, a, b, weight), relax(n, b, a, 0.5 - (weight))
#define SIX_LOOPS(weight)                                                                          \
    THERE_AND_BACK(weight), THERE_AND_BACK((weight) + 0.001), THERE_AND_BACK((weight) + 0.002)

__attribute__((flatten)) SWEEP many_loops(long n, long step)
{
    (void)step;
    n = n * 3 / 4;
    SIX_LOOPS(0.21), SIX_LOOPS(0.22), SIX_LOOPS(0.23), SIX_LOOPS(0.24);
}

static const struct shape {
    const char *name;
    void (*sweep)(long n, long step);
} shapes[] = {
    {"two-dimensions", two_dimensions},
    {"three-dimensions", three_dimensions},
    {"swapping", swapping},
    {"row-pointers", row_pointers},
    {"column-walk", column_walk},
    {"triangle", triangle},
    {"pivot-row", pivot_row},
    {"gather", gather},
    {"scratch-array", scratch_array},
    {"library-copies", library_copies},
    {"carried-sum", carried_sum},
    {"carried-maximum", carried_maximum},
    {"calls-and-branches", calls_and_branches},
    {"many-loops", many_loops},
    {NULL, NULL},
};

static void *allocate(size_t count, size_t bytes)
{
    void *memory = calloc(count, bytes);
    REQUIRE(memory);
    return memory;
}

/* One chain of dependence, so that only the shape itself can run in place. */
static void fill(void)
{
    uint64_t random = 1;
    for (long i = 0; i < CELLS; i++) {
        random = (random ^ random >> 31) * 0x9e3779b97f4a7c15 + 7;
        a[i] = (double)(random >> 44) / (1 << 20);
        b[i] = 1 - a[i];
        indices[i] = (int)(random >> 20 & (CELLS - 1));
    }
    for (long i = 0; i < SIZE; i++) {
        a_rows[i] = a + i * 37 % SIZE * SIZE;
        b_rows[i] = b + i * SIZE;
    }
}

static uint64_t digest(const double *values, long count, uint64_t value)
{
    for (long i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, values + i, sizeof bits);
        value = (value ^ value >> 29) * 1099511628211 + bits;
    }
    return value;
}

int main(int argc, char **argv)
{
    const struct shape *shape = shapes;
    REQUIRE(argc == 2);
    while (shape->name && strcmp(shape->name, argv[1]) != 0)
        shape++;
    REQUIRE(shape->name);
    a = allocate(CELLS, sizeof *a);
    b = allocate(CELLS, sizeof *b);
    indices = allocate(CELLS, sizeof *indices);
    scratch = allocate(SIZE, sizeof *scratch);
    a_rows = allocate(SIZE, sizeof *a_rows);
    b_rows = allocate(SIZE, sizeof *b_rows);
    fill();
    for (long step = 0; step < (shape->sweep == many_loops ? STEPS / 3 : STEPS); step++)
        shape->sweep(size, step);
    printf("%016lx %a\n", digest(a, CELLS, digest(b, CELLS, digest(scratch, SIZE, 0))), carried);
}
