/* Loops that compilers unroll, vectorize or turn into selections. `reshaped NAME` runs one.
 *
 * The comment on each `for` gives the class that tests/analysis.sh expects of every build.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { COUNT = 1 << 17, VISITS = 4 };

static double reals[COUNT], smoothed[COUNT];
static uint32_t words[COUNT], sums[COUNT];
static uint16_t halves[COUNT];

static long signed_most(long n)
{
    int most = 0;
    for (long i = 0; i < n; i++) /* signed_most: reduction */
        if ((int)words[i] > most)
            most = (int)words[i];
    return most;
}

static long unsigned_least(long n)
{
    uint32_t least = UINT32_MAX;
    for (long i = 0; i < n; i++) /* unsigned_least: reduction */
        least = words[i] < least ? words[i] : least;
    return least;
}

static long least_index(long n)
{
    double least = 1e300;
    long index = 0;
    for (long i = 0; i < n; i++) { /* least_index: reduction */
        if (reals[i] < least) {
            least = reals[i];
            index = i;
        }
    }
    return index;
}

static long short_sum(long n)
{
    uint16_t sum = 0;
    for (long i = 0; i < n; i++) /* short_sum: reduction */
        sum = (uint16_t)(sum + halves[i]);
    return sum;
}

static long two_back(long n)
{
    for (long i = 2; i < n; i++) /* two_back: pipeline */
        smoothed[i] = smoothed[i - 2] * 0.5 + reals[i];
    return (long)smoothed[n / 2];
}

static long three_back(long n)
{
    for (long i = 3; i < n; i++) /* three_back: pipeline */
        sums[i] = sums[i - 3] * 3 + words[i];
    return sums[n / 2];
}

static long prefix_sum(long n)
{
    for (long i = 1; i < n; i++) /* prefix_sum: serial */
        sums[i] = sums[i - 1] + words[i];
    return sums[n / 2];
}

/* It stores as a loop does that was unrolled once. */
static long pairs(long n)
{
    uint32_t value = 1;
    for (long i = 0; i < n; i += 2) { /* pairs: serial */
        value = value * 33 ^ words[i];
        sums[i] = value;
        sums[i + 1] = value >> 3;
    }
    return sums[n / 2];
}

/* Vectorized, it has an index that only the inner loop's last, odd element would use. */
static long rows(long n)
{
    const long width = n / 4096 * 8;
    for (long i = 0; i < 256; i++) /* rows: independent */
        for (long j = 0; j < width / 2 + n % 2; j++)
            smoothed[i * width + j] = reals[i + j] + 1;
    return (long)smoothed[width];
}

static const struct {
    const char *name;
    long (*run)(long n);
} loops[] = {{"signed_most", signed_most},
             {"unsigned_least", unsigned_least},
             {"least_index", least_index},
             {"short_sum", short_sum},
             {"two_back", two_back},
             {"three_back", three_back},
             {"prefix_sum", prefix_sum},
             {"pairs", pairs},
             {"rows", rows}};

int main(int argc, char **argv)
{
    uint32_t state = 1;
    for (long i = 0; i < COUNT; i++) {
        state = state * 1664525 + 1013904223;
        reals[i] = words[i] = state;
        halves[i] = (uint16_t)(state >> 16);
    }
    for (size_t i = 0; argc > 1 && i < sizeof loops / sizeof *loops; i++)
        for (int visit = 0; visit < VISITS && strcmp(argv[1], loops[i].name) == 0; visit++)
            printf("%ld\n", loops[i].run(COUNT - 2 * argc));
    return 0;
}
