/* vm/speculate/schedule/visit.h - follows the main run through one visit of a loop, and foresees
 * its end. */
#ifndef ASCVM_VM_SPECULATE_SCHEDULE_VISIT_H
#define ASCVM_VM_SPECULATE_SCHEDULE_VISIT_H

#include "vm/speculate/commit/main_run.h"

struct visit {
    struct loop *loop;   /* NULL between visits */
    uint64_t start;      /* a position */
    uint64_t started_at; /* an instruction count */
    uint64_t arrived_at; /* the same, for the latest arrival */
    uint64_t gap;        /* as it was at that arrival, since an absence adds to the average */
    bool is_whole;       /* it was followed from its first arrival */
    guest_addr stack;    /* rsp at its head */
    /* A recursive loop is followed up the stack: deeper arrivals pass uncounted. */
    guest_addr floor;
    bool is_between_frames; /* its visit has ended, and its caller's is awaited */

    /* What the loop's test said. */
    uint64_t tested_at; /* a position; UNKNOWN before the first look */
    int64_t distance;
    uint64_t first_estimate, last_estimate; /* of the end; or UNKNOWN */
};

/* The main run is at the loop's head, and watches it. */
void visit_begin(struct visit *visit, struct main_run *run, struct loop *loop, bool is_whole);
void visit_note_arrival(struct visit *visit, uint64_t now);
/* `at_exit` says that the position is the true end. It then moves on to a fresh unit. */
void visit_end(struct visit *visit, struct main_run *run, bool at_exit);

/* It has ended unseen some time ago, and the position runs on into the next. */
void visit_start_over(struct visit *visit, const struct main_run *run);

/* At the head: renews the record's `visit_end`. */
void visit_foresee(struct visit *visit, const struct state *state);

/* Where a worker's segment must stop. */
void visit_stop_points(const struct visit *visit, struct stop_points *stops);
/* The instructions after the latest arrival by which the visit must have ended. */
uint64_t visit_absence_limit(const struct visit *visit, uint64_t now);

enum whereabouts {
    VISIT_GOES_ON,
    VISIT_LEFT,
    VISIT_RECURSES,   /* the loop has been entered again from within */
    VISIT_LEFT_FRAME, /* of a recursive loop, as is the next */
    VISIT_NEW_FRAME,
};

/* `may_be_at_exit` is false where the engine would have stopped for one. */
enum whereabouts visit_locate(struct visit *visit, struct main_run *run, bool may_be_at_exit);

#endif
