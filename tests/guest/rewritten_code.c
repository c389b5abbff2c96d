/* The loop calls code that is rewritten now and then: in a page that is writable and executable at
 * once, in one that alternates, and by the instruction just before.
 * expect: hits misses */
#include "guest.h"

#include <sys/mman.h>

typedef uint32_t function(void);

static uint64_t results[ITERATIONS];

static void write_function(unsigned char *code, uint32_t value)
{
    code[0] = 0xb8; /* mov eax, value; ret */
    memcpy(code + 1, &value, sizeof value);
    code[5] = 0xc3;
    barrier();
}

int main(void)
{
    /* inc byte [rip + 1]; mov eax, 0; ret */
    static const unsigned char counter[] = {0xfe, 0x05, 1, 0, 0, 0, 0xb8, 0, 0, 0, 0, 0xc3};
    unsigned char *both =
        mmap(NULL, 8192, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned char *alternating = both + 4096;
    write_function(both, 0);
    write_function(alternating, 0);
    for (uint32_t i = 0; i < ITERATIONS; i++) {
        results[i] = churn(i + ((function *)both)()) + ((function *)alternating)();
        if (i % 346 == 172) {
            write_function(both, i);
        } else if (i % 346 == 345) {
            mprotect(alternating, 4096, PROT_READ | PROT_WRITE);
            write_function(alternating, i);
            mprotect(alternating, 4096, PROT_READ | PROT_EXEC);
        }
    }
    memcpy(both + 64, counter, sizeof counter);
    for (uint32_t i = 1; i < 200; i++)
        REQUIRE(((function *)(both + 64))() == i);
    print_digest(results, sizeof results);
}
