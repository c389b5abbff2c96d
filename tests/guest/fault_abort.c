/* Aborts.
 * status: 134 */
#include "guest.h"

int main(void)
{
    uint64_t value = work_before_fault();
    if (value != 0)
        abort();
    printf("no fault\n");
}
