/* vm/speculate/workers/local_pool.c - workers that are processes on this machine. */
#include "vm/speculate/cores.h"
#include "vm/speculate/workers/worker.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE SECONDS(1) /* with a worker that has been told to stop, or that takes no job */
#define FIRST_RESPAWN_DELAY MILLISECONDS(1)
#define HEALTH_INTERVAL MILLISECONDS(5)
#define LONGEST_SPIN MILLISECONDS(2)

struct local_slot {
    struct slot base;
    uint64_t told_to_stop_at; /* 0 if it was not */
};

struct local_pool {
    struct pool base;
    struct worker_setup setup; /* its queue is NULL until the first job */
    unsigned workers, live, deaths;
    struct spinner spinner;
    bool spares_core;
    int shunned_core;
    char *trouble;

    uint64_t tickets;
    GQueue free, cancelled; /* slots; the cancelled ones are still running */
    uint64_t checked_at, respawn_at;
    uint64_t starved_since; /* when a job first went untaken; 0 if one was done since */
    unsigned deaths_in_a_row;
    struct local_slot slots[];
};

static struct local_pool *local(struct pool *pool)
{
    return (struct local_pool *)pool;
}

static size_t index_of(const struct local_pool *pool, const struct slot *slot)
{
    return (size_t)((const struct local_slot *)slot - pool->slots);
}

static _Atomic uint64_t *state_of(const struct local_pool *pool, const struct slot *slot)
{
    return &pool->setup.queue->states[index_of(pool, slot)];
}

static struct mailbox *mailbox_of(const struct local_pool *pool, const struct slot *slot)
{
    return &pool->setup.queue->mailboxes[index_of(pool, slot)];
}

static uint8_t *output_of(const struct local_pool *pool, const struct slot *slot)
{
    return pool->setup.outputs + index_of(pool, slot) * OUTPUT_STRIDE;
}

static size_t queue_bytes(const struct local_pool *pool)
{
    return page_ceiling(sizeof(struct queue) + pool->setup.slot_count * sizeof(struct mailbox));
}

static size_t shared_bytes(const struct local_pool *pool)
{
    return queue_bytes(pool) + pool->setup.slot_count * OUTPUT_STRIDE;
}

static void delay_respawn(struct local_pool *pool)
{
    pool->respawn_at = host_nanoseconds() + (FIRST_RESPAWN_DELAY << MIN(pool->deaths_in_a_row, 12));
    pool->deaths_in_a_row++;
}

/* It takes its job with it, and the siblings that it had yet to fork. */
static void note_death(struct local_pool *pool, unsigned worker)
{
    struct queue *queue = pool->setup.queue;
    queue->pids[worker] = NO_PROCESS;
    pool->deaths++;
    queue_mark_descendants(queue, pool->workers, worker, BEING_FORKED, NO_PROCESS);
    for (unsigned i = 0; i < pool->setup.slot_count; i++) {
        if (queue->states[i] != slot_state(0, worker, SLOT_RUNNING))
            continue;
        queue->mailboxes[i].result = LOST_JOB;
        queue->states[i] = slot_state(0, worker, SLOT_DONE);
    }
}

static void end_worker(struct local_pool *pool, unsigned worker)
{
    const pid_t pid = pool->setup.queue->pids[worker];
    if (pid <= 0)
        return;
    kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    note_death(pool, worker);
}

static void destroy(struct pool *base)
{
    struct local_pool *pool = local(base);
    struct queue *queue = pool->setup.queue;
    for (unsigned i = 0; queue && i < pool->workers; i++)
        if (queue->pids[i] > 0)
            kill(queue->pids[i], SIGKILL);
    /* In order, since a worker forks only those with higher numbers. */
    for (unsigned i = 0; queue && i < pool->workers; i++)
        end_worker(pool, i);
    if (queue)
        munmap(queue, shared_bytes(pool));
    g_queue_clear(&pool->free);
    g_queue_clear(&pool->cancelled);
    g_free(pool->trouble);
    g_free(pool);
}

