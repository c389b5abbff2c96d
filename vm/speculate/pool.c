#include "vm/speculate/pool.h"

#include "vm/speculate/clock.h"
#include "vm/speculate/cores.h"
#include "vm/speculate/worker.h"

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

struct pool {
    struct memory *memory;
    struct engine_config config;
    uint64_t spin_nanoseconds; /* waking a sleeper is slow, but spinning needs a core to spare */
    unsigned count;
    struct worker workers[];
};

struct pool *pool_create(unsigned workers, struct memory *memory, struct engine_config config)
{
    struct pool *pool = g_malloc0(sizeof *pool + (workers + 1) * sizeof(struct worker));
    *pool =
        (struct pool){memory, config, workers < usable_cores() ? MILLISECONDS(2) : 0, workers + 1};
    return pool;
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

void pool_destroy(struct pool *pool)
{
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
static uint64_t spin_for(const struct pool *pool, const struct worker *worker)
{
    return worker == &pool->workers[pool->count - 1] ? 0 : pool->spin_nanoseconds;
}

/* Linux likes to start or wake a process on the core that asked for it, where it would take the
 * main run's time until the load is next balanced. */
static void keep_off_this_core(const struct pool *pool, struct worker *worker)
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

static bool spawn(const struct pool *pool, struct worker *worker)
{
    if (!worker->mailbox)
        worker->mailbox =
            host_reserve(0, sizeof(struct mailbox), PROT_READ | PROT_WRITE, MAP_SHARED);
    struct mailbox *mailbox = worker->mailbox;
    pid_t parent = getpid();
    if (mailbox && mprotect(mailbox->guard, sizeof mailbox->guard, PROT_NONE) == 0) {
        mailbox->submitted = mailbox->started = mailbox->finished = 0;
        worker->pid = fork();
        if (worker->pid == 0)
            worker_main(mailbox, pool->memory, pool->config, parent, spin_for(pool, worker));
    }
    if (worker->pid <= 0)
        note_death(worker);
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

struct job *pool_claim(struct pool *pool, unsigned index)
{
    struct worker *worker = &pool->workers[index];
    if (worker->pid != 0 && !is_idle(worker))
        check_health(worker);
    if (worker->pid == 0 && (host_nanoseconds() < worker->respawn_at || !spawn(pool, worker)))
        return NULL;
    return is_idle(worker) ? &worker->mailbox->job : NULL;
}

void pool_submit(struct pool *pool, unsigned index)
{
    struct mailbox *mailbox = pool->workers[index].mailbox;
    keep_off_this_core(pool, &pool->workers[index]);
    mailbox->request = JOB_CONTINUE;
    mailbox_post(&mailbox->submitted, mailbox->submitted + 1);
}

void pool_request(struct pool *pool, unsigned index, enum job_request request)
{
    struct worker *worker = &pool->workers[index];
    if (worker->mailbox->request == JOB_CONTINUE)
        worker->told_to_stop_at = host_nanoseconds();
    worker->mailbox->request = request;
}

bool pool_is_alive(struct pool *pool, unsigned index)
{
    check_health(&pool->workers[index]);
    return pool->workers[index].pid != 0;
}

bool pool_has_started(const struct pool *pool, unsigned index)
{
    const struct mailbox *mailbox = pool->workers[index].mailbox;
    return mailbox->started == mailbox->submitted;
}

const struct job_result *pool_result(struct pool *pool, unsigned index,
                                     uint64_t timeout_nanoseconds)
{
    struct worker *worker = &pool->workers[index];
    struct mailbox *mailbox = worker->mailbox;
    for (uint64_t left = timeout_nanoseconds; left > 0 && worker->pid != 0;
         left -= MIN(left, WAIT_SLICE)) {
        if (mailbox_wait(&mailbox->finished, mailbox->submitted - 1, spin_for(pool, worker),
                         MIN(left, WAIT_SLICE)))
            break;
        check_health(worker);
    }
    if (!is_idle(worker))
        return NULL;
    worker->deaths_in_a_row = 0;
    return &mailbox->result;
}

const struct entry *pool_entry(const struct pool *pool, unsigned index)
{
    return (const struct entry *)pool->workers[index].mailbox->entry;
}

const struct slice *pool_slice(const struct pool *pool, unsigned index)
{
    return &pool->workers[index].mailbox->job.slice;
}
