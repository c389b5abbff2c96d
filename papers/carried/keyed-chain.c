/* Does heavy work keyed by each link of a SHA-256 chain. */
#include "../kernels/map.h"
#include "../kernels/sha256.h"

int main(int argc, char **argv)
{
    long count = start(argc, argv, 1000);
    uint64_t *entries = allocate(count, sizeof *entries);
    struct digest key = {{(uint32_t)rand()}};

    for (long i = 0; i < count; i++) {
        key = sha256(key);
        uint64_t value = key.word[0];
        for (int round = 0; round < 32; round++)
            value = mix(value + key.word[round % 8]);
        entries[i] = value;
    }
    return finish(entries, count);
}
