#include "vm/speculate/policy/split.h"

#include <math.h>

#define COLD_EFFICIENCY 0.125

struct split policy_split(const struct outlook *outlook, struct sweep_outlook sweep)
{
    const struct tuning *tuning = outlook->tuning;
    const struct loop_record *loop = outlook->loop;
    const double iteration_time = record_unit_time(loop);
    const uint64_t limit = MIN(MIN(loop->visit_end, sweep.barrier), outlook_last_unit(outlook));
    const double left = (double)(limit - MIN(limit, loop->position));
    const double job_cost = outlook->costs->of[COST_POST] + outlook->costs->of[COST_LOOKUP];

    /* While a worker translates, the main run should have work of its own. */
    if (sweep.may_be_cold && loop->trial.warm_jobs == 0)
        sweep.efficiency = MIN(sweep.efficiency, COLD_EFFICIENCY);
    double jobs = MIN(tuning->first_width + tuning->width_per_hit * loop->trial.hit_streak,
                      MAX(outlook->workers - outlook->starting_workers, 1));
    jobs = floor(MIN(jobs, MIN(sqrt(left * iteration_time / job_cost) - 1, left - 1)));
    /* A job is bounded by its undo log, and by what a miss or an unforeseen end would lose. */
    const double longest_time = MIN(MAX(sqrt(tuning->job_overhead * loop->trial.hit_time) *
                                            (loop->visit_end == UNKNOWN ? 1 : 8),
                                        tuning->shortest_job * (1U << loop->trial.late_jobs)),
                                    tuning->longest_job);
    double longest = MAX(MIN(longest_time / iteration_time,
                             tuning->longest_undo_log / (double)(sweep.swept_bytes + 1)),
                         1);
    /* A fixed length is for the jobs that teach the model. */
    if (tuning->job_units > 0 && loop->trial.hit_streak == 0)
        longest =
            MIN(longest, tuning->job_units * MAX(tuning->long_iteration / record_gap(loop), 1));
    const double most = longest * (jobs + 1 / sweep.efficiency);
    const double length = round(left / ceil(left / most));
    if (jobs < 1 || length * iteration_time < (outlook->is_patient ? 0 : tuning->shortest_wave))
        return (struct split){0};

    const double lead = CLAMP(round(length / (1 + sweep.efficiency * jobs)),
                              (double)loop->demands.run_in + 1, length);
    return (struct split){loop->position + (uint64_t)lead, loop->position + (uint64_t)length,
                          (unsigned)MIN(jobs, length - lead), lead * iteration_time};
}
