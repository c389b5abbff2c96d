/* Calls an address where nothing is mapped.
 * status: 139 */
#include "guest.h"

int main(void)
{
    uint64_t value = 0;
    for (uint64_t i = 0; i < 400; i++)
        value += churn(i);
    printf("%llu\n", (unsigned long long)value);
    (void)fflush(stdout);
    void (*volatile nowhere)(void) = (void (*)(void))0x123456789000;
    nowhere();
    printf("no fault\n");
}
