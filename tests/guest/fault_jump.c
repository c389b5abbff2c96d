/* Calls an address where nothing is mapped.
 * status: 139 */
#include "guest.h"

int main(void)
{
    work_before_fault();
    void (*volatile nowhere)(void) = (void (*)(void))0x123456789000;
    nowhere();
    printf("no fault\n");
}
