/* vm/speculate/workers/simulated_pool.c - many cores in virtual time, on one real worker.
 *
 * A job really runs as it is submitted. It then waits in a queue for a core, as with local workers,
 * and its result is withheld for as long as the prices say.
 */
#include "vm/speculate/workers/execution.h"
#include "vm/speculate/workers/pool.h"

#define PATIENCE SECONDS(3600)
#define RESPAWN_PATIENCE SECONDS(10)

struct core {
    unsigned index;
    uint64_t ready_at, free_at;
    uint64_t generation;
    bool is_warm;
    GSequenceIter *place;
};

struct simulated_slot {
    struct slot base;
    struct job_result result;
    void *output; /* a counted reference, or NULL */
    struct undo_log *undo_log;
    uint64_t posted_at, started_at;
    GList link;        /* in the queue */
    struct core *core; /* NULL while it is there */
    struct job job;
};

struct simulated_pool {
    struct pool base;
    struct clock *clock;
    const struct state *state;
    struct pool *real;
    unsigned workers, claimed;
    struct core *cores;      /* in the order in which they are ready */
    unsigned ready, called;  /* the first so many */
    GSequence *by_free_time; /* those that are called, the soonest first */
    GQueue queue;
    GPtrArray *spare; /* slots */
};

static struct simulated_pool *simulated(struct pool *pool)
{
    return (struct simulated_pool *)pool;
}

static uint64_t price(const struct simulated_pool *pool, enum cost cost)
{
    return cost_of(pool->clock->costs, cost, 1);
}

static int sooner_free(gconstpointer first, gconstpointer second, gpointer unused)
{
    const struct core *a = first;
    const struct core *b = second;
    (void)unused;
    return a->free_at != b->free_at ? (a->free_at > b->free_at ? 1 : -1)
                                    : (int)a->index - (int)b->index;
}

static struct core *soonest_core(const struct simulated_pool *pool)
{
    return g_sequence_get(g_sequence_get_begin_iter(pool->by_free_time));
}

static void set_free_at(struct core *core, uint64_t time)
{
    core->free_at = time;
    g_sequence_sort_changed(core->place, sooner_free, NULL);
}

static void set_duration(const struct simulated_pool *pool, struct simulated_slot *slot)
{
    const struct costs *costs = pool->clock->costs;
    struct job_result *result = &slot->result;
    result->nanoseconds = job_price(costs, &slot->job, result, slot->output) +
                          cost_of(costs, COST_WARM_UP, result->started_cold);
    result->lead_up_nanoseconds =
        cost_of(costs, COST_TRACKED_INSTRUCTION, result->lead_up_instructions);
    result->finished_at = slot->started_at + result->nanoseconds;
}

/* Hands out the jobs that cores take by `time`, and none after `last`, which may be NULL. */
static void advance(struct simulated_pool *pool, uint64_t time, const struct simulated_slot *last)
{
    while (pool->queue.head && !(last && last->core)) {
        struct simulated_slot *slot = pool->queue.head->data;
        struct core *core = soonest_core(pool);
        slot->started_at = MAX(core->free_at, slot->posted_at + price(pool, COST_LATENCY));
        if (slot->started_at > time)
            return;
        g_queue_pop_head_link(&pool->queue);
        slot->core = core;
        slot->result.worker = core->index;
        if (slot->job.kind != JOB_STITCH) {
            slot->result.started_cold =
                !core->is_warm || (core->generation != slot->job.generation && !slot->undo_log);
            core->is_warm = true;
            core->generation = slot->result.started_cold ? slot->job.generation : core->generation;
        }
        set_duration(pool, slot);
        set_free_at(core, slot->result.finished_at);
    }
}

static void destroy(struct pool *base)
{
    struct simulated_pool *pool = simulated(base);
    POOL(pool->real, destroy);
    g_sequence_free(pool->by_free_time);
    g_free(pool->cores);
    g_ptr_array_unref(pool->spare);
    g_free(pool);
}

