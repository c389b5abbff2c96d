/* A read-only input is rewritten under mprotect, and replaced by mmap, in the middle of the loop.
 * expect: hits misses */
#include "guest.h"

#include <sys/mman.h>

static uint64_t results[ITERATIONS];

int main(void)
{
    const int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    volatile uint64_t *input = mmap(NULL, 4096, PROT_READ, anonymous, -1, 0);
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        results[i] = churn(i + *input);
        if (i % 346 == 172) {
            mprotect((void *)input, 4096, PROT_READ | PROT_WRITE);
            *input = i;
            mprotect((void *)input, 4096, PROT_READ);
        } else if (i % 346 == 345) {
            REQUIRE(mmap((void *)input, 4096, PROT_READ, anonymous | MAP_FIXED, -1, 0) == input);
        }
    }
    print_digest(results, sizeof results);
}
