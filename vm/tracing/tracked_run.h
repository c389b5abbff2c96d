/* vm/tracing/tracked_run.h - runs a program as one tracked segment after another, cut at the units
 * of its loops.
 *
 * A worker executes each segment while the main run waits. What it cannot track is stepped.
 */
#ifndef ASCVM_VM_TRACING_TRACKED_RUN_H
#define ASCVM_VM_TRACING_TRACKED_RUN_H

#include "traces/journal.h"
#include "vm/linux/kernel.h"
#include "vm/speculate/options.h"

struct tracked_run;

/* All may be NULL. `record` is told of each unit, and of each stretch between, with no arrivals.
 * It returns false to have the run stop at once. */
struct tracked_listener {
    struct journal *journal;
    const struct container_writer *container; /* where its records go */
    void *context;
    bool (*record)(void *context, uint64_t instructions, uint64_t arrivals);
};

/* It uses the options' engine, `at` and `period`. */
struct tracked_run *tracked_run_create(const struct speculation_options *options,
                                       struct space *space, struct engine *engine,
                                       struct tracked_listener listener);
void tracked_run_destroy(struct tracked_run *run);

/* In place of `engine_run`, with only an exact limit. Sets `error` if the worker is lost. */
struct stop tracked_run_advance(struct tracked_run *run, uint64_t limit, GError **error);
/* For an instruction that the kernel ran. */
void tracked_run_count(struct tracked_run *run);
/* The instructions since the last record. */
uint64_t tracked_run_pending(const struct tracked_run *run);

#endif
