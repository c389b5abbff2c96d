#include "vm/linux/lock_owner.h"

#include "state/address.h"

#include <errno.h>
#include <glib.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

struct lock_owner {
    pthread_t thread;
    sem_t asked, answered;
    int file;
    int request;
    struct flock *lock; /* NULL to end the thread */
    int64_t result;
};

static void await(sem_t *semaphore)
{
    TEMP_FAILURE_RETRY(sem_wait(semaphore));
}

static void *serve(void *context)
{
    struct lock_owner *owner = context;
    const unsigned file = (unsigned)owner->file;
    owner->result = close_range(file + 1, UINT_MAX, CLOSE_RANGE_UNSHARE);
    if (owner->result == 0)
        close_range(0, file - 1, 0);
    const bool has_own_table = owner->result == 0;
    for (sem_post(&owner->answered); await(&owner->asked), owner->lock; sem_post(&owner->answered))
        owner->result = fcntl(owner->file, owner->request, owner->lock) == 0 ? 0 : -errno;
    /* A thread counts as ended before Linux has closed its descriptors. */
    if (has_own_table)
        close(owner->file);
    return NULL;
}

struct lock_owner *lock_owner_create(int file)
{
    struct lock_owner *owner = g_new0(struct lock_owner, 1);
    pthread_attr_t attributes;
    sigset_t signals;
    owner->file = file;
    sem_init(&owner->asked, 0, 0);
    sem_init(&owner->answered, 0, 0);
    sigfillset(&signals);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, KIB(256));
    pthread_attr_setsigmask_np(&attributes, &signals);
    const bool started = pthread_create(&owner->thread, &attributes, serve, owner) == 0;
    pthread_attr_destroy(&attributes);
    if (!started) {
        g_free(owner);
        return NULL;
    }
    await(&owner->answered);
    if (owner->result != 0)
        lock_owner_destroy(g_steal_pointer(&owner));
    return owner;
}

void lock_owner_destroy(struct lock_owner *owner)
{
    if (!owner)
        return;
    owner->lock = NULL;
    sem_post(&owner->asked);
    pthread_join(owner->thread, NULL);
    g_free(owner);
}

int64_t lock_owner_request(struct lock_owner *owner, int request, struct flock *lock)
{
    owner->request = request;
    owner->lock = lock;
    sem_post(&owner->asked);
    await(&owner->answered);
    return owner->result;
}
