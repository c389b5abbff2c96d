/* vm/speculate/schedule/scheduler.h - keeps the workers ahead of the main run in one loop.
 *
 * A *position* counts arrivals at the loop's head. Each round places a job for every worker, end to
 * end, one stint ahead. The last job is open-ended: when the main run reaches a job that is not
 * done, it asks the worker to yield and takes what there is, so neither side waits for the other.
 */
#ifndef ASCVM_VM_SPECULATE_SCHEDULE_SCHEDULER_H
#define ASCVM_VM_SPECULATE_SCHEDULE_SCHEDULER_H

#include "cache/cache.h"
#include "cache/stitch_tree.h"
#include "vm/speculate/commit/commit.h"
#include "vm/speculate/events.h"
#include "vm/speculate/options.h"
#include "vm/speculate/pace.h"
#include "vm/speculate/recognize/recognizer.h"
#include "vm/speculate/workers/pool.h"

/* A loop that is found at this many depths of the stack counts as recursive. */
enum { DEPTHS_OF_RECURSION = 3 };

enum { FIRST_WIDTH = 4 }; /* jobs in a round */

/* A worker's part in the current round. */
struct assignment {
    unsigned worker;
    uint64_t start;
    uint64_t submitted_at;
    const struct job_result *result; /* NULL while it runs */
    const struct entry *entry;       /* the worker's; NULL if it made none */
    bool started_cold;
};

/* The jobs that are out, in the order of their starts. */
struct round {
    struct assignment *assignments;
    unsigned count;
    unsigned next; /* the first that has been neither reached nor dropped */
    struct carry_plan plan;
    bool has_run_in;
    struct stitch_tree *tree; /* NULL for a round of one */
};

/* What is known about a worker from one round to the next. */
struct worker_notes {
    uint64_t habits; /* the scheduler's `habits` at its last job */
    bool result_uncounted;
};

enum progress { LOOP_GOES_ON, LOOP_ENDED, LOOP_FAILED };

/* One adoption of a loop. */
struct trial {
    struct loop *loop;
    struct pace pace;
    uint64_t position;
    uint64_t observed_position;
    uint64_t instructions; /* executed or skipped */
    uint64_t instructions_skipped;
    uint64_t instructions_since_arrival;
    uint64_t instructions_without_job;
    uint64_t visit_start;    /* on the loop's own clock */
    uint64_t visit_position; /* where this visit began; UNLIMITED if that was not seen */
    unsigned visits;
    unsigned width; /* the jobs in a round: few at first, since a wrong model wastes them all */
    unsigned width_limit; /* more would not be done in time */
    unsigned tiny_units;
    guest_addr depths[DEPTHS_OF_RECURSION - 1]; /* the values of rsp seen at units; then 0 */
    guest_addr floor;                           /* 0 unless the loop is recursive */
    bool between_frames; /* a recursive loop's visit has ended, and its caller's is awaited */
    unsigned misses;
    unsigned page_misses;
    unsigned failed_rounds; /* since the last hit */
    unsigned barren_rounds; /* since the last hit or lesson */
    int64_t balance;        /* nanoseconds that it may still lose */
    uint64_t rounds;
    struct review {
        uint64_t rounds, instructions, skipped;
    } review; /* the counts when its gain was last judged */
    uint64_t refreeze_round;
    bool studying; /* worker 0 is */
    bool frozen;
    bool wants_refreeze;
    bool needs_every_unit;
    bool failed;
};

static inline double unit_instructions(const struct trial *trial)
{
    return trial->pace.instructions_per_arrival * (double)trial->loop->period;
}

struct scheduler {
    struct speculation_options options;
    struct state *state;
    struct committer committer;
    struct pool *pool;
    unsigned extra_worker; /* its number in the pool */
    bool has_cluster;      /* the pool is one, and `options.workers` comes and goes */
    struct cache *cache;
    struct keeper *keeper;      /* NULL without a store */
    GThreadPool *stitch_thread; /* NULL until it is needed */
    struct round round;
    struct worker_notes *notes;
    uint64_t habits; /* grows when what workers have learnt about memory goes stale */
    struct clock clock;
    uint64_t main_time; /* what the main run's instructions took, as `clock_steering` has it */
    struct tally tally;
    struct learner_scores scores;
    struct trial trial;
    uint64_t skipped; /* during the current call */
    uint64_t horizon; /* when that began */
};

