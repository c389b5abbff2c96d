/* Maps over an array, repeatedly adding values from a random table to each entry. */
#include "kernel.h"

enum { TABLE_SIZE = 4096, ADDITIONS = 2000 };

int main(int argc, char **argv)
{
    long count = start(argc, argv, 10000);
    unsigned *entries = allocate(count, sizeof *entries);
    unsigned *table = allocate(TABLE_SIZE, sizeof *table);
    uint64_t checksum = 0;

    for (long i = 0; i < TABLE_SIZE; i++)
        table[i] = (unsigned)rand();
    for (long i = 0; i < count; i++)
        entries[i] = (unsigned)rand();
#pragma omp parallel for
    for (long i = 0; i < count; i++)
        for (unsigned k = 0; k < ADDITIONS; k++)
            entries[i] += table[(entries[i] + k) % TABLE_SIZE];
    for (long i = 0; i < count; i++)
        checksum = checksum * 31 + entries[i];
    printf("checksum %llu\n", (unsigned long long)checksum);
    free(entries);
    free(table);
    return 0;
}
