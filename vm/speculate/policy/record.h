/* vm/speculate/policy/record.h - what has been seen of a loop, as plain numbers.
 *
 * An *arrival* is one pass of the loop's head, and a *position* counts them. A *unit* is `period`
 * arrivals; states are observed and predicted at the starts of units. A *visit* lasts from entering
 * the loop until leaving it. A *trial* lasts from adopting the loop until giving it up, over any
 * number of visits. Times are nanoseconds.
 */
#ifndef ASCVM_VM_SPECULATE_POLICY_RECORD_H
#define ASCVM_VM_SPECULATE_POLICY_RECORD_H

#include "vm/speculate/policy/account.h"

#include <stdint.h>

#define UNKNOWN UINT64_MAX

/* How far the loop's model has come. */
enum readiness {
    MODEL_LEARNING, /* it needs more units in a row */
    MODEL_STUCK,    /* some word has defeated everything so far, though more units may help */
    MODEL_NEEDS_STUDY,
    MODEL_HOPELESS,
    MODEL_READY,
};

/* What the model asks of jobs. */
struct demands {
    enum readiness readiness;
    uint64_t run_in; /* units that a job executes and throws away before its start */
    bool stepwise;   /* predictions cost the main run time in proportion to their distance */
    bool sliced;     /* they cost the worker so */
    bool is_given;   /* by the user, who wants to see how it does */
};

/* An average in which older samples fade. */
struct rate {
    double amount, per;
};

static inline double rate_or(struct rate rate, double otherwise)
{
    return rate.per > 0 && rate.amount > 0 ? rate.amount / rate.per : otherwise;
}

struct trial {
    struct ledger ledger;
    double time; /* for which the loop was followed */
    uint64_t instructions, skipped;
    uint64_t instructions_without_job;
    uint64_t jobs, hits;
    unsigned misses, futile_misses; /* in a row; futile ones taught the model nothing */
    unsigned warm_jobs;             /* that found their code translated */
    unsigned late_jobs;             /* lately, that had hardly begun when they were reached */
    double hit_streak, hit_time;    /* the hits since the last misses, and what they saved */
    double longest_job;             /* 0 unless workers could not go on for longer */
    unsigned visits;                /* whole ones */
    uint64_t longest_visit;         /* in instructions */
    uint64_t most_arrivals;         /* in a visit */
    double visit_time;              /* of the last whole one */
};

struct loop_record {
    /* From the last survey. */
    uint64_t gap;         /* instructions between arrivals */
    bool is_hot;          /* it was running when that began */
    double inner_speedup; /* what speculation within its iterations gained meanwhile */
    uint64_t inner_bytes; /* that jobs wrote in place in each */
    bool is_time_loop;    /* loops in it overwrote much of their earlier results meanwhile */
    bool holds_trial;     /* that of a loop in it began meanwhile, and goes well */

    uint64_t period;
    bool recursive;   /* it is reached at many depths, and followed at the shallowest so far */
    bool is_in_place; /* its jobs write straight to the main run's memory; its period is then 1 */
    unsigned failures;
    uint64_t retry_at; /* an instruction count */
    struct demands demands;
    struct trial trial;

    struct rate instructions_per_arrival;
    struct rate main_time, worker_time; /* for each instruction; a worker's includes overheads */
    double unchecked_time;    /* for each instruction, of a loop in place; 0 until it is known */
    struct rate lead_up_time; /* of a slice, for each arrival */
    struct rate job_cost;     /* to the main run */

    uint64_t position;
    uint64_t visit_end; /* the position that is expected, or UNKNOWN */
    uint64_t visit_start;
    double visit_time; /* so far */
};

/* A job, once the main run has come to its start. */
struct job_report {
    uint64_t instructions;
    double time;
    uint64_t lead_up_arrivals;
    double lead_up_time;
    bool is_late;      /* it had hardly begun */
    bool is_cut_short; /* it could not go on, as at a system call */
    bool met_new_code;
};

/* Begins a trial. `instruction_time` is the main run's so far. */
void record_adopt(struct loop_record *record, const struct tuning *tuning, double instruction_time);
/* The model has a new way to supply words, so earlier misses count no more. */
void record_start_afresh(struct loop_record *record, const struct tuning *tuning);
/* Samples show the loop to be parallel. Its first jobs will be slow, and it is not judged by them.
 */
void record_back(struct loop_record *record, struct account *account, const struct tuning *tuning);
/* Ends one that failed, at the instruction count `now`. */
void record_give_up(struct loop_record *record, const struct tuning *tuning, uint64_t now);

void record_main_ran(struct loop_record *record, uint64_t instructions, uint64_t arrivals,
                     double time, bool had_jobs);
/* An early iteration of a visit took so many. The visit may be of another size than the last. */
void record_note_gap(struct loop_record *record, uint64_t instructions);
void record_job(struct loop_record *record, struct job_report report);
/* The main run has skipped the segments of `jobs` jobs. */
void record_hit(struct loop_record *record, unsigned jobs, uint64_t instructions,
                uint64_t arrivals);
void record_miss(struct loop_record *record, bool taught);
/* Books a stretch of following the loop, in which `jobs` were reached. */
void record_book(struct loop_record *record, struct account *account, const struct tuning *tuning,
                 struct booking booking, unsigned jobs);
/* `instructions` is UNKNOWN for a visit that was joined in the middle. */
void record_visit_ended(struct loop_record *record, uint64_t instructions);

double record_gap(const struct loop_record *record);
/* The time that the main run would take for so many instructions of the loop, and for a unit. */
double record_time_for(const struct loop_record *record, uint64_t instructions);
double record_unit_time(const struct loop_record *record);

#endif