static struct pool_status status(struct pool *base)
{
    struct simulated_pool *pool = simulated(base);
    const char *trouble = POOL(pool->real, status).trouble;
    const uint64_t now = pool->clock->virtual_now;
    advance(pool, now, NULL);
    while (pool->called > 0 && pool->ready < pool->workers &&
           pool->cores[pool->ready].ready_at <= now)
        pool->ready++;
    const unsigned workers = trouble ? 0 : pool->workers;
    const bool has_idle = pool->ready > pool->called || (pool->called > 0 && !pool->queue.head &&
                                                         soonest_core(pool)->free_at <= now);
    return (struct pool_status){workers, 0, has_idle, trouble, workers - MIN(pool->ready, workers)};
}

/* As worker.c forks them. The core `index` is there at `time`. */
static void start_cores(struct simulated_pool *pool, unsigned index, uint64_t time)
{
    for (unsigned child = first_child(index); child < MIN(first_child(index + 1), pool->workers);
         child++) {
        time += price(pool, COST_SPAWN);
        start_cores(pool, child, time);
    }
    time += price(pool, COST_START);
    pool->cores[index] = (struct core){.index = index, .ready_at = time, .free_at = time};
}

static void call_cores(struct simulated_pool *pool, unsigned count)
{
    for (; pool->called < MIN(count, pool->workers); pool->called++) {
        struct core *core = &pool->cores[pool->called];
        core->index = pool->called;
        core->free_at = MAX(core->ready_at, pool->clock->virtual_now);
        core->place = g_sequence_insert_sorted(pool->by_free_time, core, sooner_free, NULL);
    }
}

static struct slot *claim(struct pool *base)
{
    struct simulated_pool *pool = simulated(base);
    if (pool->workers == 0 || pool->claimed == slots_for(pool->workers))
        return NULL;
    if (pool->called == 0) {
        start_cores(pool, 0, clock_charge(pool->clock, COST_SPAWN, 1, 0));
        g_qsort_with_data(pool->cores, (gint)pool->workers, sizeof *pool->cores, sooner_free, NULL);
    }
    call_cores(pool, workers_called_for(pool->claimed + 1));
    struct simulated_slot *slot = pool->spare->len > 0
                                      ? g_ptr_array_steal_index(pool->spare, pool->spare->len - 1)
                                      : g_new(struct simulated_slot, 1);
    pool->claimed++;
    slot->base = (struct slot){.job = &slot->job};
    slot->output = slot->undo_log = NULL;
    return &slot->base;
}

/* A real worker that a wild guess has crashed comes back after a pause, which virtual time does not
 * see. */
static void run_for_real(struct simulated_pool *pool, struct simulated_slot *slot)
{
    struct slot *real = NULL;
    for (const uint64_t start = host_nanoseconds(); !(real = POOL(pool->real, claim)) &&
                                                    !POOL(pool->real, status).trouble &&
                                                    host_nanoseconds() - start < RESPAWN_PATIENCE;)
        g_usleep(1000);
    slot->result = LOST_JOB;
    entry_unref(g_steal_pointer(&slot->output));
    if (!real)
        return;
    job_copy(real->job, &slot->job);
    POOL(pool->real, submit, real, ANY_WORKER);
    if (POOL(pool->real, await, real, PATIENCE))
        slot->result = *real->result;
    if (slot_entry(real))
        slot->output = slot->job.kind == JOB_STUDY
                           ? (void *)g_atomic_rc_box_dup(sizeof(struct slice), real->output)
                           : (void *)entry_copy(real->output);
    if (real->undo_log)
        slot->undo_log = g_memdup2(real->undo_log, undo_log_bytes(real->undo_log));
    POOL(pool->real, release, real, false);
}

static void submit(struct pool *base, struct slot *submitted, unsigned worker)
{
    struct simulated_pool *pool = simulated(base);
    struct simulated_slot *slot = (struct simulated_slot *)submitted;
    (void)worker;
    if (slot->job.kind == JOB_STITCH) {
        slot->output = job_stitch(&slot->job.stitch);
        slot->result = slot->output ? (struct job_result){0} : LOST_JOB;
    } else {
        run_for_real(pool, slot);
    }
    slot->posted_at = pool->clock->virtual_now;
    slot->core = NULL;
    slot->link = (GList){.data = slot};
    g_queue_push_tail_link(&pool->queue, &slot->link);
}

/* Runs the job again, as far as it had come. Its start may have become right only since it first
 * ran, and a real worker would not have seen that, so an entry that does not hold stays. */
