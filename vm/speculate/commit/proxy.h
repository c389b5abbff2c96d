/* vm/speculate/commit/proxy.h - has a worker execute the main run's own next segment, tracked,
 * while the main run waits. That is how a call is memoized, a segment stored, and a loop traced. */
#ifndef ASCVM_VM_SPECULATE_COMMIT_PROXY_H
#define ASCVM_VM_SPECULATE_COMMIT_PROXY_H

#include "vm/speculate/commit/main_run.h"
#include "vm/speculate/workers/pool.h"

struct proxy {
    struct main_run *run;
    struct pool *pool;
    struct slot *slot; /* of the latest job, or NULL */
    uint64_t resets;   /* of what its worker has learnt; see `struct job` */
};

void proxy_open(struct proxy *proxy, struct main_run *run, bool spins);
void proxy_close(struct proxy *proxy);

/* A job that starts at the main run's state, for the caller to finish; NULL if there is no worker.
 */
struct segment_job *proxy_begin(struct proxy *proxy);
/* The same for one that stops where `engine_run` would, and finds the branches that it would. */
struct segment_job *proxy_begin_like_engine(struct proxy *proxy, struct run_limits limits);
void proxy_submit(struct proxy *proxy);

struct proxied {
    const struct job_result *result; /* NULL if the worker was lost, or out of time */
    const struct entry *entry; /* NULL unless it was committed. Both last until the next job. */
    struct stop stop;
};

/* Waits for the job, checks its entry and commits it. */
struct proxied proxy_finish(struct proxy *proxy, uint64_t patience_nanoseconds);

#endif
