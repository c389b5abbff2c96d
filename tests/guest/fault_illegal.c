/* Runs ud2.
 * status: 132 */
#include "guest.h"

int main(void)
{
    work_before_fault();
    __asm__ volatile("ud2");
    printf("no fault\n");
}
