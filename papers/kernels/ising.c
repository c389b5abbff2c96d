/* Walks a linked list of spin configurations, and keeps the one with the lowest energy. */
#include "kernel.h"

enum { SPINS = 256 };

struct configuration {
    struct configuration *next;
    long number;
    signed char spin[SPINS];
};

static int coupling[SPINS][SPINS];

static long energy_of(const struct configuration *configuration)
{
    long energy = 0;
    for (int i = 0; i < SPINS; i++)
        for (int j = i + 1; j < SPINS; j++)
            energy -= (long)coupling[i][j] * configuration->spin[i] * configuration->spin[j];
    return energy;
}

/* Random bits that depend on the index alone, so that no generator's state runs through the set-up.
 */
static uint64_t random_bits(uint64_t seed, uint64_t index)
{
    uint64_t bits = (seed + index) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    return bits ^ bits >> 31;
}

int main(int argc, char **argv)
{
    long count = start(argc, argv, 1000);
    uint64_t seed = (uint64_t)rand() << 32;
    struct configuration *nodes = allocate(count, sizeof *nodes);
    struct configuration *list = NULL;

    for (int i = 0; i < SPINS; i++)
        for (int j = 0; j < SPINS; j++)
            coupling[i][j] =
                (int)(random_bits(~seed, (uint64_t)i * SPINS + (uint64_t)j) % 201) - 100;
    for (long number = 0; number < count; number++) {
        struct configuration *configuration = &nodes[number];
        for (int i = 0; i < SPINS; i++)
            configuration->spin[i] = random_bits(seed, (uint64_t)(number * SPINS + i)) & 1 ? 1 : -1;
        configuration->number = number;
        configuration->next = list;
        list = configuration;
    }

    long lowest = INT64_MAX;
    long best = -1;
#pragma omp parallel
#pragma omp single
    for (const struct configuration *configuration = list; configuration;
         configuration = configuration->next) {
#pragma omp task
        {
            long energy = energy_of(configuration);
#pragma omp critical
            if (energy < lowest) {
                lowest = energy;
                best = configuration->number;
            }
        }
    }
    printf("configuration %ld has the lowest energy, %ld\n", best, lowest);
    free(nodes);
    return 0;
}
