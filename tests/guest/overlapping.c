/* Unaligned accesses of several sizes that overlap each other and cross pages. Now and then one
 * reads a byte that a much earlier iteration wrote.
 * expect: hits misses */
#include "guest.h"

enum { STRIDE = 13 };

static _Alignas(4096) unsigned char bytes[ITERATIONS * STRIDE + 64];

int main(void)
{
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        unsigned char *at = bytes + i * STRIDE;
        uint64_t wide = churn(i);
        uint32_t narrow = 0;
        memcpy(at, &wide, sizeof wide);
        memcpy(at + 5, &wide, sizeof wide);
        barrier();
        memcpy(&narrow, at + 3, sizeof narrow);
        if (i % 173 == 172)
            narrow += at[-40L * STRIDE];
        memcpy(at + 9, &narrow, 3);
        memcpy(at + 12, &wide, 4);
    }
    print_digest(bytes, sizeof bytes);
}
