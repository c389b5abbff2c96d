/* vm/speculate/policy/policy.h - which loops to follow, where jobs go, and when to stop.
 *
 * A policy is a few pure functions of an `outlook`. It keeps no state and touches no engine, pool
 * or memory, and whatever it answers, the run stays the same.
 *
 * Jobs lie in a *window* ahead of the main run, in *waves*: a stretch that is left to the main run,
 * then jobs end to end. The scheduler asks for the next job whenever the window has moved.
 */
#ifndef ASCVM_VM_SPECULATE_POLICY_POLICY_H
#define ASCVM_VM_SPECULATE_POLICY_POLICY_H

#include "vm/speculate/policy/costs.h"
#include "vm/speculate/policy/record.h"

/* Starts and lengths count the loop's units. */
struct placement {
    uint64_t start;
    uint64_t length;    /* 0 for no job now */
    unsigned followers; /* the jobs of its wave that are to come after it */
    double time;        /* within which the main run will want its entry */
    bool open_ended;    /* it is longer than that, and will be asked to yield */
};

struct outlook {
    const struct tuning *tuning;
    const struct costs *costs;
    const struct account *account;
    unsigned workers;
    unsigned starting_workers; /* those of them that cannot take a job yet */
    double travel_time; /* the shortest job that is worth sending to another machine; else 0 */
    bool is_patient;    /* the user wants hits, whatever time they take */

    const struct loop_record *loop;
    uint64_t horizon; /* the instructions that may be skipped before something is due */
    /* The unit at which a later job starts, when the main run's stretch up to it has turned out
     * long and may get jobs of its own. Else UNKNOWN. The rest is then about that stretch. */
    uint64_t stretch_end;
    unsigned jobs_out;     /* posted, and not reached yet */
    struct placement last; /* the furthest of those */
};

struct policy {
    const char *name;
    /* True if the loop, which a survey has found running, should be tried. */
    bool (*adopts)(const struct outlook *outlook);
    /* True if its trial should end. */
    bool (*gives_up)(const struct outlook *outlook);
    struct placement (*place)(const struct outlook *outlook);
};

extern const struct policy adaptive_policy, newage_policy;

/* In any letter case. */
const struct policy *policy_find(const char *name, GError **error);

/* The unit at which the main run is, or the next one. */
static inline uint64_t outlook_unit(const struct outlook *outlook)
{
    return (outlook->loop->position + outlook->loop->period - 1) / outlook->loop->period;
}

/* The unit by which jobs must end, since one that passes the horizon is lost whole. */
uint64_t outlook_last_unit(const struct outlook *outlook);

#endif
