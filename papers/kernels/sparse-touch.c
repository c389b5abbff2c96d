/* Holds 2 GiB (or SIZE MiB), and touches a few words of it in each costly iteration. */
#include "map.h"

enum { ITERATIONS = 200000, WORDS_PER_PAGE = 512 };

int main(int argc, char **argv)
{
    long words = start(argc, argv, 2048) << 17;
    long iterations = argument(argc, argv, 3, ITERATIONS);
    uint64_t *table = allocate(words, sizeof *table);
    uint64_t *entries = allocate(iterations, sizeof *entries);

    for (long i = 0; i < words; i += WORDS_PER_PAGE)
        table[i] = (uint64_t)i;
    for (long i = 0; i < iterations; i++) {
        uint64_t value = (uint64_t)i;
        for (int round = 0; round < 64; round++)
            value = mix(value);
        entries[i] = value + table[value % (uint64_t)words];
    }
    free(table);
    return finish(entries, iterations);
}
