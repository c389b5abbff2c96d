/* Output in the middle of the loop, both buffered and direct.
 * expect: hits */
#include "guest.h"

#include <unistd.h>

int main(void)
{
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        uint64_t value = churn(i);
        if (value % 256 == 0)
            printf("%llu\n", (unsigned long long)i);
        if (value % 256 == 1)
            REQUIRE(write(STDOUT_FILENO, "direct\n", 7) == 7);
    }
}
