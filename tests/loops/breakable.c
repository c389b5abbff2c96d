/* Loops to relax. `breakable NAME [FILE]` runs one, and prints its result, or writes it to FILE. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { COUNT = 4096, VISITS = 12, ROUNDS = 60, BINS = 64, BACK = 16, ROWS = 256, COLUMNS = 512 };

static uint64_t cells[COUNT + 1], bins[BINS];
static uint64_t rows[ROWS + 1][COLUMNS];
static uint64_t *pointers[COUNT + 1];

static __attribute__((noinline)) uint64_t grind(uint64_t value)
{
    for (int round = 0; round < ROUNDS; round++)
        value = (value ^ value >> 31) * 0x9e3779b97f4a7c15U + 1;
    return value;
}

/* Merging gives the exact result. */
static uint64_t reductions(long n, uint64_t seed)
{
    uint64_t sum = 0;
    int64_t most = 0;
    double halves = 0;
    for (long i = 0; i < n; i++) {
        const uint64_t value = grind(seed + (uint64_t)i);
        sum += value;
        most = (int64_t)value > most ? (int64_t)value : most;
        halves += (double)(value & 0xff) / 2;
        bins[value % BINS]++;
        cells[i] = value;
    }
    return sum ^ (uint64_t)most ^ (uint64_t)halves ^ bins[seed % BINS] ^ cells[seed % COUNT];
}

/* A stale read is right here, and one of a later iteration's store would be wrong. */
static uint64_t rows_ahead(long n, uint64_t seed)
{
    for (long i = 0; i < n / (COUNT / ROWS); i++)
        for (long j = 0; j < COLUMNS; j++)
            rows[i][j] = 3 * rows[i + 1][j] + (seed ^ (uint64_t)j);
    uint64_t digest = seed;
    for (long i = 0; i < ROWS; i++)
        digest = 31 * digest + rows[i][seed % COLUMNS];
    return digest;
}

/* In one visit the second chunk needs the kernel, after it has written many rows. */
static uint64_t late_call(long n, uint64_t seed)
{
    static int visits;
    const long calling = ++visits == VISITS - 3 ? ROWS - BACK : -1;
    for (long i = 0; i < n / (COUNT / ROWS); i++) {
        for (long j = 0; j < COLUMNS; j++)
            rows[i][j] = 3 * rows[i][j] + (seed ^ (uint64_t)j);
        if (i == calling)
            getppid();
    }
    uint64_t digest = seed;
    for (long i = 0; i < ROWS; i++)
        digest = 31 * digest + rows[i][seed % COLUMNS];
    return digest;
}

/* Both chunks write the same variable. */
static uint64_t chain(long n, uint64_t seed)
{
    for (long i = 0; i < n; i++)
        seed = grind(seed);
    return seed;
}

/* No conflict, but a stale read changes the result. */
static uint64_t recurrence(long n, uint64_t seed)
{
    for (long i = 0; i < BACK; i++)
        cells[i] = seed;
    for (long i = BACK; i < n; i++)
        cells[i] = grind(cells[i - BACK]);
    return cells[n - 1];
}

/* A stale read is a null pointer. */
static uint64_t links(long n, uint64_t seed)
{
    memset(pointers, 0, sizeof pointers);
    for (long i = 0; i < BACK; i++)
        pointers[i] = cells;
    for (long i = BACK; i < n; i++)
        pointers[i] = &cells[grind(*pointers[i - BACK] + seed + (uint64_t)i) % COUNT];
    return (uint64_t)(pointers[n - 1] - cells);
}

/* With a stale read, what follows the loop never ends. */
static uint64_t endless(long n, uint64_t seed)
{
    for (long i = 0; i < BACK; i++)
        cells[i] = seed;
    for (long i = BACK; i < n; i++)
        cells[i] = cells[i - BACK] + (grind((uint64_t)i) == 0);
    while (*(volatile uint64_t *)&cells[n - 1] != seed)
        continue;
    return grind(seed);
}

/* Each of the rest has a variable that only looks as if two chunks' results could be merged. */