/* Linux likes to start or wake a process on the core that asked for it, where it would take the
 * main run's time until the load is next balanced. */
static void keep_off_this_core(struct local_pool *pool)
{
    const int core = sched_getcpu();
    cpu_set_t others;
    if (pool->setup.spin_nanoseconds == 0 || core == pool->shunned_core || core < 0 ||
        sched_getaffinity(0, sizeof others, &others) != 0)
        return;
    CPU_CLR((size_t)core, &others);
    for (unsigned i = 0; i < pool->workers; i++)
        if (pool->setup.queue->pids[i] > 0)
            sched_setaffinity(pool->setup.queue->pids[i], sizeof others, &others);
    pool->shunned_core = core;
}

static void count_live(struct local_pool *pool)
{
    pool->live = 0;
    for (unsigned i = 0; i < pool->workers; i++)
        pool->live += pool->setup.queue->pids[i] != NO_PROCESS;
}

/* Starts the first worker that is missing, and through it the missing ones below it. */
static void spawn(struct local_pool *pool)
{
    struct queue *queue = pool->setup.queue;
    const unsigned most = pool->workers;
    const uint32_t rings = queue->files_closed.rings;
    unsigned first = 0;
    while (first < most && queue->pids[first] != NO_PROCESS)
        first++;
    if (first == most || queue->has_trouble || host_nanoseconds() < pool->respawn_at)
        return;
    queue_mark_descendants(queue, most, first, NO_PROCESS, BEING_FORKED);

    const pid_t pid = fork();
    if (pid == 0)
        worker_main(&pool->setup, most, first);
    if (pid < 0) {
        if (pool->live == 0)
            queue_report_trouble(queue, "cannot fork", errno);
        note_death(pool, first);
        delay_respawn(pool);
        return;
    }
    queue->pids[first] = pid;
    count_live(pool);
    pool->shunned_core = -1;
    keep_off_this_core(pool);
    /* Until then it holds the guest's pipes open, which a reader would notice. */
    if (!doorbell_wait(&queue->files_closed, rings, NULL, PATIENCE))
        end_worker(pool, first);
}

static void check_health(struct local_pool *pool)
{
    struct queue *queue = pool->setup.queue;
    const uint64_t now = host_nanoseconds();
    const unsigned before = pool->live;
    if (now - pool->checked_at < HEALTH_INTERVAL)
        return;
    pool->checked_at = now;
    bool is_any_busy = false;
    for (unsigned i = 0; i < pool->setup.slot_count; i++) {
        const uint64_t state = queue->states[i];
        const uint64_t told_at = pool->slots[i].told_to_stop_at;
        is_any_busy |= state_status(state) == SLOT_RUNNING;
        if (state_status(state) == SLOT_RUNNING && told_at != 0 && now - told_at > PATIENCE)
            end_worker(pool, state_worker(state));
    }
    pool->starved_since = is_any_busy ? 0 : pool->starved_since;
    const bool all_hang = pool->starved_since != 0 && now - pool->starved_since > PATIENCE;
    for (unsigned i = 0; i < pool->workers; i++) {
        if (all_hang)
            end_worker(pool, i);
        else if (queue->pids[i] > 0 && waitpid(queue->pids[i], NULL, WNOHANG) != 0)
            note_death(pool, i);
    }
    count_live(pool);
    if (pool->live < before) {
        delay_respawn(pool);
        pool->starved_since = 0;
    }
}

static void note_untaken(struct local_pool *pool)
{
    pool->starved_since = pool->starved_since ? pool->starved_since : host_nanoseconds();
    check_health(pool);
}

