/* The output becomes read-only in the middle of the loop, so a later store must fault, although
 * workers have already made it.
 * expect: hits
 * status: 139 */
#include "guest.h"

#include <sys/mman.h>

enum { STRIDE = 16, PAGE = 4096 };

static _Alignas(PAGE) volatile uint64_t results[ITERATIONS * STRIDE];

int main(void)
{
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        results[i * STRIDE] = churn(i);
        /* One page, which a segment that starts soon after this would cover whole. */
        if (i == 2050)
            mprotect((void *)&results[2080L * STRIDE], PAGE, PROT_READ);
    }
    printf("no fault\n");
}
