/* vm/speculate/workers/pool.h - workers, as the scheduler sees them: job in, entry out. */
#ifndef ASCVM_VM_SPECULATE_WORKERS_POOL_H
#define ASCVM_VM_SPECULATE_WORKERS_POOL_H

#include "vm/speculate/clock.h"
#include "vm/speculate/workers/job.h"

struct pool;

struct pool_methods {
    void (*destroy)(struct pool *pool);
    struct job *(*claim)(struct pool *pool, unsigned index);
    void (*submit)(struct pool *pool, unsigned index);
    void (*request)(struct pool *pool, unsigned index, enum job_request request);
    bool (*is_alive)(struct pool *pool, unsigned index);
    bool (*has_started)(const struct pool *pool, unsigned index);
    const struct job_result *(*result)(struct pool *pool, unsigned index,
                                       uint64_t timeout_nanoseconds);
    const struct entry *(*entry)(const struct pool *pool, unsigned index);
    const struct slice *(*slice)(const struct pool *pool, unsigned index);
};

struct pool {
    const struct pool_methods *methods;
};

/* Each kind has one more worker, numbered `workers`, for jobs that the main run waits for. */

/* Processes, each started when it is first needed. One that crashes, hangs or is killed is
 * replaced, and only its job is lost. */
struct pool *local_pool_create(unsigned workers, struct memory *memory,
                               struct engine_config config);
/* The same for a caller that sleeps while they work, so they neither spin nor keep off its core. */
struct pool *sleepers_pool_create(unsigned workers, struct memory *memory,
                                  struct engine_config config);
/* While it `spares` its core, the caller of a local pool sleeps through every wait. */
void local_pool_spare_core(struct pool *pool, bool spares);
/* Cores in the clock's virtual time. Their jobs really run, one after another. */
struct pool *simulated_pool_create(unsigned workers, struct memory *memory,
                                   struct engine_config config, struct clock *clock);

static inline void pool_destroy(struct pool *pool)
{
    pool->methods->destroy(pool);
}

/* The job to fill in and submit before any other is claimed, or NULL if the worker cannot take one
 * now. */
static inline struct job *pool_claim(struct pool *pool, unsigned index)
{
    return pool->methods->claim(pool, index);
}

static inline void pool_submit(struct pool *pool, unsigned index)
{
    pool->methods->submit(pool, index);
}

static inline void pool_request(struct pool *pool, unsigned index, enum job_request request)
{
    pool->methods->request(pool, index, request);
}

static inline bool pool_is_alive(struct pool *pool, unsigned index)
{
    return pool->methods->is_alive(pool, index);
}

static inline bool pool_has_started(const struct pool *pool, unsigned index)
{
    return pool->methods->has_started(pool, index);
}

/* The result of the last job, or NULL if it is not done within the timeout, which may be 0. It, the
 * entry and the slice last until the worker's next job. */
static inline const struct job_result *pool_result(struct pool *pool, unsigned index,
                                                   uint64_t timeout_nanoseconds)
{
    return pool->methods->result(pool, index, timeout_nanoseconds);
}

static inline const struct entry *pool_entry(const struct pool *pool, unsigned index)
{
    return pool->methods->entry(pool, index);
}

static inline const struct slice *pool_slice(const struct pool *pool, unsigned index)
{
    return pool->methods->slice(pool, index);
}

#endif
