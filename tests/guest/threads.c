/* Threads with locks, conditions, thread-local storage, a spin, and a cancelled read.
 * flags: -pthread */
#include "guest.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 4 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Thread_local uint64_t own;
static uint64_t turn, total;
static atomic_int started;

static void *take_turns(void *number)
{
    started++;
    for (uint64_t round = 0; round < 50; round++) {
        own += churn(round + (uintptr_t)number);
        pthread_mutex_lock(&lock);
        while (turn % THREADS != (uintptr_t)number)
            pthread_cond_wait(&changed, &lock);
        total = total * 31 + own;
        turn++;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
    }
    return number;
}

static void *read_for_ever(void *ends)
{
    return (void *)read(*(int *)ends, &own, 1);
}

int main(void)
{
    pthread_t threads[THREADS];
    void *result = NULL;
    int ends[2];
    for (uintptr_t i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, take_turns, (void *)i) == 0);
    while (started == 0) {
    }
    for (uintptr_t i = 0; i < THREADS; i++)
        REQUIRE(pthread_join(threads[i], &result) == 0 && result == (void *)i);

    REQUIRE(pipe(ends) == 0 && pthread_create(threads, NULL, read_for_ever, ends) == 0);
    pthread_mutex_lock(&lock);
    usleep(1000);
    REQUIRE(pthread_cond_timedwait(&changed, &lock, &(struct timespec){time(NULL) - 1, 0}) ==
            ETIMEDOUT);
    REQUIRE(pthread_cancel(threads[0]) == 0 && pthread_join(threads[0], &result) == 0 &&
            result == PTHREAD_CANCELED);
    printf("%llu\n", (unsigned long long)total);
}