static bool open_queue(struct local_pool *pool)
{
    uint8_t *shared = host_reserve(0, shared_bytes(pool), PROT_READ, MAP_SHARED);
    bool is_open = shared && mprotect(shared, queue_bytes(pool), PROT_READ | PROT_WRITE) == 0;
    for (unsigned i = 0; is_open && i < pool->setup.slot_count; i++) /* where an undo log starts */
        is_open = mprotect(shared + queue_bytes(pool) + i * OUTPUT_STRIDE, PAGE_BYTES,
                           PROT_READ | PROT_WRITE) == 0;
    if (!is_open) {
        struct queue *unshared = g_new0(struct queue, 1);
        queue_report_trouble(unshared, "cannot get memory", ENOMEM);
        pool->trouble = g_strdup(unshared->trouble);
        g_free(unshared);
        return false;
    }
    pool->setup.queue = (struct queue *)shared;
    pool->setup.outputs = shared + queue_bytes(pool);
    for (unsigned i = 0; i < pool->setup.slot_count; i++) {
        pool->slots[i].base.job = &pool->setup.queue->mailboxes[i].job;
        g_queue_push_tail(&pool->free, &pool->slots[i]);
    }
    return true;
}

static struct pool_status status(struct pool *base)
{
    struct local_pool *pool = local(base);
    const struct queue *queue = pool->setup.queue;
    if (!pool->trouble && queue && queue->has_trouble)
        pool->trouble = g_strndup(queue->trouble, sizeof queue->trouble);
    const unsigned workers = pool->trouble ? 0 : pool->workers;
    return (struct pool_status){workers, 0, queue && queue->idle_workers > 0, pool->trouble,
                                workers - (queue ? MIN(queue->started_workers, workers) : 0)};
}

static void reclaim_cancelled(struct local_pool *pool)
{
    for (guint left = pool->cancelled.length; left > 0; left--) {
        struct slot *slot = g_queue_pop_head(&pool->cancelled);
        if (state_status(*state_of(pool, slot)) == SLOT_DONE)
            g_queue_push_head(&pool->free, slot);
        else
            g_queue_push_tail(&pool->cancelled, slot);
    }
}

/* Those that have died make room for others. */
static void call_workers(struct local_pool *pool, unsigned count)
{
    struct queue *queue = pool->setup.queue;
    if (MIN(count, pool->workers) + pool->deaths > queue->called_workers) {
        queue->called_workers = workers_called_for(count + pool->deaths);
        doorbell_ring(&queue->called, MAX_WORKERS);
    }
}

static struct slot *claim(struct pool *base)
{
    struct local_pool *pool = local(base);
    if (status(base).workers == 0 || (!pool->setup.queue && !open_queue(pool)))
        return NULL;
    reclaim_cancelled(pool);
    if (pool->cancelled.length > 0)
        check_health(pool);
    if (pool->live < pool->workers)
        spawn(pool);
    struct local_slot *slot = pool->live > 0 ? g_queue_pop_head(&pool->free) : NULL;
    if (slot)
        *slot = (struct local_slot){.base.job = slot->base.job};
    return (struct slot *)slot;
}

static void submit(struct pool *base, struct slot *slot, unsigned worker)
{
    struct local_pool *pool = local(base);
    if (worker != ANY_WORKER && pool->setup.queue->pids[worker] == NO_PROCESS)
        worker = ANY_WORKER;
    call_workers(pool,
                 worker == ANY_WORKER ? pool->setup.slot_count - pool->free.length : pool->workers);
    keep_off_this_core(pool);
    if (job_is_in_place(slot->job))
        ((struct undo_log *)output_of(pool, slot))->size =
            0; /* its worker may die before it could */
    mailbox_of(pool, slot)->request = JOB_CONTINUE;
    *state_of(pool, slot) = slot_state(++pool->tickets, worker, SLOT_QUEUED);
    doorbell_ring(&pool->setup.queue->posted, worker == ANY_WORKER ? 1 : MAX_WORKERS);
}

static void tell_to_stop(struct local_pool *pool, struct slot *slot, enum job_request request)
{
    struct local_slot *own = (struct local_slot *)slot;
    own->told_to_stop_at = own->told_to_stop_at ? own->told_to_stop_at : host_nanoseconds();
    mailbox_of(pool, slot)->request = request;
}

static bool yield(struct pool *base, struct slot *slot)
{
    const bool is_taken = state_status(*state_of(local(base), slot)) != SLOT_QUEUED;
    if (is_taken)
        tell_to_stop(local(base), slot, JOB_YIELD);
    return is_taken;
}

