/* vm/speculate/policy/newage.c - a fixed look-ahead, after Kraft et al.: the main run executes one
 * stretch of units while each worker executes one of those that follow. It measures nothing. */
#include "vm/speculate/policy/policy.h"

enum { USUAL_UNITS = 256 };

static bool adopts(const struct outlook *outlook)
{
    return outlook->loop->inner_speedup <= 1;
}

static bool gives_up(const struct outlook *outlook)
{
    const struct loop_record *loop = outlook->loop;
    return loop->demands.readiness == MODEL_HOPELESS ||
           loop->trial.misses > outlook->tuning->most_misses ||
           (double)loop->trial.instructions_without_job >
               MAX(outlook->tuning->learning_instructions,
                   record_gap(loop) * outlook->tuning->trial_iterations);
}

static struct placement place(const struct outlook *outlook)
{
    const struct loop_record *loop = outlook->loop;
    const struct placement *last = &outlook->last;
    const uint64_t units = outlook->tuning->job_units > 0 ? (uint64_t)outlook->tuning->job_units
                           : loop->period == 1            ? 1
                                                          : USUAL_UNITS;
    struct placement next = {.start = outlook_unit(outlook) + MAX(units, loop->demands.run_in + 1),
                             .length = units,
                             .followers = outlook->workers - 1,
                             .time = (double)units * record_unit_time(loop)};
    if (outlook->jobs_out > 0) {
        next.start = last->start + last->length;
        next.followers = last->followers - 1;
    }
    if ((outlook->jobs_out > 0 && last->followers == 0) || outlook->stretch_end != UNKNOWN ||
        next.start + units > outlook_last_unit(outlook))
        next.length = 0;
    return next;
}

const struct policy newage_policy = {"newage", adopts, gives_up, place};