static uint64_t best_index(long n, uint64_t seed)
{
    int64_t best = 0;
    long index = 0;
    for (long i = 0; i < n; i++) {
        const int64_t value = (int64_t)grind(seed + (uint64_t)i);
        if (value > best) {
            best = value;
            index = i;
        }
    }
    return (uint64_t)(best ^ index);
}

static uint64_t streak(long n, uint64_t seed)
{
    uint64_t length = 0;
    for (long i = 0; i < n; i++) {
        if (grind(seed + (uint64_t)i) % 300 == 0)
            length = 0;
        else
            length++;
    }
    return 3 * seed + length;
}

static uint64_t product(long n, uint64_t seed)
{
    uint64_t result = 1;
    for (long i = 0; i < n; i++)
        result *= grind(seed + (uint64_t)i) | 1;
    return result;
}

static uint64_t x87_sum(long n, uint64_t seed)
{
    long double sum = 0;
    for (long i = 0; i < n * ROUNDS; i++)
        sum += (long double)(i ^ (long)(seed % COUNT));
    return (uint64_t)sum;
}

/* Only the carry flag passes from one iteration to the next. */
static uint64_t carry(long n, uint64_t seed)
{
    static uint8_t carries[COUNT + 1];
    __asm__ volatile("clc\n"
                     "1: setc (%[carries], %[n])\n"
                     "lea (%[seed], %[n]), %%rax\n"
                     ".rept 100\n"
                     "imul %%rax, %%rax\n"
                     "add %[n], %%rax\n"
                     ".endr\n"
                     "stc\n"
                     "dec %[n]\n"
                     "jnz 1b"
                     : [n] "+&r"(n)
                     : [seed] "r"(seed), [carries] "r"(carries)
                     : "rax", "cc", "memory");
    return 3 * seed + (memchr(carries + 1, 0, COUNT - 1) != NULL);
}

/* These do merge, but not as signed numbers, by what has changed, or in any order. */

/* The second chunk comes to own the last page. In every other visit the first writes it too. */
static uint64_t latest(long n, uint64_t seed)
{
    static volatile _Alignas(4096) uint64_t results[COUNT];
    static int visits;
    const uint64_t least = visits++ % 2 == 1 ? 3 * COUNT / 4 : 0;
    for (long i = 0; i < n - 1; i++) {
        const uint64_t value = grind(seed + (uint64_t)i);
        results[i] = value;
        if (value % 5 == 0 && (uint64_t)i >= least)
            results[COUNT - 1] = value;
    }
    return 3 * seed + results[COUNT - 1];
}

static uint64_t unsigned_most(long n, uint64_t seed)
{
    uint64_t most = 0;
    for (long i = 0; i < n; i++) {
        const uint64_t value = grind(seed + (uint64_t)i);
        if (value > most)
            most = value;
    }
    return most;
}

static uint64_t last_bit(long n, uint64_t seed)
{
    static volatile uint64_t bit;
    for (long i = 0; i < n; i++)
        bit = grind(seed + (uint64_t)i) >> 63;
    return 3 * seed + bit;
}

static const struct {
    const char *name;
    uint64_t (*run)(long n, uint64_t seed);
} loops[] = {{"reductions", reductions}, {"chain", chain},
             {"recurrence", recurrence}, {"links", links},
             {"endless", endless},       {"best_index", best_index},
             {"streak", streak},         {"product", product},
             {"x87_sum", x87_sum},       {"unsigned_most", unsigned_most},
             {"last_bit", last_bit},     {"carry", carry},
             {"latest", latest},         {"rows_ahead", rows_ahead},
             {"late_call", late_call}};

int main(int argc, char **argv)
{
    uint64_t result = (uint64_t)getchar();
    for (size_t i = 0; argc > 1 && i < sizeof loops / sizeof *loops; i++)
        for (int visit = 0; visit < VISITS && strcmp(argv[1], loops[i].name) == 0; visit++)
            result = loops[i].run(COUNT, result);
    FILE *output = argc > 2 ? fopen(argv[2], "w") : stdout;
    return !output || fprintf(output, "x%016lx\n", result) < 0 || fclose(output) != 0;
}
