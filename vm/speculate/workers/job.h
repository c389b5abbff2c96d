/* vm/speculate/workers/job.h - what a worker is given and what it gives back: job in, entry out. */
#ifndef ASCVM_VM_SPECULATE_WORKERS_JOB_H
#define ASCVM_VM_SPECULATE_WORKERS_JOB_H

#include "learners/forecast.h"
#include "vm/code/slice.h"
#include "vm/engine/tracking/handover.h"
#include "vm/speculate/policy/costs.h"

enum {
    MAX_GUESS_LINES = MAX_SLICE_LINES + 3 * ROW_WORDS,
    MAX_NEW_BRANCHES = 1024,
    MAX_STITCHED = 32
};

/* Private pages in a segment; more would not fit the processor's caches. */
enum { SEGMENT_PAGES = 2048 };

/* A state: the main run's memory, except for these lines. */
struct guess {
    struct registers registers;
    uint32_t line_count;
    struct line lines[MAX_GUESS_LINES];
};

/* Where a segment starts: a state that the main run was in, with some words predicted. */
struct origin {
    uint64_t unit;
    guest_addr words[ROW_WORDS]; /* the addresses of the forecast's columns; 0 for none */
    bool is_predicted;
    struct guess known;
    struct forecast forecast;
};

/* Where a segment ends, unless a stop point or a request comes first. Counts are instructions. */
struct extent {
    uint64_t arrivals;
    uint64_t budget;  /* about this many at most; for a study, at least */
    uint64_t landing; /* how far past its budget it may go to end at an arrival */
    uint64_t exact;
    uint64_t absence;  /* without an arrival */
    uint64_t yield_at; /* on the host's clock; 0 for never */
    uint32_t pages;
};

static inline struct extent extent_of(uint64_t arrivals, uint64_t budget)
{
    return (struct extent){arrivals, budget, 0, UNLIMITED, UNLIMITED, 0, SEGMENT_PAGES};
}

/* Two ways to improve a predicted start. A *run-in* is some arrivals of the loop itself, for values
 * that an iteration leaves to the next but does not derive from the one before. A *slice* runs all
 * the way from the known state. */
struct lead_up {
    uint64_t run_in;
    /* Words at rest, which a run-in might spoil before it has found its way. 0 for none. */
    guest_addr resting[MAX_CARRIED_WORDS];
    uint64_t slice_arrivals;
};

struct segment_job {
    struct extent extent;
    struct carry_plan plan;
    struct lead_up lead_up;
    bool wary, unmasked, keeps_flags, continues; /* see `struct segment_start` */
    bool reports_branches;
    struct stop_points stops;
    struct origin origin;
    struct slice slice;
    struct grants grants;
    /* The worker lists those that it is the first to decode. */
    uint32_t branch_count;
    guest_addr branches[MAX_NEW_BRANCHES];
};

struct stitch_job {
    uint32_t count;
    const struct entry *entries[MAX_STITCHED]; /* other jobs' outputs, in order */
};

enum job_kind {
    JOB_SEGMENT, /* its output is an entry */
    JOB_STUDY,   /* follows a segment of some iterations, and its output is a slice */
    JOB_STITCH,  /* its output is one entry for several */
};

struct job {
    enum job_kind kind;
    uint64_t generation; /* a worker forgets what it has learnt about memory when this changes */
    uint64_t due_in;     /* nanoseconds, for a worker that cannot be asked to yield in time */
    union {
        struct segment_job segment;
        struct stitch_job stitch;
    };
};

struct job_result {
    struct segment_result segment;
    uint32_t reason; /* enum stop_reason: why it ended, as the main engine would have said */
    uint32_t worker;
    bool is_cut_short; /* it ended by itself, before a stop point */
    bool is_full;      /* of private pages or of its log */
    bool started_cold;
    bool met_new_code; /* in place, so much that its time says little */
    uint64_t claims, bytes_logged;
    uint64_t instructions, lead_up_instructions;
    uint64_t nanoseconds, lead_up_nanoseconds;
    uint64_t finished_at;
};

#define LOST_JOB ((struct job_result){.segment.outcome = SEGMENT_REFUSED})

/* Its output is then its undo log, and UNDO_LOG_BYTES further on its entry. */
static inline bool job_is_in_place(const struct job *job)
{
    return job->kind == JOB_SEGMENT && job->segment.grants.is_in_place;
}

/* What the main run currently wants of a job. */
enum job_request { JOB_CONTINUE, JOB_YIELD, JOB_CANCEL };

/* Starts a segment job from these registers, with no plan, lead-up, stop points or end. */
struct segment_job *job_begin(struct job *job, const struct registers *registers);
/* Copies no more than is in use. */
void job_copy(struct job *to, const struct job *from);
/* False if running it could overrun an array. For a job from another machine. */
bool job_is_sound(const struct job *job);

/* The state at `unit`, as the origin has it. */
void origin_guess(const struct origin *origin, uint64_t unit, struct guess *guess);

/* What a job's result takes by the prices, without a warm-up. `entry` may be NULL. */
uint64_t job_price(const struct costs *costs, const struct job *job,
                   const struct job_result *result, const struct entry *entry);

#endif
