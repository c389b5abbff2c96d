/* vm/speculate/workers/worker.h - a worker process, and the memory that it shares with the main
 * run.
 */
#ifndef ASCVM_VM_SPECULATE_WORKERS_WORKER_H
#define ASCVM_VM_SPECULATE_WORKERS_WORKER_H

#include "vm/speculate/options.h"
#include "vm/speculate/workers/doorbell.h"
#include "vm/speculate/workers/pool.h"

#include <sys/types.h>

/* The page after each output stays read-only: translated code logs without checking for room. */
#define OUTPUT_CAPACITY MIB(96)
#define OUTPUT_STRIDE (OUTPUT_CAPACITY + PAGE_BYTES)

/* A slot's state is one word, so that taking a job is one step, whoever dies when. */
enum slot_status { SLOT_FREE, SLOT_QUEUED, SLOT_RUNNING, SLOT_DONE };

static inline uint64_t slot_state(uint64_t ticket, unsigned worker, enum slot_status status)
{
    return ticket << 16 | worker << 2 | status;
}

static inline enum slot_status state_status(uint64_t state)
{
    return (enum slot_status)(state & 3);
}

static inline unsigned state_worker(uint64_t state)
{
    return state >> 2 & ANY_WORKER;
}

struct mailbox {
    _Alignas(64) _Atomic uint32_t request; /* enum job_request */
    _Alignas(64) struct job_result result;
    _Alignas(64) struct job job;
};

enum { NO_PROCESS = 0, BEING_FORKED = -1 };

struct queue {
    struct doorbell posted, finished, files_closed, called;
    _Alignas(64) _Atomic int idle_workers;
    _Atomic unsigned started_workers; /* ever, replacements included */
    _Atomic unsigned called_workers;  /* the first so many of those take jobs */
    _Alignas(64) _Atomic pid_t pids[MAX_WORKERS];
    char trouble[256]; /* why a worker could not start */
    _Atomic bool has_trouble;
    _Alignas(64) _Atomic uint64_t states[3 * MAX_WORKERS];
    struct mailbox mailboxes[];
};

struct worker_setup {
    struct queue *queue;
    uint8_t *outputs;
    unsigned slot_count;
    struct memory *memory;
    struct engine_config config;
    pid_t parent;
    uint64_t spin_nanoseconds;
};

/* The whole life of the newly forked worker `index`. It forks its descendants that are marked. */
_Noreturn void worker_main(const struct worker_setup *setup, unsigned workers, unsigned index);

/* Changes the pids of a worker's children from `from` to `to`, and so on for each that it changed.
 */
void queue_mark_descendants(struct queue *queue, unsigned workers, unsigned index, pid_t from,
                            pid_t to);

/* `what` failed with `number` as errno. */
void queue_report_trouble(struct queue *queue, const char *what, int number);

#endif
