/* vm/speculate/schedule/window.h - the jobs that are out, in the order of their starts.
 *
 * The window slides: the main run takes jobs off its near end as it reaches them, and posts new
 * ones at its far end. When finished jobs pile up, idle workers stitch them.
 */
#ifndef ASCVM_VM_SPECULATE_SCHEDULE_WINDOW_H
#define ASCVM_VM_SPECULATE_SCHEDULE_WINDOW_H

#include "vm/speculate/commit/main_run.h"
#include "vm/speculate/workers/pool.h"

struct posted {
    GList link;
    struct slot *slot;
    uint64_t start; /* a position */
    unsigned place; /* in its wave */
    uint64_t posted_at;
    bool is_counted;
    struct slot *stitch; /* joins its entry and those of the next few; or NULL */
};

struct window {
    struct main_run *run;
    struct pool *pool;
    GQueue jobs;
    GList *unstitched;     /* the first job that stitching has not passed, or NULL */
    unsigned passed;       /* the jobs before that one */
    struct placement last; /* of the furthest job */
};

/* Takes the slot, whose job is filled in. It goes just before the job `next`, or if that is NULL to
 * the far end. */
void window_post(struct window *window, struct slot *slot, struct placement placement,
                 uint64_t period, GList *next);
/* After some have been posted. */
void window_flush(struct window *window);

/* UNLIMITED if no job is out. */
uint64_t window_next_start(const struct window *window);

/* The nearest job, once it has ended: if need be it is asked to yield, and waited for. NULL if it
 * had not begun, or does not answer; it is then dropped. It stays in the window. */
const struct posted *window_reach(struct window *window, uint64_t patience_nanoseconds);
/* An entry that starts with that job's and covers `*jobs` of them, if one is ready. Else NULL. */
const struct entry *window_stitched(struct window *window, unsigned *jobs);

/* Removes the nearest jobs: so many, which the main run has skipped or not. */
void window_remove(struct window *window, unsigned jobs, bool were_taken);
/* Drops those that start before `position`. */
void window_drop(struct window *window, uint64_t position);

#endif
