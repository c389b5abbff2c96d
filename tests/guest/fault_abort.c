/* Aborts.
 * status: 134 */
#include "guest.h"

int main(void)
{
    uint64_t value = 0;
    for (uint64_t i = 0; i < 400; i++)
        value += churn(i);
    printf("%llu\n", (unsigned long long)value);
    (void)fflush(stdout);
    if (value != 0)
        abort();
    printf("no fault\n");
}
