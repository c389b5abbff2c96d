/* vm/speculate/pool.h - the local workers. Each starts when it is first needed. One that crashes,
 * hangs or is killed is replaced, and only its job is lost. */
#ifndef ASCVM_VM_SPECULATE_POOL_H
#define ASCVM_VM_SPECULATE_POOL_H

#include "vm/speculate/job.h"

struct pool;

/* There is one more, numbered `workers`, for jobs that the main run waits for. */
struct pool *pool_create(unsigned workers, struct memory *memory, struct engine_config config);
void pool_destroy(struct pool *pool);

/* The job to fill in before `pool_submit`, or NULL if the worker cannot take one now. */
struct job *pool_claim(struct pool *pool, unsigned index);
void pool_submit(struct pool *pool, unsigned index);

void pool_request(struct pool *pool, unsigned index, enum job_request request);
bool pool_is_alive(struct pool *pool, unsigned index);
bool pool_has_started(const struct pool *pool, unsigned index);

/* The result of the last job, or NULL if it is not done within the timeout, which may be 0. Both it
 * and the entry last until the worker's next job. */
const struct job_result *pool_result(struct pool *pool, unsigned index,
                                     uint64_t timeout_nanoseconds);
const struct slice *pool_slice(const struct pool *pool, unsigned index);
const struct entry *pool_entry(const struct pool *pool, unsigned index);

#endif
