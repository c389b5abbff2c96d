/* The dependent map, where f multiplies modulo a prime. */
#include "map.h"

int main(int argc, char **argv)
{
    long count = start(argc, argv, 100000);
    uint64_t *entries = allocate(count, sizeof *entries);
    uint64_t j = 1 + (uint64_t)rand() % 1000;

    for (long i = 0; i < count; i++) {
        entries[i] = mix(j);
        j = j * 48271 % 2147483647;
    }
    return finish(entries, count);
}
