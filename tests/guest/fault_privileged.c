/* Runs hlt.
 * status: 139 */
#include "guest.h"

int main(void)
{
    work_before_fault();
    __asm__ volatile("hlt");
    printf("no fault\n");
}
