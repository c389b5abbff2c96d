/* vm/speculate/workers/job.h - what a worker is given and what it gives back: job in, entry out. */
#ifndef ASCVM_VM_SPECULATE_WORKERS_JOB_H
#define ASCVM_VM_SPECULATE_WORKERS_JOB_H

#include "vm/code/slice.h"
#include "vm/engine/tracking/handover.h"

enum { MAX_GUESS_LINES = MAX_SLICE_LINES + 128 };

/* A state: the main run's memory, except for these lines. */
struct guess {
    struct registers registers;
    uint32_t line_count;
    struct line lines[MAX_GUESS_LINES];
};

enum job_kind {
    JOB_SEGMENT,  /* from the head of a loop, for some arrivals */
    JOB_CALL,     /* from the start of a function until it returns */
    JOB_STUDY,    /* no entry: follow some iterations of a loop, and build `slice` */
    JOB_FOLLOW,   /* from the main run's own state; see follower.h */
    JOB_STAND_IN, /* the same, and it stops where the main run would; see keeper.h */
};

enum {
    STRETCH_INSTRUCTIONS = 32768, /* between looks at the request */
    SEGMENT_PAGES = 2048,         /* private ones; more would not fit the caches */
    MAX_NEW_BRANCHES = 1024,
};

struct job {
    enum job_kind kind;
    struct guess start;
    struct carry_plan plan;
    uint64_t arrivals;
    uint64_t budget;  /* instructions: at most, or for a study at least */
    guest_addr exit;  /* where the function returns to, or the loop ends; 0 if unknown */
    guest_addr floor; /* see `engine_set_floor` */
    bool forget_habits;
    bool wary;         /* see `struct segment_start` */
    bool unmasked;     /* an ablation: every register and guessed line counts as read */
    uint64_t deadline; /* when it is likely to be asked to yield; 0 if it should run to its end */
    uint64_t yield_at; /* when it yields unasked, on the host's clock; 0 for never */

    struct following {
        guest_addr head;      /* whose arrivals count; 0 for none */
        uint64_t now;         /* the run's instruction count */
        bool chooses;         /* the follower looks for loops */
        struct range ignored; /* code in which it does not */
        bool continues;       /* see `struct segment_start` */
    } following;

    struct standing_in {
        struct stop_points points;
        uint64_t exact;
        uint64_t absence; /* it ends after this many instructions without an arrival */
        uint64_t landing; /* how far past its budget it may go to end at an arrival */
        /* The worker fills these in. */
        enum stop_reason reason;
        uint32_t branch_count;
        guest_addr branches[MAX_NEW_BRANCHES];
    } standing_in;

    /* Two ways to improve the guess first. A *run-in* is some arrivals of the loop itself, for
     * values that an iteration leaves to the next but does not derive from the one before. A slice
     * runs all the way from `known`, a state that the main run was really in. */
    uint64_t run_in;
    /* Words at rest, which a run-in might spoil before it has found its way. 0 for none. */
    guest_addr resting[MAX_CARRIED_WORDS];
    uint64_t slice_arrivals;
    struct guess known;
    struct slice slice;
};

struct job_result {
    struct segment_result segment;
    bool cut_short; /* it ended by itself, before its arrivals were done */
    bool left_loop; /* it came to the loop's exit, though its entry may end a little later */
    uint64_t instructions;
    uint64_t slice_instructions;
    uint64_t nanoseconds;
    uint64_t finished_at;
    bool turns; /* a follower has left its loop: for the one at `next_head`, or for none */
    guest_addr next_head;
    uint64_t next_gap;
};

/* What the main run currently wants of a job. */
enum job_request { JOB_CONTINUE, JOB_YIELD, JOB_CANCEL };

/* Runs a job on a tracked engine, looking at `request` now and then. */
struct job_result job_run(struct job *job, struct engine *engine, struct state *state,
                          const _Atomic uint32_t *request, struct entry *entry, size_t capacity);

#endif
