#include "cache/stitcher.h"

#include "cache/stitch.h"

struct stitcher {
    GThreadPool *thread;
    GAsyncQueue *finished;
};

struct pair {
    struct entry *first;
    struct entry *second;
};

static void stitch_pair(gpointer task, gpointer finished)
{
    struct pair *pair = task;
    struct entry *joined = entry_stitch(pair->first, pair->second);
    if (joined)
        g_async_queue_push(finished, joined);
    entry_unref(pair->first);
    entry_unref(pair->second);
    g_free(pair);
}

struct stitcher *stitcher_create(void)
{
    struct stitcher *stitcher = g_new0(struct stitcher, 1);
    stitcher->finished = g_async_queue_new_full((GDestroyNotify)entry_unref);
    return stitcher;
}

void stitcher_destroy(struct stitcher *stitcher)
{
    if (stitcher->thread)
        g_thread_pool_free(stitcher->thread, false, true);
    g_async_queue_unref(stitcher->finished);
    g_free(stitcher);
}

void stitcher_submit(struct stitcher *stitcher, struct entry *first, struct entry *second)
{
    if (!stitcher->thread)
        stitcher->thread = g_thread_pool_new(stitch_pair, stitcher->finished, 1, true, NULL);
    struct pair pair = {entry_ref(first), entry_ref(second)};
    g_thread_pool_push(stitcher->thread, g_memdup2(&pair, sizeof pair), NULL);
}

struct entry *stitcher_poll(struct stitcher *stitcher)
{
    return stitcher->thread ? g_async_queue_try_pop(stitcher->finished) : NULL;
}
