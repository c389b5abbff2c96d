/* vm/speculate/pace.h - how far ahead work should be placed, from measured speeds.
 *
 * In each *round* the main run executes for one *stint* while the workers cover what follows.
 * Longer stints spread the cost of a commit; shorter ones lose less to a miss or the loop's end.
 */
#ifndef ASCVM_VM_SPECULATE_PACE_H
#define ASCVM_VM_SPECULATE_PACE_H

#include "state/address.h"

struct pace {
    double instructions_per_arrival;
    double main_speed;   /* instructions per nanosecond */
    double worker_time;  /* the nanoseconds behind `worker_speed`, older ones discounted */
    double worker_speed; /* 0 until a job has been done */
    uint64_t hits;
    uint64_t stint; /* nanoseconds */
    uint64_t shortest_stint;
    uint64_t longest_stint;
    uint64_t travel_stint; /* distant workers need this much, whatever else is known */
    /* The main run's work since the estimates were last renewed. */
    uint64_t instructions;
    uint64_t arrivals;
    uint64_t nanoseconds;
};

struct pace pace_start(uint64_t gap, double main_speed);

void pace_main_ran(struct pace *pace, uint64_t instructions, uint64_t arrivals,
                   uint64_t nanoseconds);
void pace_worker_ran(struct pace *pace, uint64_t instructions, uint64_t nanoseconds,
                     bool cut_short);
/* A worker that has to translate and open everything first needs a longer stint to show anything.
 */
void pace_worker_progress(struct pace *pace, bool got_going);
/* `time_in_loop` counts all visits; `visit_time` is 0 while the first one lasts. */
void pace_after_hit(struct pace *pace, uint64_t time_in_loop, uint64_t visit_time);
void pace_resume(struct pace *pace, uint64_t time_in_loop, uint64_t visit_time);
void pace_after_miss(struct pace *pace);

uint64_t pace_stint(const struct pace *pace);
/* How many arrivals the main run makes in a stint. */
uint64_t pace_main_arrivals(const struct pace *pace);
/* A worker's speed over the main run's. */
double pace_efficiency(const struct pace *pace);
bool pace_is_known_below(const struct pace *pace, double efficiency);

#endif
