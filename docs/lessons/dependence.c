/* Broken by one dependence: counter.c, until total starts to feed the sum. */
#include <stdint.h>
#include <stdio.h>

int main(void)
{
    uint64_t total = 0;
    for (uint64_t i = 0; i < 4000000; i++) {
        uint64_t x = i < 2000000 ? i : i + total;
        total += x * x % 1000 + 1;
    }
    printf("total %lu\n", total);
}
