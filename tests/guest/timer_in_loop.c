/* A timer that samples a loop's progress: no fast-forward may pass a tick.
 * virtual
 * expect: hits */
#include "guest.h"

#include <errno.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static volatile uint64_t progress, samples, ticks;

static void sample(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)info, (void)context;
    samples = samples * 1000003 + progress;
    ticks++;
}

int main(void)
{
    struct timespec time = {1, 0};
    uint64_t sum = 0;
    handle(SIGALRM, sample, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    REQUIRE(nanosleep(&time, &time) == -1 && errno == EINTR && time.tv_nsec / 1000000 == 998);
    for (; progress < 2UL * ITERATIONS; progress++)
        sum += churn(progress);
    clock_gettime(CLOCK_MONOTONIC, &time);
    REQUIRE(ticks > 5 && (uint64_t)time.tv_nsec / 2000000 - ticks <= 1);
    alarm(3600);
    pause();
    REQUIRE(clock_gettime(CLOCK_MONOTONIC, &time) == 0 && time.tv_sec == 3600);
    printf("%llu %llu\n", (unsigned long long)sum, (unsigned long long)samples);
}
