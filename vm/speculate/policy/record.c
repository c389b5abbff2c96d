#include "vm/speculate/policy/record.h"

/* A sample that has lasted this long halves the weight of those before it. */
#define HALF_LIFE 1e5

enum { MOST_BACKOFF_DOUBLINGS = 10, MOST_LATE_JOBS = 8 };

static void add_sample(struct rate *rate, double amount, double per, double time)
{
    const double kept = 1 - MIN(time / HALF_LIFE, 1) / 2;
    *rate = (struct rate){rate->amount * kept + amount, rate->per * kept + per};
}

double record_gap(const struct loop_record *record)
{
    return rate_or(record->instructions_per_arrival, (double)MAX(record->gap, 1));
}

double record_time_for(const struct loop_record *record, uint64_t instructions)
{
    const double time = rate_or(record->main_time, 1);
    return (double)instructions *
           (record->unchecked_time > 0 ? MIN(record->unchecked_time, time) : time);
}

double record_unit_time(const struct loop_record *record)
{
    return record_time_for(record, record->period) * record_gap(record);
}

void record_adopt(struct loop_record *record, const struct tuning *tuning, double instruction_time)
{
    const double gap = (double)record->gap;
    record->trial = (struct trial){.ledger = ledger_open(tuning, record->failures)};
    record->demands = (struct demands){0};
    record->unchecked_time = 0;
    record->instructions_per_arrival = (struct rate){gap, 1};
    record->main_time = (struct rate){instruction_time, 1};
    record->worker_time = record->lead_up_time = record->job_cost = (struct rate){0, 0};
    record->inner_speedup = MAX(record->inner_speedup, 1);
    /* The policy has agreed to stake this. */
    record->trial.ledger.balance +=
        tuning->trial_iterations * gap * instruction_time * (1 - 1 / record->inner_speedup);
}

void record_start_afresh(struct loop_record *record, const struct tuning *tuning)
{
    struct trial *trial = &record->trial;
    trial->instructions_without_job = trial->misses = trial->futile_misses = 0;
    trial->ledger.balance = MAX(trial->ledger.balance, tuning->trial_allowance);
}

void record_back(struct loop_record *record, struct account *account, const struct tuning *tuning)
{
    record_start_afresh(record, tuning);
    account_back(account, tuning, &record->trial.ledger, record->failures == 0);
}

void record_give_up(struct loop_record *record, const struct tuning *tuning, uint64_t now)
{
    const uint64_t wasted = record->trial.instructions - record->trial.skipped;
    const double backoff = MAX(2 * (double)wasted, tuning->first_backoff) * record->inner_speedup;
    record->retry_at =
        now + ((uint64_t)backoff << MIN(2 * record->failures, MOST_BACKOFF_DOUBLINGS));
    record->failures++;
}

void record_main_ran(struct loop_record *record, uint64_t instructions, uint64_t arrivals,
                     double time, bool had_jobs)
{
    add_sample(&record->main_time, time, (double)instructions, time);
    add_sample(&record->instructions_per_arrival, (double)instructions, (double)arrivals,
               arrivals > 0 ? time : 0);
    record->position += arrivals;
    record->trial.instructions += instructions;
    record->trial.instructions_without_job =
        had_jobs ? 0 : record->trial.instructions_without_job + instructions;
}

void record_note_gap(struct loop_record *record, uint64_t instructions)
{
    const double ratio = (double)instructions / record_gap(record);
    if (ratio > 1.5 || ratio < 1 / 1.5)
        record->instructions_per_arrival = (struct rate){(double)instructions, 1};
}

void record_job(struct loop_record *record, struct job_report report)
{
    struct trial *trial = &record->trial;
    trial->jobs++;
    trial->instructions_without_job = 0;
    trial->late_jobs = report.is_late ? MIN(trial->late_jobs + 1, MOST_LATE_JOBS)
                                      : trial->late_jobs - (trial->late_jobs > 0);
    if (report.is_late || report.met_new_code)
        return;
    trial->warm_jobs++;
    add_sample(&record->worker_time, report.time - report.lead_up_time, (double)report.instructions,
               report.time);
    add_sample(&record->lead_up_time, report.lead_up_time, (double)report.lead_up_arrivals,
               report.time);
    trial->longest_job =
        report.is_cut_short ? MAX(report.time, trial->longest_job / 2) : trial->longest_job * 5 / 4;
}

void record_hit(struct loop_record *record, unsigned jobs, uint64_t instructions, uint64_t arrivals)
{
    struct trial *trial = &record->trial;
    const double saved = record_time_for(record, instructions);
    add_sample(&record->instructions_per_arrival, (double)instructions, (double)arrivals,
               arrivals > 0 ? saved : 0);
    record->position += arrivals;
    trial->instructions += instructions;
    trial->skipped += instructions;
    trial->hits += jobs;
    /* A hit on the start of one iteration says nothing about the model. */
    if (arrivals <= 1 && saved < record_unit_time(record) / 2)
        return;
    trial->misses = trial->futile_misses = 0;
    trial->hit_streak += jobs;
    trial->hit_time += saved;
}

void record_miss(struct loop_record *record, bool taught)
{
    struct trial *trial = &record->trial;
    trial->misses++;
    trial->futile_misses = taught ? 0 : trial->futile_misses + 1;
    trial->hit_time /= 4;
    if (taught || trial->misses > 1)
        trial->hit_streak /= 8;
}

void record_book(struct loop_record *record, struct account *account, const struct tuning *tuning,
                 struct booking booking, unsigned jobs)
{
    struct trial *trial = &record->trial;
    const double time = booking.executed + booking.cost;
    /* Meanwhile the workers are kept from other loops, such as those within this one. */
    trial->ledger.balance -=
        (booking.executed + booking.saved) *
        MAX(1 - 1 / record->inner_speedup, trial->hits > 0 ? tuning->least_gain : 0);
    account_book(account, tuning, &trial->ledger, booking);
    if (record->is_in_place && trial->jobs > 0 && trial->misses == 0 && trial->warm_jobs == 0 &&
        (double)trial->jobs <= tuning->most_cold_jobs)
        trial->ledger.balance = MAX(trial->ledger.balance, tuning->sweep_allowance);
    trial->time += time;
    record->visit_time += time;
    if (jobs > 0)
        add_sample(&record->job_cost, booking.cost, jobs, HALF_LIFE / 4);
}

void record_visit_ended(struct loop_record *record, uint64_t instructions)
{
    struct trial *trial = &record->trial;
    if (instructions != UNKNOWN) {
        trial->visits++;
        trial->longest_visit = MAX(trial->longest_visit, instructions);
        trial->visit_time = record->visit_time;
    }
    trial->most_arrivals = MAX(trial->most_arrivals, record->position - record->visit_start);
    record->visit_time = 0;
    record->visit_end = UNKNOWN;
}
