/* vm/speculate/workers/messages.h - what a run and a worker on another machine say to each other.
 * Both are built from the same sources, or they would not share a stream. */
#ifndef ASCVM_VM_SPECULATE_WORKERS_MESSAGES_H
#define ASCVM_VM_SPECULATE_WORKERS_MESSAGES_H

#include "cache/remote/image.h"
#include "cache/store/portable.h"
#include "vm/speculate/clock.h"
#include "vm/speculate/workers/job.h"

enum { WORKER_NAME_BYTES = 96 };

#define LONGEST_ALLOWANCE SECONDS(1)

struct job_message {
    uint64_t ticket;
    XXH128_hash_t run;
    uint64_t allowance; /* nanoseconds from its posting, after which the job yields */
    uint32_t engine;    /* enum engine_kind */
    uint32_t model;     /* enum cpu_model */
    uint64_t stitches;
    struct job job;
    struct chunk chunks[];
};

enum answer {
    ANSWER_DONE,
    ANSWER_NOTHING, /* it came too late, or its process died */
    ANSWER_JOINED,  /* its entry is part of an earlier job's */
    ANSWER_PAGES_MISSING,
};

/* It is followed by the entry, or by the slice of a study. */
struct result_message {
    uint64_t ticket;
    uint64_t answer;  /* enum answer */
    uint64_t elapsed; /* nanoseconds from its posting until it stopped running */
    uint64_t joins;
    char worker[WORKER_NAME_BYTES];
    struct job_queue_counts counts;
    struct job_result result;
};

#endif
