/* vm/speculate/policy/tuning.h - every number that steers speculation, with its reason. None of
 * them can change a run. */
#ifndef ASCVM_VM_SPECULATE_POLICY_TUNING_H
#define ASCVM_VM_SPECULATE_POLICY_TUNING_H

#include "vm/speculate/policy/settings.h"

/* Name, default, least, most, and what it is for. Times are nanoseconds. */
#define TUNING_TABLE(X)                                                                            \
    X(allowance, 5e6, 0, 1e12, "Time that speculation may lose before it has earned any")          \
    X(income, 1.0 / 128, 0, 1, "Share of the run's time that it may go on losing")                 \
    X(reinvested, 1.0 / 8, 0, 1, "Share of the time saved that it may lose elsewhere")             \
    X(most_credit, 4e7, 0, 1e12, "Bound on unspent time, so that old gains excuse no long loss")   \
    X(overdraft, 1.0 / 48, 0, 1, "Further share of the run for loops that may be the main one")    \
    X(longest_loss, 1e6, 0, 1e12, "A longer delay is taken to be the host's doing")                \
    X(first_survey, 1 << 20, 1, 1e15, "Instructions before the first survey for loops")            \
    X(longest_survey_interval, 1 << 28, 1, 1e15, "Instructions that the interval doubles up to")   \
    X(quiet_stretch, 1 << 22, 0, 1e15,                                                             \
      "Instructions with one system call at most before a survey")                                 \
    X(survey_length, 1 << 17, 1, 1e15, "Instructions to wait for an enclosing loop to report")     \
    X(inner_wait, 1e6, 0, 1e12, "Time that an inner loop is only timed, in case an outer reports") \
    X(long_iteration, 1 << 14, 0, 1e15, "Instructions in an iteration of a likely main loop")      \
    X(shortest_visit, 1 << 17, 0, 1e15, "Instructions in the shortest visit that can gain")        \
    X(first_backoff, 1 << 22, 1, 1e12, "Instructions before a failed loop is tried again")         \
    X(trial_allowance, 3e6, 0, 1e12, "Time that one loop or function may lose on trial")           \
    X(sweep_allowance, 1e7, 0, 1e12, "The same in place, where loops gain most when all do")       \
    X(most_cold_jobs, 8, 0, 1e6, "First jobs in place whose translating is not held against it")   \
    X(trial_iterations, 6, 0, 1e6, "Iterations that trying a loop takes from the loops in it")     \
    X(trial_stake, 1.0 / 8, 0, 1e6, "Share of an enclosing loop's possible gain that is risked")   \
    X(least_run, 2.5e8, 0, 1e15, "Plain time that any run is expected to take")                    \
    X(least_gain, 0.03, 0, 1, "Share of its time that a loop must save to keep the workers")       \
    X(learning_instructions, 1 << 24, 1, 1e12, "How long a loop is watched without a job")         \
    X(most_misses, 20, 0, 1e9, "Misses in a row after which a loop is given up")                   \
    X(most_futile_misses, 5, 0, 1e9, "The same, for misses that taught the model nothing")         \
    X(study_allowance, 1e8, 0, 1e12, "Time that a study for a slice may take in a young run")      \
    X(shortest_job, 2.5e5, 1, 1e12, "Time of the first jobs, which a wrong model wastes")          \
    X(longest_job, 2.4e7, 1, 1e12, "Time that jobs grow to; longer ones save next to nothing")     \
    X(longest_warm_up, 4e6, 1, 1e12, "Time that first jobs grow to while workers are late")        \
    X(job_overhead, 1e5, 0, 1e12, "Time that a job costs a worker, cold caches included")          \
    X(first_width, 4, 1, 1e6, "Workers that get a job before any has hit")                         \
    X(width_per_hit, 7, 0, 1e6, "Workers that each hit adds")                                      \
    X(queue_depth, 2, 1, 2, "Jobs out for each worker; with 2, none idles during a commit")        \
    X(first_efficiency, 0.75, 0.01, 100, "A worker's speed over the main run's, until measured")   \
    X(job_units, 0, 0, 1e9, "A fixed length for jobs, in units; 0 leaves it to the policy")        \
    X(cheap_copies, 0.15, 0, 1e9, "Share of a loop's time below which its writes are copied")      \
    X(long_visit, 2e7, 0, 1e15, "Time of a visit that is long enough to copy them in")             \
    X(shortest_wave, 2e4, 0, 1e12, "Time of the shortest work that is shared in place")            \
    X(longest_undo_log, 8 << 20, 1, 16 << 20, "Bytes that one job may write in place")             \
    X(first_call_survey, 1 << 22, 0, 1e15, "Instructions before calls are timed for memoizing")    \
    X(costly_call, 4096, 1, 1e15, "Instructions in the shortest call that is memoized")            \
    X(most_idle_calls, 256, 1, 1e9, "Calls without a hit after which a function is left alone")    \
    X(most_idle_entries, 48, 1, 1e9, "The same, for entries that were made for it")                \
    X(first_stored, 1 << 18, 0, 1e15, "Instructions before anything is tracked for --cache")       \
    X(longest_pause, 4.5e7, 1, 1e12, "Time that tracking for --cache pauses where it loses")

#define TUNING_FIELD(name, ...) double name;
#define TUNING_INDEX(name, ...) TUNING_INDEX_##name,
enum { TUNING_TABLE(TUNING_INDEX) TUNING_COUNT };

struct tuning {
    union {
        struct {
            TUNING_TABLE(TUNING_FIELD)
        };
        double values[TUNING_COUNT]; /* in the order of `tuning_table` */
    };
};

extern const struct named_number tuning_table[TUNING_COUNT + 1];
extern const struct tuning default_tuning;

#endif
