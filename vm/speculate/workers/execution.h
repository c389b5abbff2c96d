/* vm/speculate/workers/execution.h - how a worker does a job. */
#ifndef ASCVM_VM_SPECULATE_WORKERS_EXECUTION_H
#define ASCVM_VM_SPECULATE_WORKERS_EXECUTION_H

#include "vm/speculate/workers/job.h"

/* What a worker keeps from job to job. */
struct executor {
    struct engine *engine;
    struct state state;
    struct claims claims;
};

struct output {
    void *bytes;
    size_t capacity;
};

/* Runs a segment or a study on a tracked engine, looking at `request` now and then. */
struct job_result job_execute(struct executor *executor, struct job *job,
                              const _Atomic uint32_t *request, struct output output);

/* NULL if its entries do not all join. The caller owns the result. */
struct entry *job_stitch(const struct stitch_job *job);

#endif
