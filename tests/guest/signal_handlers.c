/* Handlers, masks, queues and the alternate stack, with registers kept across them.
 * flags: -D_GNU_SOURCE */
#include "guest.h"

#include <errno.h>
#include <fenv.h>
#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

static volatile sig_atomic_t calls, last_value;
static sigjmp_buf escape;
static char other_stack[65536];

static void count(int signal, siginfo_t *info, void *context)
{
    (void)context;
    calls++;
    last_value = signal == SIGRTMIN ? last_value * 10 + info->si_value.sival_int : fegetround();
}

static void leave(int signal, siginfo_t *info, void *context)
{
    (void)info, (void)context;
    char here = 0;
    siglongjmp(escape,
               (uintptr_t)&here - (uintptr_t)other_stack < sizeof other_stack ? signal : -1);
}

static uint64_t recurse(uint64_t depth)
{
    volatile uint64_t frame[32] = {depth};
    return depth == UINT64_MAX ? 0 : recurse(depth + 1) + frame[0];
}

static void masks_and_queues(void)
{
    sigset_t set;
    sigset_t pending;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigaddset(&set, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &set, NULL);
    calls = 0;
    for (int i = 1; i <= 3; i++)
        REQUIRE(raise(SIGUSR1) == 0 && sigqueue(getpid(), SIGRTMIN, (union sigval){i}) == 0);
    REQUIRE(calls == 0 && sigpending(&pending) == 0 && sigismember(&pending, SIGUSR1));
    REQUIRE(sigwaitinfo(&set, NULL) == SIGUSR1);
    sigemptyset(&pending);
    REQUIRE(sigsuspend(&pending) == -1 && errno == EINTR);
    sigprocmask(SIG_UNBLOCK, &set, &pending);
    REQUIRE(sigismember(&pending, SIGRTMIN) && calls == 3 && last_value == 123);
}

int main(void)
{
    handle(SIGUSR1, count, 0);
    handle(SIGRTMIN, count, 0);
    fesetround(FE_UPWARD);
    REQUIRE(raise(SIGUSR1) == 0 && calls == 1 && last_value == FE_TONEAREST &&
            fegetround() == FE_UPWARD);
    masks_and_queues();

    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    handle(SIGSEGV, leave, SA_ONSTACK);
    int caught = sigsetjmp(escape, 1);
    if (caught == 0)
        recurse(0);
    printf("caught %d\n", caught);
}
