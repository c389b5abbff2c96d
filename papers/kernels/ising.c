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

int main(int argc, char **argv)
{
    long count = start(argc, argv, 1000);
    struct configuration *list = NULL;

    for (int i = 0; i < SPINS; i++)
        for (int j = 0; j < SPINS; j++)
            coupling[i][j] = rand() % 201 - 100;
    for (long number = 0; number < count; number++) {
        struct configuration *configuration = allocate(1, sizeof *configuration);
        int bits = 0;
        for (int i = 0; i < SPINS; i++) {
            bits = i % 16 == 0 ? rand() : bits >> 1;
            configuration->spin[i] = bits & 1 ? 1 : -1;
        }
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
    return 0;
}
