/* Never predictable: each iteration scrambles the result of the last. */
#include <stdint.h>
#include <stdio.h>

int main(void)
{
    uint64_t hash = 1;
    for (uint64_t i = 0; i < 4000000; i++) {
        hash ^= hash >> (hash % 16 + 20);
        hash *= 0xbf58476d1ce4e5b9;
    }
    printf("hash %lx\n", hash);
}
