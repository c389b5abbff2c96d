/* vm/speculate/workers/simulated_pool.c - many cores in virtual time, on one real worker.
 *
 * A job runs as it is submitted, so it sees memory as a real worker would at its start. Its result
 * is then withheld for as long as the cost model says.
 */
#include "vm/speculate/workers/pool.h"

#define PATIENCE SECONDS(3600)

struct core {
    struct job_result result;
    struct entry *entry;
    bool is_warm;
};

struct simulated_pool {
    struct pool base;
    struct clock *clock;
    struct pool *real; /* worker 0 serves the cores, and worker 1 the main run's extra one */
    struct job *job;   /* the one that was claimed last */
    struct slice slice;
    unsigned count;
    struct core cores[];
};

static struct core *core_of(const struct pool *pool, unsigned index)
{
    return &((struct simulated_pool *)pool)->cores[index];
}

static struct clock *clock_of(const struct pool *pool)
{
    return ((const struct simulated_pool *)pool)->clock;
}

static unsigned real_worker(const struct simulated_pool *pool, unsigned index)
{
    return index == pool->count - 1;
}

static void destroy(struct pool *base)
{
    struct simulated_pool *pool = (struct simulated_pool *)base;
    pool_destroy(pool->real);
    for (unsigned i = 0; i < pool->count; i++)
        entry_unref(pool->cores[i].entry);
    g_free(pool);
}

/* A real worker that a wild guess has crashed comes back after a pause, which virtual time does not
 * see. */
static struct job *claim(struct pool *base, unsigned index)
{
    struct simulated_pool *pool = (struct simulated_pool *)base;
    if (pool->cores[index].result.finished_at > pool->clock->virtual_now)
        return NULL;
    for (uint64_t start = host_nanoseconds(); host_nanoseconds() - start < SECONDS(10);
         g_usleep(1000))
        if ((pool->job = pool_claim(pool->real, real_worker(pool, index))))
            break;
    return pool->job;
}

static uint64_t time_for(const struct costs *costs, const struct job *job, const struct core *core)
{
    const struct job_result *result = &core->result;
    return cost_of(costs,
                   job->kind == JOB_STUDY ? COST_STUDIED_INSTRUCTION : COST_TRACKED_INSTRUCTION,
                   result->instructions + result->slice_instructions) +
           cost_of(costs, COST_TRACKED_LINE, core->entry ? entry_weight(core->entry) : 0);
}

/* A job that is to be asked to yield gets the instructions that it would have done by then. */
static bool limit_to_deadline(const struct costs *costs, struct job *job, uint64_t start)
{
    uint64_t time = job->deadline - MIN(job->deadline, start);
    uint64_t instructions = MAX((uint64_t)((double)time / costs->of[COST_TRACKED_INSTRUCTION]), 1);
    if (job->kind != JOB_SEGMENT || job->deadline == 0 || instructions >= job->budget)
        return false;
    job->budget = instructions;
    return true;
}

static void submit(struct pool *base, unsigned index)
{
    struct simulated_pool *pool = (struct simulated_pool *)base;
    const struct costs *costs = pool->clock->costs;
    const uint64_t now = pool->clock->virtual_now;
    const unsigned real = real_worker(pool, index);
    struct core *core = &pool->cores[index];
    struct job *job = pool->job;
    /* The round is passed down a binary tree, and each core predicts its own start. */
    uint64_t start = now + cost_of(costs, COST_LATENCY, real ? 1 : g_bit_storage(index + 1));
    uint64_t preparation = cost_of(costs, COST_PREDICT, 1) +
                           cost_of(costs, COST_WARM_UP, job->forget_habits || !core->is_warm);
    bool limited = limit_to_deadline(costs, job, start + preparation);

    job->forget_habits &= index == 0;
    pool_submit(pool->real, real);
    const struct job_result *result = pool_result(pool->real, real, PATIENCE);
    entry_unref(core->entry);
    *core = (struct core){
        .result = result ? *result : (struct job_result){.segment.outcome = SEGMENT_REFUSED},
        .is_warm = result != NULL};
    if (core->result.segment.outcome == SEGMENT_COMPLETE)
        core->entry = entry_copy(pool_entry(pool->real, real));
    if (job->kind == JOB_STUDY)
        pool->slice = result ? *pool_slice(pool->real, real) : (struct slice){0};
    core->result.cut_short &= !limited || core->result.instructions < job->budget;
    core->result.nanoseconds = preparation + time_for(costs, job, core);
    core->result.finished_at = start + core->result.nanoseconds + cost_of(costs, COST_LATENCY, 1);
}

static void ask(struct pool *pool, unsigned index, enum job_request request)
{
    struct job_result *result = &core_of(pool, index)->result;
    if (request == JOB_CANCEL)
        result->finished_at = MIN(result->finished_at, clock_of(pool)->virtual_now);
}

static bool is_alive(struct pool *pool, unsigned index)
{
    return core_of(pool, index)->is_warm;
}

static bool has_started(const struct pool *pool, unsigned index)
{
    const struct job_result *result = &core_of(pool, index)->result;
    return result->finished_at <= clock_of(pool)->virtual_now + result->nanoseconds;
}

static const struct job_result *result_of(struct pool *pool, unsigned index,
                                          uint64_t timeout_nanoseconds)
{
    const struct job_result *result = &core_of(pool, index)->result;
    uint64_t *now = &clock_of(pool)->virtual_now;
    *now = CLAMP(result->finished_at, *now, *now + timeout_nanoseconds);
    return result->finished_at <= *now ? result : NULL;
}

static const struct entry *entry_of(const struct pool *pool, unsigned index)
{
    return core_of(pool, index)->entry;
}

static const struct slice *slice_of(const struct pool *pool, unsigned index)
{
    (void)index;
    return &((const struct simulated_pool *)pool)->slice;
}

struct pool *simulated_pool_create(unsigned workers, struct memory *memory,
                                   struct engine_config config, struct clock *clock)
{
    static const struct pool_methods methods = {destroy,     claim,     submit,   ask,     is_alive,
                                                has_started, result_of, entry_of, slice_of};
    struct simulated_pool *pool = g_malloc0(sizeof *pool + (workers + 1) * sizeof(struct core));
    pool->base.methods = &methods;
    pool->clock = clock;
    pool->real = local_pool_create(1, memory, config);
    pool->count = workers + 1;
    memory->timeless = true;
    return &pool->base;
}
