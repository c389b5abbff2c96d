/* vm/speculate/workers/pool.h - workers, as the scheduler sees them.
 *
 * A job is filled in in a *slot*, and waits in one queue for the first worker that is free. The
 * slot holds its result until it is released.
 */
#ifndef ASCVM_VM_SPECULATE_WORKERS_POOL_H
#define ASCVM_VM_SPECULATE_WORKERS_POOL_H

#include "vm/speculate/clock.h"
#include "vm/speculate/workers/job.h"

struct slot {
    struct job *job;
    /* Both are set once the job is done. One whose worker died has LOST_JOB as its result. */
    const struct job_result *result;
    const void *output;
    const struct undo_log *undo_log; /* NULL unless it ran in place */
};

/* NULL unless it is done, and made one. */
static inline const struct entry *slot_entry(const struct slot *slot)
{
    return slot->result && slot->result->segment.outcome == SEGMENT_COMPLETE ? slot->output : NULL;
}

enum { ANY_WORKER = 0x3fff };

/* Each worker has a job and the next in the queue; the rest are for stitching, a study, and jobs
 * that were cancelled and have yet to stop. */
static inline unsigned slots_for(unsigned workers)
{
    return 2 * workers + workers / 2 + 2;
}

/* Workers fork each other as a binary heap, so the main run pays for one fork however many it
 * wants, and none is ready later because more are to come. Worker `index` forks those from
 * `first_child(index)` up to `first_child(index + 1)`. Worker 0 forks one, to get to its job soon.
 */
static inline unsigned first_child(unsigned index)
{
    return MAX(2 * index, 1);
}

/* The workers that take jobs once so many slots are claimed. The others sleep on, since each that
 * joins in has to warm up. It never shrinks, and doubles so that they are seldom woken. */
static inline unsigned workers_called_for(unsigned claimed)
{
    return 1U << g_bit_storage(claimed) >> ((claimed & (claimed - 1)) == 0);
}

struct pool_status {
    unsigned workers;     /* as of now */
    uint64_t travel_time; /* see `struct outlook` */
    bool has_idle_worker;
    const char *trouble; /* why workers cannot start, with the remedy; or NULL */
    unsigned starting;   /* the workers that cannot take a job yet */
};

struct pool {
    const struct pool_methods {
        void (*destroy)(struct pool *pool);
        struct pool_status (*status)(struct pool *pool);
        /* NULL if none is free. */
        struct slot *(*claim)(struct pool *pool);
        /* `worker` may be ANY_WORKER. */
        void (*submit)(struct pool *pool, struct slot *slot, unsigned worker);
        /* May be NULL. Until this, a pool may hold back what was submitted. */
        void (*flush)(struct pool *pool);
        /* Asks the job to end at once with what it has. False if no worker has taken it yet. */
        bool (*yield)(struct pool *pool, struct slot *slot);
        /* True if it is done within the timeout, which may be 0. */
        bool (*await)(struct pool *pool, struct slot *slot, uint64_t nanoseconds);
        /* Cancels it, and returns only once it can write no more. If it began, it is then done.
         * NULL for a pool whose jobs cannot run in place. */
        void (*halt)(struct pool *pool, struct slot *slot);
        /* Cancels it if it is not done. `was_taken` says that the main run skipped its segment. */
        void (*release)(struct pool *pool, struct slot *slot, bool was_taken);
    } * methods;
};

#define POOL(pool, method, ...) ((pool)->methods->method((pool), ##__VA_ARGS__))

/* Processes, which start with the first job. One that crashes, hangs or is killed is replaced, and
 * only its job is lost. They spin between jobs if `spins` and there is a core for each. */
struct pool *local_pool_create(unsigned workers, struct memory *memory, struct engine_config config,
                               bool spins);
/* While it `spares` its core, the caller of a local pool sleeps through every wait. */
void local_pool_spare_core(struct pool *pool, bool spares);

/* Cores in the clock's virtual time. Their jobs really run, one after another. */
struct pool *simulated_pool_create(unsigned workers, const struct state *state,
                                   struct engine_config config, struct clock *clock);

#endif
