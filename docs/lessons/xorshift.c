/* Learnt slowly: seed looks random, but each of its bits is an xor of earlier ones. */
#include <stdint.h>
#include <stdio.h>

int main(void)
{
    uint64_t seed = 1;
    uint64_t winner = 0;
    for (uint64_t i = 0; i < 4000000; i++) {
        seed ^= seed << 13;
        seed ^= seed >> 7;
        seed ^= seed << 17;
        if (seed % 1000000 == 0)
            winner = i;
    }
    printf("winner %lu\n", winner);
}
