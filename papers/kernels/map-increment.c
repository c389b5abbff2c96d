/* The dependent map, where f adds one. */
#include "map.h"

int main(int argc, char **argv)
{
    long count = start(argc, argv, 100000);
    uint64_t *entries = allocate(count, sizeof *entries);
    uint64_t j = (uint64_t)rand();

    for (long i = 0; i < count; i++) {
        entries[i] = mix(j);
        j++;
    }
    return finish(entries, count);
}
