/* tests/guest/guest.h - shared by the guest programs.
 *
 * Each program's first comment may carry directives for tests/guests.sh:
 *   flags: ...      more compiler flags
 *   expect: hits    speculation must skip something; `misses` that it also rejects something
 *   loop: JQ        a condition on the statistics of the most useful loop
 *   status: N       the exit status, if not 0
 *   virtual         its output shows the virtual machine, so a native run is no oracle
 */
#ifndef ASCVM_TESTS_GUEST_GUEST_H
#define ASCVM_TESTS_GUEST_GUEST_H

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Loops of this many calls to `churn` are long enough for dozens of segments. */
enum { ITERATIONS = 3000 };

/* A few thousand instructions that depend on nothing but the argument. */
static inline uint64_t churn(uint64_t value)
{
    for (int round = 0; round < 400; round++)
        value = (value ^ value >> 31) * 0x9e3779b97f4a7c15 + 7;
    return value;
}

/* Keeps the compiler from assuming anything about memory. */
static inline void barrier(void)
{
    __asm__ volatile("" : : : "memory");
}

static inline void print_digest(const void *bytes, size_t size)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < size; i++)
        digest = digest * 1099511628211 + ((const unsigned char *)bytes)[i];
    printf("%016llx\n", (unsigned long long)digest);
}

#define REQUIRE(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

static inline void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags)
{
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    REQUIRE(sigaction(signal, &action, NULL) == 0);
}

/* Output that must survive the fault that follows. */
static inline uint64_t work_before_fault(void)
{
    uint64_t value = 0;
    for (uint64_t i = 0; i < 400; i++)
        value += churn(i);
    printf("%llu\n", (unsigned long long)value);
    (void)fflush(stdout);
    return value;
}

#endif
