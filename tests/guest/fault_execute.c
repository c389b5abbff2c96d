/* Calls into data.
 * status: 139 */
#include "guest.h"

int main(void)
{
    work_before_fault();
    static unsigned char data[] = {0xc3};
    ((void (*)(void))data)();
    printf("no fault\n");
}
