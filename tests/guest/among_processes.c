/* What belongs to one process, and what two share.
 * flags: -D_GNU_SOURCE -pthread */
#include "guest.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long nanoseconds_on(clockid_t clock)
{
    struct timespec time;
    REQUIRE(clock_gettime(clock, &time) == 0);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *work(void *unused)
{
    while (nanoseconds_on(CLOCK_THREAD_CPUTIME_ID) < 3000000)
        for (volatile uint64_t i = 0; i < 100000; i++) {
        }
    return unused;
}

static sem_t *map_semaphore(int file)
{
    return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static void meet_at_two_addresses(void)
{
    const int file = memfd_create("semaphore", 0);
    struct rlimit limit = {40, 40};
    REQUIRE(ftruncate(file, 4096) == 0);
    sem_t *semaphore = map_semaphore(file);
    REQUIRE(sem_init(semaphore, 1, 0) == 0);
    const pid_t child = fork();
    if (child == 0) {
        sem_wait(map_semaphore(file));
        _exit((int)sysconf(_SC_OPEN_MAX));
    }
    int status = 0;
    usleep(1000);
    REQUIRE(prlimit(child, RLIMIT_NOFILE, &limit, NULL) == 0 && sysconf(_SC_OPEN_MAX) > 40);
    REQUIRE(sem_post(semaphore) == 0 && wait(&status) == child && WEXITSTATUS(status) == 40);
}

int main(void)
{
    pthread_t thread;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, &signals);
    meet_at_two_addresses();
    /* The child's signal is pending, and interrupts nothing. */
    REQUIRE(pselect(0, NULL, NULL, NULL, &(struct timespec){0, 1000}, &signals) == 0);

    /* This would end the process if it counted the child's time. */
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value = {0, 2000}}, NULL);
    if (fork() == 0) {
        REQUIRE(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
        _exit(nanoseconds_on(CLOCK_THREAD_CPUTIME_ID) >
              nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID) / 2);
    }
    int status = 0;
    REQUIRE(wait(&status) > 0 && status == 0);
}