static void shorten(struct simulated_pool *pool, struct simulated_slot *slot, uint64_t time)
{
    const struct job_result whole = slot->result;
    const uint64_t before =
        cost_of(pool->clock->costs, COST_WARM_UP, whole.started_cold) + whole.lead_up_nanoseconds;
    const uint64_t spent = time - slot->started_at;
    const bool holds = slot->output && entry_check(slot->output, pool->state, UNLIMITED,
                                                   &(guest_addr){0}) == VERDICT_VALID;
    if (spent <= before) {
        entry_unref(g_steal_pointer(&slot->output));
        slot->result = LOST_JOB;
    } else if (holds) {
        slot->job.segment.extent.budget =
            1 + (uint64_t)((double)whole.instructions * (double)(spent - before) /
                           (double)(whole.nanoseconds - before));
        run_for_real(pool, slot);
    }
    slot->result.is_cut_short = false;
    slot->result.worker = whole.worker;
    slot->result.started_cold = whole.started_cold;
    slot->result.lead_up_nanoseconds = MIN(whole.lead_up_nanoseconds, spent);
    slot->result.nanoseconds = spent;
    slot->result.finished_at = time;
}

static bool yield(struct pool *base, struct slot *yielding)
{
    struct simulated_pool *pool = simulated(base);
    struct simulated_slot *slot = (struct simulated_slot *)yielding;
    const uint64_t now = pool->clock->virtual_now;
    /* It still has its entry to make. */
    const uint64_t ends_at = now + price(pool, COST_LATENCY) + price(pool, COST_PROXY);
    advance(pool, now, NULL);
    if (slot->core && slot->result.finished_at > ends_at && !slot->undo_log) {
        shorten(pool, slot, ends_at);
        set_free_at(slot->core, ends_at);
    }
    return slot->core != NULL;
}

static bool await(struct pool *base, struct slot *awaited, uint64_t nanoseconds)
{
    struct simulated_pool *pool = simulated(base);
    struct simulated_slot *slot = (struct simulated_slot *)awaited;
    uint64_t *now = &pool->clock->virtual_now;
    advance(pool, *now + nanoseconds, slot);
    const uint64_t ready_at =
        slot->core ? slot->result.finished_at + price(pool, COST_LATENCY) : UINT64_MAX;
    *now = CLAMP(ready_at, *now, *now + nanoseconds);
    if (ready_at <= *now)
        slot->base = (struct slot){&slot->job, &slot->result, slot->output, slot->undo_log};
    return ready_at <= *now;
}

/* It has run already, whatever virtual time says. */
static void halt(struct pool *base, struct slot *halted)
{
    struct simulated_slot *slot = (struct simulated_slot *)halted;
    clock_charge(simulated(base)->clock, COST_LATENCY, 2, 0);
    slot->base = (struct slot){&slot->job, &slot->result, slot->output, slot->undo_log};
}

static void release(struct pool *base, struct slot *released, bool was_taken)
{
    struct simulated_pool *pool = simulated(base);
    struct simulated_slot *slot = (struct simulated_slot *)released;
    const uint64_t now = pool->clock->virtual_now;
    (void)was_taken;
    advance(pool, now, NULL);
    if (!slot->core)
        g_queue_unlink(&pool->queue, &slot->link);
    else if (slot->result.finished_at > now)
        set_free_at(slot->core, now);
    entry_unref(slot->output);
    g_free(slot->undo_log);
    g_ptr_array_add(pool->spare, slot);
    pool->claimed--;
}

struct pool *simulated_pool_create(unsigned workers, const struct state *state,
                                   struct engine_config config, struct clock *clock)
{
    static const struct pool_methods methods = {destroy, status, claim, submit, NULL,
                                                yield,   await,  halt,  release};
    const struct simulated_pool pool = {.base = {&methods},
                                        .clock = clock,
                                        .state = state,
                                        .real = local_pool_create(1, state->memory, config, true),
                                        .workers = workers,
                                        .cores = g_new(struct core, workers),
                                        .by_free_time = g_sequence_new(NULL),
                                        .spare = g_ptr_array_new_with_free_func(g_free)};
    return g_memdup2(&pool, sizeof pool);
}
