/* Follows a list to an address that is not canonical, in the middle of a block.
 * status: 139 */
#include "guest.h"

int main(void)
{
    work_before_fault();
    uint64_t last = 0xdead000000000000;
    uint64_t *list = &last;
    __asm__ volatile("mov (%0), %0; mov (%0), %0; mov (%0), %0" : "+r"(list) : : "memory");
    printf("no fault\n");
}
