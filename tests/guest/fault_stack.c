/* Overflows the stack.
 * status: 139 */
#include "guest.h"

int main(void)
{
    work_before_fault();
    __asm__ volatile("1: call 1b");
    printf("no fault\n");
}
