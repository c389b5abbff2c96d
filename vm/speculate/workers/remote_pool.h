/* vm/speculate/workers/remote_pool.h - a pool that adds the workers of other machines to the local
 * ones.
 *
 * The local workers keep their numbers, and the remote ones follow. Such a number stands for a job
 * in flight, which goes to whichever worker is free. A remote job cannot be asked to yield in time,
 * so it is told beforehand when to.
 */
#ifndef ASCVM_VM_SPECULATE_WORKERS_REMOTE_POOL_H
#define ASCVM_VM_SPECULATE_WORKERS_REMOTE_POOL_H

#include "cache/store/store.h"
#include "vm/speculate/schedule/scheduler.h"

/* Takes the scheduler's local pool. The extra worker becomes number MAX_WORKERS. */
struct pool *cluster_create(struct scheduler *scheduler, struct exchange *exchange);

/* These take that pool. */

/* Local and remote ones together, as of now. */
unsigned cluster_workers(const struct pool *pool);
/* The shortest stint in which the trip to a remote worker and back is a small part; 0 if there is
 * none. */
uint64_t cluster_least_stint(const struct pool *pool);
/* Sends the jobs that were submitted. The main run will want their entries at `deadline`. */
void cluster_send(struct pool *pool, uint64_t deadline);
/* The main run has skipped the segment of this worker's last job. */
void cluster_note_hit(struct pool *pool, unsigned index);

#endif
