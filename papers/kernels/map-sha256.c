/* The dependent map, where f is SHA-256: nothing can be predicted, and the chain is all the work.
 */
#include "map.h"
#include "sha256.h"

int main(int argc, char **argv)
{
    long count = start(argc, argv, 100000);
    uint64_t *entries = allocate(count, sizeof *entries);
    struct digest j = {{(uint32_t)rand()}};

    for (long i = 0; i < count; i++) {
        entries[i] = j.word[0];
        j = sha256(j);
    }
    return finish(entries, count);
}
