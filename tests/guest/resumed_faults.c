/* Faults that a handler repairs, in the middle of a loop and between a compare and its use.
 * flags: -D_GNU_SOURCE
 * expect: hits */
#include "guest.h"

#include <sys/mman.h>
#include <ucontext.h>

enum { PAGES = 6, WORDS_PER_PAGE = 512 };

static volatile int codes;

static void repair(int signal, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    codes = codes * 3 % 1000003 + signal * 100 + info->si_code +
            (signal == SIGSEGV ? (int)(registers[REG_ERR] & 2) : 0);
    if (signal == SIGSEGV)
        mprotect((void *)((uintptr_t)info->si_addr & ~4095UL), 4096, PROT_READ | PROT_WRITE);
    else if (signal != SIGTRAP)
        registers[REG_RIP] += 2;
}

int main(void)
{
    uint64_t *words = mmap(NULL, PAGES * 4096UL, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t below = 0;
    for (const int *signal = (const int[]){SIGSEGV, SIGILL, SIGFPE, SIGTRAP, 0}; *signal; signal++)
        handle(*signal, repair, 0);
    for (uint64_t i = 0; i < (uint64_t)PAGES * WORDS_PER_PAGE; i++)
        __asm__("cmp %3, %2; mov %2, %1; adc $0, %0"
                : "+r"(below), "=m"(words[i])
                : "r"(churn(i)), "r"(UINT64_MAX / 3)
                : "cc");
    __asm__ volatile("ud2; int3; xor %%ecx, %%ecx; div %%ecx"
                     :
                     :
                     : "eax", "ecx", "edx", "cc", "memory");
    printf("%d %llu\n", codes, (unsigned long long)below);
    print_digest(words, PAGES * 4096UL);
}