/* What the main run would take for that many. */
static inline double scheduler_time_for(const struct scheduler *scheduler, uint64_t instructions)
{
    return (double)instructions * (double)scheduler->main_time /
           (double)(scheduler->tally.main_instructions + 1);
}

static inline uint64_t scheduler_job_time(const struct scheduler *scheduler,
                                          const struct job_result *result)
{
    return clock_steering(&scheduler->clock, COST_TRACKED_INSTRUCTION, result->instructions,
                          result->nanoseconds);
}

void scheduler_open(struct scheduler *scheduler, const struct speculation_options *options,
                    struct state *state, struct engine *engine);
void scheduler_close(struct scheduler *scheduler);

/* Takes note of the workers that have joined or left. */
void scheduler_count_workers(struct scheduler *scheduler);

void scheduler_tell(struct scheduler *scheduler, struct event event);
/* Tells of a run of the main engine, and returns its time as `clock_steering` has it. */
uint64_t scheduler_note_run(struct scheduler *scheduler, uint64_t instructions, uint64_t measured);

/* `at_its_report` means that the state is that of the loop's last snapshot. */
void scheduler_adopt(struct scheduler *scheduler, struct loop *loop, bool at_its_report);
void scheduler_release(struct scheduler *scheduler);

/* Where the main run should next stop. */
struct run_limits scheduler_limits(const struct scheduler *scheduler);

/* Accounts for a run of the main engine, and does what is due. Returns the instructions skipped,
 * at most `horizon`. */
uint64_t scheduler_advance(struct scheduler *scheduler, const struct stop *stop,
                           uint64_t nanoseconds, uint64_t horizon);
/* `commit`, on the clock, and into the store. */
bool scheduler_commit(struct scheduler *scheduler, const struct entry *entry);
/* Charges time spent outside the main engine to the loop. */
void scheduler_charge(struct scheduler *scheduler, uint64_t nanoseconds);
enum progress scheduler_progress(const struct scheduler *scheduler);

/* rounds.c, for the scheduler's own use. */
/* False if no worker was free. */
bool rounds_dispatch(struct scheduler *scheduler);
/* Has a worker study the loop, or takes its slice. True once the model has that. */
bool rounds_study(struct scheduler *scheduler);

/* visits.c */

/* The likely length of a visit whose end cannot be foreseen, or 0. */
uint64_t visits_blind_time(const struct trial *trial);
bool visits_are_shorter_than(const struct trial *trial, uint64_t nanoseconds);
void visits_set_floor(struct scheduler *scheduler, guest_addr floor);
void visits_end(struct trial *trial);
/* The main run has come to the exit of a loop that is not recursive, or skipped over it. */
void visits_leave(struct scheduler *scheduler);
void visits_follow(struct scheduler *scheduler, bool may_be_at_exit);

/* fast_forward.c */

/* Takes the best entry for this state. True if there was one. */
bool fast_forward(struct scheduler *scheduler, uint64_t horizon);

/* results.c */

#define LOCKSTEP_PATIENCE SECONDS(20)

void rounds_count_result(struct scheduler *scheduler, unsigned worker,
                         const struct job_result *result);
void rounds_collect(struct scheduler *scheduler);
/* Drops the jobs that start before `position`. */
void rounds_drop(struct scheduler *scheduler, uint64_t position);
/* The nearest start of a job, or UNLIMITED. */
uint64_t rounds_next_start(const struct scheduler *scheduler);
/* Takes the assignment that starts here out of the round, after a wait or a yield if need be. NULL
 * if there is none, or it is too late. It lasts until the next round. */
const struct assignment *rounds_reach(struct scheduler *scheduler);
/* The longest stitched entry that starts with that assignment's and is valid, or NULL. */
const struct entry *rounds_best_stitched(struct scheduler *scheduler,
                                         const struct assignment *assignment, uint64_t horizon);
/* The main run has skipped to `position`, over whatever jobs start before it. */
void rounds_pass(struct scheduler *scheduler, uint64_t position);
/* After a hit in this round: true if a job that left the loop ended here. */
bool rounds_led_out(const struct scheduler *scheduler);
void rounds_close(struct scheduler *scheduler);

#endif
