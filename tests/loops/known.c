/* Loops whose dependences are known by construction. `known NAME [SCALE]` runs one.
 *
 * The comment on each `for` gives what tests/analysis.sh expects of it: the class, and the variable
 * and distance vector of each flow dependence that is not an induction.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 1 << 22, SIDE = 1024, BINS = 64, FAR = 5000 };

static double a[MOST], b[MOST], c[MOST];
static double grid[SIDE][SIDE], other[SIDE][SIDE], product[SIDE][SIDE];
static uint64_t words[MOST];
static uint32_t links[MOST];
static long bins[BINS];
static double result;

static inline uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15U;
    return value ^ value >> 29;
}

static __attribute__((noinline)) uint64_t grind(uint64_t value)
{
    for (int round = 0; round < 100; round++)
        value = mix(value + 1);
    return value;
}

static void map(long n)
{
    for (long i = 0; i < n; i++) /* map: independent */
        a[i] = b[i] * 3 + c[i];
}

static void in_place(long n)
{
    for (long i = 0; i < n; i++) /* in_place: independent */
        a[i] = a[i] * 0.5 + 1;
}

static void read_ahead(long n)
{
    for (long i = 0; i < n; i++) /* read_ahead: independent */
        a[i] = a[i + 2] * 0.5 + b[i];
}

static void odd_and_even(long n)
{
    for (long i = 0; i < n / 4; i++) /* odd_and_even: independent */
        a[4 * i] = a[2 * i + 1] + b[i];
}

static void two_halves(long n)
{
    for (long i = 0; i < n / 2; i++) /* two_halves: independent */
        a[i + n / 2] = a[i] + b[i];
}

static void neighbours(long n)
{
    for (long i = 1; i < n; i++) /* neighbours: independent */
        a[i] = b[i - 1] + b[i] + b[i + 1];
}

static void calls(long n)
{
    for (long i = 0; i < n / 64; i++) /* calls: independent */
        words[i] = grind((uint64_t)i);
}

static void scratch_row(long n)
{
    for (long i = 0; i < n / 512; i++) { /* scratch_row: independent */
        for (long j = 0; j < n / 2048; j++)
            c[j] = b[i + j] * 2;
        for (long j = 0; j < n / 2048; j++)
            a[i * (n / 2048) + j] = c[n / 2048 - 1 - j] + 1;
    }
}

static void multiply(long n)
{
    const long side = n / 16384 + 64;
    for (long i = 0; i < side; i++) /* multiply: independent */
        for (long j = 0; j < side; j++)
            for (long k = 0; k < side; k++)
                product[i][j] += grid[i][k] * other[k][j];
}

static void sum(long n)
{
    double total = 0;
    for (long i = 0; i < n; i++) /* sum: reduction total(1) */
        total += b[i] * c[i];
    result = total;
}

static void checksum(long n)
{
    uint64_t total = 0;
    for (long i = 0; i < n; i++) /* checksum: reduction total(1) */
        total ^= mix(words[i]);
    result = (double)total;
}

static void maximum(long n)
{
    double best = 0;
    for (long i = 0; i < n; i++) /* maximum: reduction best(1) */
        if (b[i] > best)
            best = b[i];
    result = best;
}

static void rare_count(long n)
{
    long count = 0;
    for (long i = 0; i < n / 64; i++) /* rare_count: reduction count(1) */
        if (grind((uint64_t)i) % 500 == 0)
            count += (long)(grind((uint64_t)-i) % 8);
    result = (double)count;
}

static void histogram(long n)
{
    for (long i = 0; i < n; i++) /* histogram: reduction bins(1..) */
        bins[words[i] % BINS]++;
}

static void column_sums(long n)
{
    for (long i = 0; i < n / 1024; i++) /* column_sums: reduction a(1,0) */
        for (long j = 0; j < n / 2048; j++)
            a[j] += b[i * 1024 + j];
}

static void congruential(long n)
{
    uint64_t state = (uint64_t)n;
    for (long i = 0; i < n; i++) { /* congruential: predictable state(1) */
        state = state * 6364136223846793005U + 1442695040888963407U;
        words[i] = state >> 33;
    }
}

static void xorshift(long n)
{
    uint64_t state = (uint64_t)n;
    for (long i = 0; i < n; i++) { /* xorshift: predictable state(1) */
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        words[i] = state >> 1;
    }
}

