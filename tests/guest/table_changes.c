/* A large table that is only read, apart from a rare store, so its pages are matched by identity.
 * expect: hits misses */
#include "guest.h"

enum { TABLE_SIZE = 1 << 15 };

static _Alignas(4096) uint64_t table[TABLE_SIZE];
static _Alignas(4096) uint64_t results[4UL * ITERATIONS];

int main(void)
{
    for (uint64_t i = 0; i < 4UL * ITERATIONS; i++) {
        results[i] = table[churn(i) % TABLE_SIZE] + table[i / 1201 * 1024];
        if (i % 1201 == 600)
            table[i / 1201 * 1024] = i;
    }
    print_digest(results, sizeof results);
}
