/* A store that crosses into a read-only page.
 * status: 139 */
#include "guest.h"

#include <sys/mman.h>

int main(void)
{
    uint64_t value = work_before_fault();
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_READ);
    __asm__ volatile("inc %1; mov %1, 4092(%0)" : "+r"(pages), "+r"(value) : : "memory");
    printf("no fault\n");
}
