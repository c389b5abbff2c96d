/* Divides by zero.
 * status: 136 */
#include "guest.h"

int main(void)
{
    uint64_t value = work_before_fault();
    __asm__ volatile("xor %%edx, %%edx; div %%rdx" : "+a"(value) : : "rdx", "cc");
    printf("no fault\n");
}
