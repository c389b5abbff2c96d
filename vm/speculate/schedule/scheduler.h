/* vm/speculate/schedule/scheduler.h - keeps the workers ahead of the main run in the loop that it
 * is in. It observes the state, posts the jobs that the policy asks for, and commits their entries.
 */
#ifndef ASCVM_VM_SPECULATE_SCHEDULE_SCHEDULER_H
#define ASCVM_VM_SPECULATE_SCHEDULE_SCHEDULER_H

#include "vm/speculate/in_place/sweeper.h"
#include "vm/speculate/recall/bounds.h"
#include "vm/speculate/schedule/visit.h"
#include "vm/speculate/schedule/window.h"

struct scheduler {
    struct main_run *run;
    struct pool *pool;           /* borrowed */
    const struct bounds *bounds; /* to add to each job's plan; may be NULL */
    struct learner_scores scores;
    struct visit visit;
    struct window window;
    struct sweeper sweeper;
    struct loop *latest; /* the loop of the latest visit, unless that was given up */
    uint64_t resets;     /* of what workers have learnt; see `struct job` */
    uint64_t observed;   /* the position at which the state was last observed, or UNKNOWN */
    uint64_t next_look;  /* the position by which it should be again */
    bool is_surprised;   /* a counter had jumped then */
    enum sweeper_verdict verdict; /* in the current advance */
    unsigned jobs_reached;
    unsigned tiny_units; /* in a row */
    struct slot *study;  /* of `studied`; or NULL */
    const struct loop *studied;
};

void scheduler_open(struct scheduler *scheduler, struct main_run *run, struct pool *pool);
void scheduler_close(struct scheduler *scheduler);

/* What the policy may know, about this loop. */
struct outlook scheduler_outlook(struct scheduler *scheduler, const struct loop *loop);

/* Starts a trial with a new model. With `at_its_report`, the state is that of the survey's last
 * snapshot, and the next visit must be followed at once. */
void scheduler_adopt(struct scheduler *scheduler, struct loop *loop, bool at_its_report);

/* The main run is at the head of a loop that was adopted, and in no other visit. */
void scheduler_follow(struct scheduler *scheduler, struct loop *loop);
/* Stops following the visit, though it may go on. */
void scheduler_abandon(struct scheduler *scheduler);

/* True while workers write in place. Nothing but the main engine and the scheduler may then touch
 * the state. */
static inline bool scheduler_has_grants_out(const struct scheduler *scheduler)
{
    return scheduler->sweeper.claims.mode == CLAIMS_MAIN;
}

/* Where the main run should next stop. */
struct run_limits scheduler_limits(const struct scheduler *scheduler);

enum progress {
    LOOP_GOES_ON,
    LOOP_LEFT,
    LOOP_FAILED,
    LOOP_MISPLACED, /* it has failed, and may do better with its head just after its test */
};

/* After a run of the main engine in a visit, which took `time`: does what is due, and books it. The
 * visit has ended unless the loop goes on. */
enum progress scheduler_advance(struct scheduler *scheduler, const struct stop *stop,
                                uint64_t time);

#endif
