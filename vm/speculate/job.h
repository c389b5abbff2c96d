/* vm/speculate/job.h - what a worker is given and what it gives back: job in, entry out. */
#ifndef ASCVM_VM_SPECULATE_JOB_H
#define ASCVM_VM_SPECULATE_JOB_H

#include "vm/engine/engine.h"

enum { MAX_GUESS_LINES = 96 };

struct job {
    struct registers registers; /* rip is the loop's head */
    struct carry_plan plan;
    /* Arrivals to run first and throw away, for values that each iteration leaves to the next but
     * does not derive from the one before. */
    uint64_t run_in;
    uint64_t arrivals;
    uint64_t budget; /* instructions */
    bool forget_habits;
    uint32_t guess_count;
    struct line guesses[MAX_GUESS_LINES];
};

struct job_result {
    struct segment_result segment;
    bool cut_short; /* it ended by itself, before its arrivals were done */
    uint64_t instructions;
    uint64_t nanoseconds;
};

/* What the main run currently wants of a job. */
enum job_request { JOB_CONTINUE, JOB_YIELD, JOB_CANCEL };

/* Runs a job on a tracked engine, looking at `request` now and then. */
struct job_result job_run(const struct job *job, struct engine *engine, struct state *state,
                          const _Atomic uint32_t *request, struct entry *entry, size_t capacity);

#endif