static void modular(long n)
{
    uint64_t state = (uint64_t)n;
    for (long i = 0; i < n; i++) { /* modular: predictable state(1) */
        state = state * 48271 % 2147483647;
        words[i] = state & 0xff;
    }
}

static void four_back(long n)
{
    for (long i = 4; i < n; i++) /* four_back: pipeline a(4) */
        a[i] = a[i - 4] * 0.5 + b[i];
}

static void three_back(long n)
{
    for (long i = 3; i < n; i++) /* three_back: pipeline words(3) */
        words[i] = mix(words[i - 3]);
}

static void far_back(long n)
{
    for (long i = FAR; i < n; i++) /* far_back: pipeline a(5000) */
        a[i] = a[i - FAR] * 0.5 + b[i];
}

static void downward(long n)
{
    for (long i = n; i > 0; i--) /* downward: pipeline words(7) */
        words[i] = mix(words[i + 7]);
}

static void wavefront(long n)
{
    for (long i = 1; i < n / 2048; i++) /* wavefront: pipeline grid(1,0) */
        for (long j = 1; j < n / 2048; j++)
            grid[i][j] = (grid[i - 1][j] + grid[i][j - 1]) * 0.5 + b[j];
}

static void slanted(long n)
{
    for (long i = 1; i < n / 2048; i++) /* slanted: pipeline grid(1,-1) */
        for (long j = 0; j < n / 2048; j++)
            grid[i][j] = grid[i - 1][j + 1] * 0.5 + b[j];
}

static void stages(long n)
{
    uint64_t digest = 1;
    for (long i = 0; i < n / 64; i++) /* stages: pipeline digest(1) */
        digest = mix(digest + grind((uint64_t)i));
    result = (double)digest;
}

static void hash_chain(long n)
{
    uint64_t digest = 1;
    for (long i = 0; i < n / 64; i++) /* hash_chain: serial digest(1) */
        digest = grind(digest);
    result = (double)digest;
}

static void prefix_sum(long n)
{
    for (long i = 1; i < n; i++) /* prefix_sum: serial a(1) */
        a[i] = a[i - 1] + b[i];
}

static void chase(long n)
{
    uint32_t at = 1;
    for (long i = 0; i < n; i++) /* chase: serial at(1) */
        at = links[at + (i & 0xff)];
    result = at;
}

static void horner(long n)
{
    double value = 0;
    for (long i = 0; i < n; i++) /* horner: serial value(1) */
        value = value * 0.75 + b[i];
    result = value;
}

#define LOOP(name)                                                                                 \
    {                                                                                              \
#name, name                                                                                \
    }

static const struct {
    const char *name;
    void (*run)(long n);
} loops[] = {
    LOOP(map),          LOOP(in_place),   LOOP(read_ahead),  LOOP(odd_and_even), LOOP(two_halves),
    LOOP(neighbours),   LOOP(calls),      LOOP(scratch_row), LOOP(multiply),     LOOP(sum),
    LOOP(checksum),     LOOP(maximum),    LOOP(rare_count),  LOOP(histogram),    LOOP(column_sums),
    LOOP(congruential), LOOP(xorshift),   LOOP(modular),     LOOP(four_back),    LOOP(three_back),
    LOOP(far_back),     LOOP(downward),   LOOP(wavefront),   LOOP(slanted),      LOOP(stages),
    LOOP(hash_chain),   LOOP(prefix_sum), LOOP(chase),       LOOP(horner),
};

int main(int argc, char **argv)
{
    const long scale = argc > 2 ? strtol(argv[2], NULL, 10) : 1;
    const long n = scale < 1 || scale > 7 ? 0 : scale * (MOST / 16);
    for (long i = 0; i < n; i++) {
        words[i] = mix((uint64_t)i + 1);
        links[i] = (uint32_t)(words[i] % 4096);
        b[i] = c[i] = (double)links[i] + (double)i;
    }
    for (size_t i = 0; argc > 1 && i < sizeof loops / sizeof *loops; i++) {
        if (strcmp(argv[1], loops[i].name) == 0) {
            loops[i].run(n);
            const uint64_t counts = words[n / 128] + (uint64_t)bins[n % BINS];
            printf("%g\n",
                   result + a[n / 2] + grid[n % 97][n % 89] + product[1][n % 7] + (double)counts);
            return 0;
        }
    }
    return 2;
}
