/* vm/speculate/in_place/sweeper.h - the main run's side of a loop whose jobs run in place.
 *
 * Each visit begins with a *signing* iteration, whose first accesses tell which earlier visit it is
 * like. If there was none, the next two are sampled, and give a plan. While the main run is in such
 * a visit, its own accesses are checked too.
 */
#ifndef ASCVM_VM_SPECULATE_IN_PLACE_SWEEPER_H
#define ASCVM_VM_SPECULATE_IN_PLACE_SWEEPER_H

#include "vm/speculate/commit/main_run.h"
#include "vm/speculate/in_place/plan.h"

/* A plan, and what else holds for the visits that it is for. */
struct known_plan {
    double gap; /* of the sampled iterations */
    struct plan plan;
    uint64_t signature;
    double test_step;  /* see `struct foresight` */
    double efficiency; /* see `struct sweep_outlook` */
};

enum sweeper_phase {
    SWEEPER_IDLE,
    SWEEPER_TIMING, /* the loop runs unchecked, to show what checks cost */
    SWEEPER_SIGNING,
    SWEEPER_SAMPLING,
    SWEEPER_SAMPLING_AGAIN,
    SWEEPER_PLANNED,
};

struct sweeper {
    struct main_run *run;
    struct claims claims;
    uint64_t asks_booked;
    GArray *samples[2];
    GHashTable *histories; /* loop -> its plans */
    uint64_t rewritten_at; /* when a visit last overwrote much of an earlier one's results */

    /* The visit. */
    struct loop *loop;
    enum sweeper_phase phase;
    uint64_t phase_start; /* an instruction count */
    uint64_t phase_position;
    double timed;
    uint64_t signature;
    unsigned failed_samples; /* since the last wave */
    struct known_plan *known;
    bool is_plan_spoilt; /* it goes once its jobs have */
    uint64_t base;       /* the position of the plan's iteration 0 */

    /* The wave. */
    struct share wave;
    uint64_t posted_at;
    uint64_t lead;
};

/* `revoke` must undo every job that is out. */
void sweeper_open(struct sweeper *sweeper, struct main_run *run, void (*revoke)(void *context),
                  void *context);
void sweeper_close(struct sweeper *sweeper);

/* The main run is at the loop's head. This takes the place of `engine_watch`. */
void sweeper_begin_visit(struct sweeper *sweeper, struct loop *loop);
/* No job may be out. */
void sweeper_end_visit(struct sweeper *sweeper);

static inline bool sweeper_is_sampling(const struct sweeper *sweeper)
{
    return sweeper->phase == SWEEPER_SAMPLING || sweeper->phase == SWEEPER_SAMPLING_AGAIN;
}

enum sweeper_verdict {
    SWEEPER_GOES_ON,
    SWEEPER_PREFERS_COPIES,   /* the loop seems parallel, and writes little */
    SWEEPER_LEAVES_TO_COPIES, /* it writes little, and not in sweeps */
    SWEEPER_GIVES_UP,         /* it writes much, and not in sweeps */
};

/* After each run of the main engine. `is_at_head` says that it stands at a new arrival. */
enum sweeper_verdict sweeper_advance(struct sweeper *sweeper, double time, bool is_at_head);
/* The position by which it needs to see the head again. */
uint64_t sweeper_next_look(const struct sweeper *sweeper);

/* Starts a wave that ends at the position `end`, in which the main run keeps the iterations up to
 * `first_job`. */
void sweeper_begin_wave(struct sweeper *sweeper, uint64_t first_job, uint64_t end);
void sweeper_grant(const struct sweeper *sweeper, uint64_t start, uint64_t end,
                   struct grants *grants);
/* The nearest job that is out now starts there; UNLIMITED if there is none. */
void sweeper_follow_window(struct sweeper *sweeper, uint64_t next_start);
/* The wave's first job took that long for its arrivals, and the main run that long to get there. */
void sweeper_note_times(struct sweeper *sweeper, uint64_t arrivals, double job_time,
                        double main_time);
/* The plan has failed. `strays`, which may be NULL, become scratch. True if there were any. */
bool sweeper_note_failure(struct sweeper *sweeper, const struct areas *strays);
void sweeper_note_success(struct sweeper *sweeper);

#endif
