#include "cache/stitcher.h"

#include "cache/stitch.h"

#include <signal.h>

struct stitcher {
    GThreadPool *thread;
    GAsyncQueue *finished; /* pairs */
    size_t pending;
};

struct pair {
    struct entry *first;
    struct entry *second;
    struct entry *joined;
};

static void stitch_pair(gpointer task, gpointer finished)
{
    struct pair *pair = task;
    pair->joined = entry_stitch(pair->first, pair->second);
    entry_unref(pair->first);
    entry_unref(pair->second);
    g_async_queue_push(finished, pair);
}

struct stitcher *stitcher_create(void)
{
    struct stitcher *stitcher = g_new0(struct stitcher, 1);
    stitcher->finished = g_async_queue_new();
    return stitcher;
}

void stitcher_destroy(struct stitcher *stitcher)
{
    while (stitcher->pending > 0)
        entry_unref(stitcher_poll(stitcher, true));
    if (stitcher->thread)
        g_thread_pool_free(stitcher->thread, false, true);
    g_async_queue_unref(stitcher->finished);
    g_free(stitcher);
}

void stitcher_submit(struct stitcher *stitcher, struct entry *first, struct entry *second)
{
    if (!stitcher->thread) {
        /* The thread inherits this mask, so signals keep going to the main run. */
        sigset_t all;
        sigset_t old;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &old);
        stitcher->thread = g_thread_pool_new(stitch_pair, stitcher->finished, 1, true, NULL);
        pthread_sigmask(SIG_SETMASK, &old, NULL);
    }
    struct pair pair = {entry_ref(first), entry_ref(second), NULL};
    stitcher->pending++;
    g_thread_pool_push(stitcher->thread, g_memdup2(&pair, sizeof pair), NULL);
}

struct entry *stitcher_poll(struct stitcher *stitcher, bool wait)
{
    struct entry *joined = NULL;
    while (!joined && stitcher->pending > 0) {
        struct pair *pair = wait ? g_async_queue_pop(stitcher->finished)
                                 : g_async_queue_try_pop(stitcher->finished);
        if (!pair)
            break;
        stitcher->pending--;
        joined = pair->joined;
        g_free(pair);
    }
    return joined;
}
