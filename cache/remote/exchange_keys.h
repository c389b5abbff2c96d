/* cache/remote/exchange_keys.h - the keys on which runs and workers meet. Each takes a hash. */
#ifndef ASCVM_CACHE_REMOTE_EXCHANGE_KEYS_H
#define ASCVM_CACHE_REMOTE_EXCHANGE_KEYS_H

#include "cache/store/server.h"

#define JOBS_KEY KEY_PREFIX "jobs:%s"       /* a stream for each build ID */
#define RESULTS_KEY KEY_PREFIX "results:%s" /* a list for each run */
#define PAGE_KEY KEY_PREFIX "page:%s"       /* pages, and tables of them, by name */
#define WORKER_GROUP "workers"

enum {
    PAGE_SECONDS = 600, /* for which the server keeps one */
    MESSAGE_SECONDS = 60,
    /* The stream's consumer group is the list of workers. Each reads this often, and one that has
     * been idle for several times as long is not counted. */
    READ_MILLISECONDS = 400,
    IDLE_MILLISECONDS = 2000,
};

#endif
