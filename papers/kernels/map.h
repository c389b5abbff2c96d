/* papers/kernels/map.h - the dependent map: entry i is computed from j, and then j = f(j). */
#ifndef ASCVM_PAPERS_KERNELS_MAP_H
#define ASCVM_PAPERS_KERNELS_MAP_H

#include "kernel.h"

enum { MIXING_ROUNDS = 200 };

static inline uint64_t mix(uint64_t value)
{
    for (int round = 0; round < MIXING_ROUNDS; round++)
        value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9 + 1;
    return value;
}

static inline int finish(uint64_t *entries, long count)
{
    uint64_t checksum = 0;
    for (long i = 0; i < count; i++)
        checksum = checksum * 31 + entries[i];
    printf("checksum %llu\n", (unsigned long long)checksum);
    free(entries);
    return 0;
}

#endif