/* A job that waits for a worker that has died goes to another. */
static void look_after(struct local_pool *pool, struct slot *slot)
{
    uint64_t state = *state_of(pool, slot);
    if (state_status(state) != SLOT_QUEUED) {
        check_health(pool);
        return;
    }
    note_untaken(pool);
    if (state_worker(state) != ANY_WORKER &&
        pool->setup.queue->pids[state_worker(state)] == NO_PROCESS &&
        atomic_compare_exchange_strong(state_of(pool, slot), &state,
                                       state | slot_state(0, ANY_WORKER, SLOT_FREE)))
        doorbell_ring(&pool->setup.queue->posted, 1);
    if (pool->live == 0)
        spawn(pool);
    call_workers(pool, pool->setup.slot_count - pool->free.length);
}

static bool await(struct pool *base, struct slot *slot, uint64_t nanoseconds)
{
    struct local_pool *pool = local(base);
    struct doorbell *finished = &pool->setup.queue->finished;
    const uint64_t start = nanoseconds > 0 ? host_nanoseconds() : 0;
    for (uint32_t rings = finished->rings; state_status(*state_of(pool, slot)) != SLOT_DONE;
         rings = finished->rings) {
        const uint64_t waited = nanoseconds > 0 ? host_nanoseconds() - start : 0;
        if (waited >= nanoseconds || status(base).trouble)
            return false;
        if (!doorbell_wait(finished, rings, pool->spares_core ? NULL : &pool->spinner,
                           MIN(nanoseconds - waited, HEALTH_INTERVAL)))
            look_after(pool, slot);
    }
    slot->result = &mailbox_of(pool, slot)->result;
    slot->output = output_of(pool, slot) + (job_is_in_place(slot->job) ? UNDO_LOG_BYTES : 0);
    slot->undo_log = job_is_in_place(slot->job) ? (struct undo_log *)output_of(pool, slot) : NULL;
    if (slot->result->finished_at != 0)
        pool->starved_since = pool->deaths_in_a_row = 0;
    return true;
}

static bool withdraw(struct local_pool *pool, struct slot *slot)
{
    uint64_t state = *state_of(pool, slot);
    if (state_status(state) != SLOT_QUEUED ||
        !atomic_compare_exchange_strong(state_of(pool, slot), &state, SLOT_FREE))
        return false;
    note_untaken(pool);
    return true;
}

/* A worker that does not stop is killed, which ends the wait. */
static void halt(struct pool *base, struct slot *slot)
{
    if (withdraw(local(base), slot))
        return;
    tell_to_stop(local(base), slot, JOB_CANCEL);
    while (!await(base, slot, HEALTH_INTERVAL))
        check_health(local(base));
}

static void release(struct pool *base, struct slot *slot, bool was_taken)
{
    struct local_pool *pool = local(base);
    (void)was_taken;
    if (!withdraw(pool, slot) && state_status(*state_of(pool, slot)) == SLOT_RUNNING) {
        tell_to_stop(pool, slot, JOB_CANCEL);
        g_queue_push_tail(&pool->cancelled, slot);
        return;
    }
    g_queue_push_head(&pool->free, slot);
}

struct pool *local_pool_create(unsigned workers, struct memory *memory, struct engine_config config,
                               bool spins)
{
    static const struct pool_methods methods = {destroy, status, claim, submit, NULL,
                                                yield,   await,  halt,  release};
    const unsigned slots = slots_for(workers);
    const uint64_t spin = spins && workers > 0 && workers < usable_cores() ? LONGEST_SPIN : 0;
    struct local_pool *pool = g_malloc0(sizeof *pool + slots * sizeof(struct local_slot));
    pool->base.methods = &methods;
    pool->setup = (struct worker_setup){NULL, NULL, slots, memory, config, getpid(), spin};
    pool->workers = workers;
    pool->spinner.nanoseconds = spin;
    return &pool->base;
}

void local_pool_spare_core(struct pool *pool, bool spares)
{
    local(pool)->spares_core = spares;
}
