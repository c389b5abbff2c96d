/* ising with a set-up that costs almost nothing: spins are bits, drawn a word at a time. The set-up
 * of ising.c is a sixtieth of its run, which hides how its main loop scales. */
#include "kernel.h"

enum { SPINS = 512, WORDS = SPINS / 64 };

struct configuration {
    struct configuration *next;
    uint64_t spins_up[WORDS];
};

static int coupling[SPINS][SPINS];

static long energy_of(const uint64_t *spins_up)
{
    signed char spin[SPINS];
    long energy = 0;
    for (int i = 0; i < SPINS; i++)
        spin[i] = spins_up[i / 64] >> i % 64 & 1 ? 1 : -1;
    for (int i = 0; i < SPINS; i++)
        for (int j = i + 1; j < SPINS; j++)
            energy -= (long)coupling[i][j] * spin[i] * spin[j];
    return energy;
}

static uint64_t random_bits(uint64_t seed, long index)
{
    uint64_t bits = (seed + (uint64_t)index) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    return bits ^ bits >> 31;
}

int main(int argc, char **argv)
{
    long count = start(argc, argv, 250);
    uint64_t seed = (uint64_t)rand() << 32;
    struct configuration *nodes = allocate(count, sizeof *nodes);
    struct configuration *list = NULL;

    for (long i = 0; i < (long)SPINS * SPINS; i++)
        coupling[i / SPINS][i % SPINS] = (int)(random_bits(~seed, i) % 201) - 100;
    for (long number = 0; number < count; number++) {
        for (int i = 0; i < WORDS; i++)
            nodes[number].spins_up[i] = random_bits(seed, number * WORDS + i);
        nodes[number].next = list;
        list = &nodes[number];
    }

    long lowest = INT64_MAX;
    const struct configuration *best = list;
    for (; list; list = list->next) {
        long energy = energy_of(list->spins_up);
        if (energy < lowest) {
            lowest = energy;
            best = list;
        }
    }
    printf("configuration %td has the lowest energy, %ld\n", best - nodes, lowest);
    free(nodes);
    return 0;
}
