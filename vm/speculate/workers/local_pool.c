/* vm/speculate/workers/local_pool.c - workers that are processes on this machine. */
#include "vm/speculate/workers/pool.h"

#include "vm/speculate/clock.h"
#include "vm/speculate/cores.h"
#include "vm/speculate/workers/worker.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE SECONDS(1) /* with a worker that has been told to stop */
#define FIRST_RESPAWN_DELAY MILLISECONDS(1)
#define WAIT_SLICE MILLISECONDS(20)

struct worker {
    struct mailbox *mailbox;
    pid_t pid; /* 0 if there is no process */
    uint64_t told_to_stop_at;
    uint64_t respawn_at;
    unsigned deaths_in_a_row;
    int shunned_core;
};

struct local_pool {
    struct pool base;
    struct memory *memory;
    struct engine_config config;
    uint64_t spin_nanoseconds; /* waking a sleeper is slow, but spinning needs a core to spare */
    bool spares_core;
    unsigned count;
    struct worker workers[];
};

static struct worker *worker_of(const struct pool *pool, unsigned index)
{
    return &((struct local_pool *)pool)->workers[index];
}

static void note_death(struct worker *worker)
{
    worker->pid = 0;
    worker->respawn_at =
        host_nanoseconds() + (FIRST_RESPAWN_DELAY << MIN(worker->deaths_in_a_row, 12));
    worker->deaths_in_a_row++;
}

static void end_worker(struct worker *worker)
{
    if (worker->pid == 0)
        return;
    kill(worker->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(worker->pid, NULL, 0));
    note_death(worker);
}

static void destroy(struct pool *base)
{
    struct local_pool *pool = (struct local_pool *)base;
    for (unsigned i = 0; i < pool->count; i++)
        if (pool->workers[i].pid != 0)
            kill(pool->workers[i].pid, SIGKILL);
    for (unsigned i = 0; i < pool->count; i++) {
        end_worker(&pool->workers[i]);
        if (pool->workers[i].mailbox)
            munmap(pool->workers[i].mailbox, sizeof(struct mailbox));
    }
    g_free(pool);
}

/* The extra worker takes turns with the main run, which must leave it the core. */
static uint64_t spin_for(const struct local_pool *pool, const struct worker *worker)
{
    return worker == &pool->workers[pool->count - 1] ? 0 : pool->spin_nanoseconds;
}

/* Linux likes to start or wake a process on the core that asked for it, where it would take the
 * main run's time until the load is next balanced. */
static void keep_off_this_core(const struct local_pool *pool, struct worker *worker)
{
    int core = sched_getcpu();
    cpu_set_t others;
    if (spin_for(pool, worker) == 0 || core == worker->shunned_core || core < 0 ||
        sched_getaffinity(0, sizeof others, &others) != 0)
        return;
    CPU_CLR((size_t)core, &others);
    sched_setaffinity(worker->pid, sizeof others, &others);
    worker->shunned_core = core;
}

static bool spawn(const struct local_pool *pool, struct worker *worker)
{
    if (!worker->mailbox)
        worker->mailbox =
            host_reserve(0, sizeof(struct mailbox), PROT_READ | PROT_WRITE, MAP_SHARED);
    struct mailbox *mailbox = worker->mailbox;
    pid_t parent = getpid();
    if (mailbox && mprotect(mailbox->guard, sizeof mailbox->guard, PROT_NONE) == 0) {
        mailbox->submitted = mailbox->started = mailbox->finished = mailbox->has_closed_files = 0;
        worker->pid = fork();
        if (worker->pid == 0)
            worker_main(mailbox, pool->memory, pool->config, parent, spin_for(pool, worker));
    }
    if (worker->pid <= 0)
        note_death(worker);
    /* Until then it holds the guest's pipes open, which a reader would notice. */
    else if (!mailbox_wait(&mailbox->has_closed_files, false, 0, PATIENCE))
        end_worker(worker);
    worker->shunned_core = -1;
    return worker->pid > 0;
}

