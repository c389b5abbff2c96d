/* Prints the nanoseconds that the first write to a frozen page costs: a fault, and an mprotect. */
#include "state/address.h"
#include "vm/speculate/clock.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

enum { PAGES = 16384 };

static void thaw(int signal, siginfo_t *fault, void *context)
{
    (void)signal;
    (void)context;
    mprotect((void *)((uintptr_t)fault->si_addr & ~(PAGE_BYTES - 1)), PAGE_BYTES,
             PROT_READ | PROT_WRITE);
}

int main(void)
{
    volatile char *pages =
        mmap(NULL, PAGES * PAGE_BYTES, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (pages == MAP_FAILED)
        return 1;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = thaw, .sa_flags = SA_SIGINFO}, NULL);
    uint64_t start = host_nanoseconds();
    for (size_t page = 0; page < PAGES; page++)
        pages[page * PAGE_BYTES] = 1;
    printf("%" G_GUINT64_FORMAT "\n", (host_nanoseconds() - start) / PAGES);
    return 0;
}
