#include "vm/speculate/pace.h"

#include "vm/speculate/clock.h"

#include <glib.h>

#define SHORTEST_STINT MICROSECONDS(250)
#define LONGEST_WARM_UP MILLISECONDS(4)
#define LONGEST_STINT MILLISECONDS(24)
#define LEAST_MEASURED_TIME MICROSECONDS(100)

/* On average half a stint is lost when a loop ends, so a stint is a small part of its life. */
enum { STINTS_PER_LIFE = 16, STINTS_PER_VISIT = 8 };

/* A worker's first jobs go mostly on translating and on finding its pages. */
enum { HITS_TO_TRUST = 6, ARRIVALS_TO_TRUST = 64 };

struct pace pace_start(uint64_t gap, double main_speed)
{
    return (struct pace){.instructions_per_arrival = (double)MAX(gap, 1),
                         .main_speed = main_speed,
                         .stint = SHORTEST_STINT,
                         .shortest_stint = SHORTEST_STINT,
                         .longest_stint = LONGEST_STINT};
}

static double blend(double old, double measured)
{
    return old == 0 ? measured : (old + measured) / 2;
}

void pace_main_ran(struct pace *pace, uint64_t instructions, uint64_t arrivals,
                   uint64_t nanoseconds)
{
    pace->instructions += instructions;
    pace->arrivals += arrivals;
    pace->nanoseconds += nanoseconds;
    /* A survey may have seen only cheap iterations, and the first job would lie far too far ahead.
     */
    if (pace->hits == 0 && pace->arrivals >= ARRIVALS_TO_TRUST)
        pace->instructions_per_arrival =
            MAX(pace->instructions_per_arrival,
                (double)pace->instructions / (double)pace->arrivals / 2);
    if (pace->nanoseconds < LEAST_MEASURED_TIME || pace->arrivals == 0)
        return;
    pace->main_speed =
        blend(pace->main_speed, (double)pace->instructions / (double)pace->nanoseconds);
    pace->instructions_per_arrival =
        blend(pace->instructions_per_arrival, (double)pace->instructions / (double)pace->arrivals);
    pace->instructions = pace->arrivals = pace->nanoseconds = 0;
}

void pace_worker_ran(struct pace *pace, uint64_t instructions, uint64_t nanoseconds, bool cut_short)
{
    /* The scraps at the end of a visit are mostly overhead, and must not size the next visit. */
    const double weight = (double)MAX(nanoseconds, 1);
    pace->worker_time = pace->worker_time / 2 + weight;
    pace->worker_speed +=
        ((double)instructions / weight - pace->worker_speed) * weight / pace->worker_time;
    /* A worker that cannot go on, at a system call or with a full entry, should not idle long. */
    pace->longest_stint =
        cut_short ? MAX(nanoseconds, pace->stint / 2) : pace->longest_stint * 5 / 4;
    pace->longest_stint = CLAMP(pace->longest_stint, SHORTEST_STINT, LONGEST_STINT);
}

void pace_worker_progress(struct pace *pace, bool got_going)
{
    pace->shortest_stint = got_going ? MAX(pace->shortest_stint / 2, SHORTEST_STINT)
                                     : MIN(pace->shortest_stint * 2, LONGEST_WARM_UP);
}

void pace_after_hit(struct pace *pace, uint64_t time_in_loop, uint64_t visit_time)
{
    uint64_t longest = MIN(pace->longest_stint, time_in_loop / STINTS_PER_LIFE);
    pace->hits++;
    if (visit_time != 0)
        longest = MIN(longest, visit_time / STINTS_PER_VISIT);
    pace->stint = MAX(MIN(2 * pace->stint, longest), pace->shortest_stint);
}

void pace_resume(struct pace *pace, uint64_t time_in_loop, uint64_t visit_time)
{
    pace->stint = LONGEST_STINT;
    pace_after_hit(pace, time_in_loop, visit_time);
}

void pace_after_miss(struct pace *pace)
{
    pace->stint = MAX(pace->stint / 4, pace->shortest_stint);
}

uint64_t pace_stint(const struct pace *pace)
{
    return MAX(pace->stint, pace->travel_stint);
}

uint64_t pace_main_arrivals(const struct pace *pace)
{
    return (uint64_t)((double)pace_stint(pace) * pace->main_speed / pace->instructions_per_arrival);
}

double pace_efficiency(const struct pace *pace)
{
    return pace->worker_speed == 0 ? 0.75 : pace->worker_speed / pace->main_speed;
}

bool pace_is_known_below(const struct pace *pace, double efficiency)
{
    return pace->hits >= HITS_TO_TRUST && pace_efficiency(pace) < efficiency;
}