static bool is_idle(const struct worker *worker)
{
    return worker->mailbox->finished == worker->mailbox->submitted;
}

static void check_health(struct worker *worker)
{
    if (worker->pid != 0 && waitpid(worker->pid, NULL, WNOHANG) != 0)
        note_death(worker);
    else if (worker->mailbox->request != JOB_CONTINUE &&
             host_nanoseconds() - worker->told_to_stop_at > PATIENCE)
        end_worker(worker);
}

static struct job *claim(struct pool *pool, unsigned index)
{
    struct worker *worker = worker_of(pool, index);
    if (worker->pid != 0 && !is_idle(worker))
        check_health(worker);
    if (worker->pid == 0 &&
        (host_nanoseconds() < worker->respawn_at || !spawn((struct local_pool *)pool, worker)))
        return NULL;
    return is_idle(worker) ? &worker->mailbox->job : NULL;
}

static void submit(struct pool *pool, unsigned index)
{
    struct mailbox *mailbox = worker_of(pool, index)->mailbox;
    keep_off_this_core((struct local_pool *)pool, worker_of(pool, index));
    mailbox->request = JOB_CONTINUE;
    mailbox_post(&mailbox->submitted, mailbox->submitted + 1);
}

static void ask(struct pool *pool, unsigned index, enum job_request request)
{
    struct worker *worker = worker_of(pool, index);
    if (worker->mailbox->request == JOB_CONTINUE)
        worker->told_to_stop_at = host_nanoseconds();
    worker->mailbox->request = request;
}

static bool is_alive(struct pool *pool, unsigned index)
{
    check_health(worker_of(pool, index));
    return worker_of(pool, index)->pid != 0;
}

static bool has_started(const struct pool *pool, unsigned index)
{
    const struct mailbox *mailbox = worker_of(pool, index)->mailbox;
    return mailbox->started == mailbox->submitted;
}

static const struct job_result *result_of(struct pool *pool, unsigned index,
                                          uint64_t timeout_nanoseconds)
{
    struct worker *worker = worker_of(pool, index);
    struct mailbox *mailbox = worker->mailbox;
    const struct local_pool *own = (struct local_pool *)pool;
    const uint64_t spin = own->spares_core ? 0 : spin_for(own, worker);
    for (uint64_t left = timeout_nanoseconds; left > 0 && worker->pid != 0;
         left -= MIN(left, WAIT_SLICE)) {
        if (mailbox_wait(&mailbox->finished, mailbox->submitted - 1, spin, MIN(left, WAIT_SLICE)))
            break;
        check_health(worker);
    }
    if (!is_idle(worker))
        return NULL;
    worker->deaths_in_a_row = 0;
    return &mailbox->result;
}

static const struct entry *entry_of(const struct pool *pool, unsigned index)
{
    return (const struct entry *)worker_of(pool, index)->mailbox->entry;
}

static const struct slice *slice_of(const struct pool *pool, unsigned index)
{
    return &worker_of(pool, index)->mailbox->job.slice;
}

struct pool *local_pool_create(unsigned workers, struct memory *memory, struct engine_config config)
{
    static const struct pool_methods methods = {destroy,     claim,     submit,   ask,     is_alive,
                                                has_started, result_of, entry_of, slice_of};
    struct local_pool *pool = g_malloc0(sizeof *pool + (workers + 1) * sizeof(struct worker));
    *pool = (struct local_pool){{&methods}, memory,
                                config,     workers < usable_cores() ? MILLISECONDS(2) : 0,
                                false,      workers + 1};
    return &pool->base;
}

struct pool *sleepers_pool_create(unsigned workers, struct memory *memory,
                                  struct engine_config config)
{
    struct pool *pool = local_pool_create(workers, memory, config);
    ((struct local_pool *)pool)->spin_nanoseconds = 0;
    return pool;
}

void local_pool_spare_core(struct pool *pool, bool spares)
{
    ((struct local_pool *)pool)->spares_core = spares;
}
