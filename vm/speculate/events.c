#include "vm/speculate/events.h"

void tally_add(struct tally *tally, struct event event)
{
    switch (event.kind) {
    case EVENT_MAIN_RAN:
        tally->main_instructions += event.instructions;
        tally->main_nanoseconds += event.nanoseconds;
        break;
    case EVENT_JOB_DONE:
        tally->worker_instructions += event.instructions;
        tally->worker_nanoseconds += event.nanoseconds;
        break;
    case EVENT_HIT:
        tally->hits++;
        tally->instructions_skipped += event.instructions;
        break;
    case EVENT_MISS:
        tally->misses++;
        tally->misses_by_cause[event.cause]++;
        break;
    case EVENT_DROPPED:
        tally->dropped++;
        break;
    case EVENT_KEPT:
    case EVENT_UNDONE:
        ++*(event.kind == EVENT_KEPT ? &tally->kept_in_place : &tally->undone);
        tally->bytes_logged += event.count;
        break;
    case EVENT_STITCHED:
        tally->stitched += event.count;
        break;
    default:
        break;
    }
}

uint64_t tally_instructions_wasted(const struct tally *tally)
{
    return tally->worker_instructions > tally->instructions_skipped
               ? tally->worker_instructions - tally->instructions_skipped
               : 0;
}

double tally_time_for(const struct tally *tally, uint64_t instructions)
{
    return (double)instructions * (double)tally->main_nanoseconds /
           (double)(tally->main_instructions + 1);
}

double tally_worker_efficiency(const struct tally *tally)
{
    if (tally->worker_nanoseconds == 0 || tally->main_instructions == 0)
        return 0;
    return (double)tally->worker_instructions / (double)tally->worker_nanoseconds *
           (double)tally->main_nanoseconds / (double)tally->main_instructions;
}
