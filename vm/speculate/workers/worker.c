#include "vm/speculate/workers/worker.h"

#include "vm/speculate/workers/execution.h"
#include "vm/speculate/workers/sandbox.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The main run waits for a job in place, and waking a core can take longer than a sweep. */
enum { SPINS_BETWEEN_SWEEPS = 16 };

struct worker {
    const struct worker_setup *setup;
    unsigned index;
    struct executor executor;
    uint64_t generation;
    bool is_warm;
    bool can_write[G_N_ELEMENTS(((struct queue *)NULL)->states)]; /* to that slot's output */
};

void queue_report_trouble(struct queue *queue, const char *what, int number)
{
    const char *remedy =
        number == ENOMEM   ? "workers reserve much address space that they never use, so lift "
                             "ulimit -d and -v, and set vm.overcommit_memory to 0 or 1"
        : number == EAGAIN ? "raise ulimit -u, or the container's limit on processes"
                           : "the kernel or container must allow seccomp filters";
    if (queue->has_trouble)
        return;
    g_snprintf(queue->trouble, sizeof queue->trouble, "%s: %s; %s", what, strerrordesc_np(number),
               remedy);
    queue->has_trouble = true;
}

/* Leaves the worker with one descriptor, for guest memory, and nothing else of the main run's that
 * it can write. */
static void give_up_access(struct memory *memory)
{
    dup2(memory->file, STDIN_FILENO);
    memory->file = STDIN_FILENO;
    closefrom(STDOUT_FILENO);
    mprotect((void *)memory->pages, GUEST_PAGES, PROT_READ);
    mprotect(memory->log, sizeof *memory->log, PROT_READ);
    memory->observer = NULL;
}

void queue_mark_descendants(struct queue *queue, unsigned workers, unsigned index, pid_t from,
                            pid_t to)
{
    for (unsigned child = first_child(index); child < MIN(first_child(index + 1), workers); child++)
        if (atomic_compare_exchange_strong(&queue->pids[child], &(pid_t){from}, to))
            queue_mark_descendants(queue, workers, child, from, to);
}

/* Returns this process's number. */
static unsigned fork_siblings(struct queue *queue, unsigned workers, unsigned index)
{
    for (unsigned child = first_child(index); child < MIN(first_child(index + 1), workers);
         child++) {
        if (queue->pids[child] != BEING_FORKED)
            continue;
        const long pid = syscall(SYS_clone, CLONE_PARENT | CLONE_PARENT_SETTID | SIGCHLD, NULL,
                                 &queue->pids[child], NULL, NULL);
        if (pid == 0)
            return fork_siblings(queue, workers, child);
        if (pid < 0) {
            queue_mark_descendants(queue, workers, child, BEING_FORKED, NO_PROCESS);
            queue->pids[child] = NO_PROCESS;
        }
    }
    return index;
}

/* Takes the oldest job that is for this worker. False if there is none. */
static bool take_job(const struct worker *worker, unsigned *slot)
{
    _Atomic uint64_t *states = worker->setup->queue->states;
    for (;;) {
        uint64_t oldest = UINT64_MAX;
        for (unsigned i = 0; i < worker->setup->slot_count; i++) {
            const uint64_t state = states[i];
            if (state_status(state) != SLOT_QUEUED || state > oldest ||
                (state_worker(state) != ANY_WORKER && state_worker(state) != worker->index))
                continue;
            oldest = state;
            *slot = i;
        }
        if (oldest == UINT64_MAX)
            return false;
        if (atomic_compare_exchange_strong(&states[*slot], &oldest,
                                           slot_state(0, worker->index, SLOT_RUNNING)))
            return true;
    }
}

static struct job_result stitch(const struct stitch_job *job, struct output output)
{
    struct entry *entry = job_stitch(job);
    struct job_result result = LOST_JOB;
    if (entry && entry_size(entry) <= output.capacity) {
        memcpy(output.bytes, entry, entry_size(entry));
        result.segment.outcome = SEGMENT_COMPLETE;
    }
    entry_unref(entry);
    return result;
}

static struct job_result execute(struct worker *worker, struct mailbox *mailbox,
                                 struct output output)
{
    /* What was frozen when is nothing to a job in place. */
    const bool is_cold = !worker->is_warm || (worker->generation != mailbox->job.generation &&
                                              !job_is_in_place(&mailbox->job));
    if (is_cold)
        engine_reset_tracking(worker->executor.engine);
    worker->is_warm = true;
    worker->generation = is_cold ? mailbox->job.generation : worker->generation;
    struct job_result result =
        job_execute(&worker->executor, &mailbox->job, &mailbox->request, output);
    result.started_cold = is_cold;
    return result;
}

static void do_job(struct worker *worker, unsigned slot)
{
    struct queue *queue = worker->setup->queue;
    struct mailbox *mailbox = &queue->mailboxes[slot];
    const struct output output = {worker->setup->outputs + slot * OUTPUT_STRIDE, OUTPUT_CAPACITY};
    const uint64_t start = host_nanoseconds();
    if (!worker->can_write[slot] &&
        mprotect(output.bytes, output.capacity, PROT_READ | PROT_WRITE) != 0)
        _exit(EXIT_FAILURE);
    worker->can_write[slot] = true;

    struct job_result result = mailbox->job.kind == JOB_STITCH
                                   ? stitch(&mailbox->job.stitch, output)
                                   : execute(worker, mailbox, output);
    result.worker = worker->index;
    result.finished_at = host_nanoseconds();
    result.nanoseconds = result.finished_at - start;
    mailbox->result = result;
    queue->states[slot] = slot_state(0, worker->index, SLOT_DONE);
    doorbell_ring(&queue->finished, 1);
}

_Noreturn void worker_main(const struct worker_setup *setup, unsigned workers, unsigned index)
{
    struct queue *queue = setup->queue;
    struct worker worker = {.setup = setup, .executor.state.memory = setup->memory};
    struct engine_config config = setup->config;
    struct spinner spinner = {setup->spin_nanoseconds, 0};

    give_up_access(setup->memory);
    doorbell_ring(&queue->files_closed, 1);
    worker.index = fork_siblings(queue, workers, index);
    if (!sandbox_bind_to(setup->parent, SIG_DFL))
        _exit(EXIT_FAILURE);
    config.tracked = true;
    worker.executor.engine = engine_create(&worker.executor.state, config, NULL);
    if (!worker.executor.engine || !sandbox_enter(NULL, 0)) {
        queue_report_trouble(queue,
                             worker.executor.engine ? "cannot confine one" : "cannot get memory",
                             worker.executor.engine ? ENOSYS : ENOMEM);
        _exit(EXIT_FAILURE);
    }
    const unsigned rank = queue->started_workers++;
    queue->idle_workers++;
    for (uint32_t rings = queue->called.rings; rank >= queue->called_workers;
         rings = queue->called.rings)
        doorbell_wait(&queue->called, rings, NULL, SECONDS(3600));
    queue->idle_workers--;
    for (;;) {
        const uint32_t rings = queue->posted.rings;
        unsigned slot = 0;
        if (take_job(&worker, &slot)) {
            spinner.nanoseconds =
                setup->spin_nanoseconds *
                (job_is_in_place(&queue->mailboxes[slot].job) ? SPINS_BETWEEN_SWEEPS : 1);
            do_job(&worker, slot);
            continue;
        }
        queue->idle_workers++;
        doorbell_wait(&queue->posted, rings, &spinner, SECONDS(3600));
        queue->idle_workers--;
    }
}
