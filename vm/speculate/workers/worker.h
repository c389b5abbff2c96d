/* vm/speculate/workers/worker.h - a worker process, and the mailbox that it shares with the main
 * run. */
#ifndef ASCVM_VM_SPECULATE_WORKERS_WORKER_H
#define ASCVM_VM_SPECULATE_WORKERS_WORKER_H

#include "vm/speculate/workers/job.h"

#include <sys/types.h>

#define ENTRY_CAPACITY MIB(192)

/* Jobs are numbered. The worker is idle, and its entry holds still, while all three are equal. */
struct mailbox {
    _Atomic uint32_t submitted;
    _Atomic uint32_t started;
    _Atomic uint32_t finished;
    _Atomic uint32_t has_closed_files;
    _Atomic uint32_t request; /* enum job_request */
    struct job job;
    struct job_result result;
    _Alignas(PAGE_BYTES) uint8_t entry[ENTRY_CAPACITY];
    uint8_t guard[PAGE_BYTES]; /* inaccessible: translated code logs without checking for room */
};

/* Waits until `*word` is no longer `old`: spinning at first, then asleep. False on a timeout. */
bool mailbox_wait(_Atomic uint32_t *word, uint32_t old, uint64_t spin_nanoseconds,
                  uint64_t timeout_nanoseconds);
void mailbox_post(_Atomic uint32_t *word, uint32_t value);

/* The whole life of a newly forked worker. */
_Noreturn void worker_main(struct mailbox *mailbox, struct memory *memory,
                           struct engine_config config, pid_t parent, uint64_t spin_nanoseconds);

#endif
