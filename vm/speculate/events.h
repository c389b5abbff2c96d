/* vm/speculate/events.h - the one stream from which statistics and views are made. */
#ifndef ASCVM_VM_SPECULATE_EVENTS_H
#define ASCVM_VM_SPECULATE_EVENTS_H

#include "state/address.h"

enum event_kind {
    EVENT_MAIN_RAN, /* the main run executed `instructions` in `nanoseconds` */
    EVENT_JOB_DONE, /* `worker` did, from `started_at` on; for `position` if it was a loop's job */
    EVENT_HIT,      /* the main run skipped `instructions` */
    EVENT_MISS,     /* a job came to nothing */
    EVENT_DROPPED,  /* a job was never reached, or was too late */
    EVENT_STITCHED,
    EVENT_SURVEY,   /* the recognizer starts to look at the loops that run */
    EVENT_ADOPTED,  /* the scheduler follows `loop` */
    EVENT_OBSERVED, /* its model has seen the state at `position` */
    EVENT_JOB_OUT,  /* `job` was posted, which starts at `position` */
    EVENT_REACHED,  /* the main run is at the start of a job; a hit or a miss follows */
    EVENT_RELEASED, /* `count` is 1 if the loop failed */
    EVENT_UNDONE,   /* the `count` bytes that a job had logged were put back */
    EVENT_KEPT,     /* a job that ran in place, and logged `count` bytes, was a hit */
};

enum miss_cause {
    MISS_MISPREDICTED,
    MISS_PAGE_CHANGED,
    MISS_NO_ACCESS,
    MISS_PAST_HORIZON,
    MISS_REPLAY_REFUSED,
    MISS_CARRIED_VALUE_USED,
    MISS_NO_ENTRY,
    MISS_CAUSES
};

struct event {
    enum event_kind kind;
    uint64_t instructions;
    uint64_t nanoseconds;
    uint64_t count; /* of joins */
    uint64_t started_at;
    bool is_open_ended;
    enum miss_cause cause;
    unsigned worker;   /* for a job that is not done, its place in its wave */
    uint64_t position; /* in arrivals; UINT64_MAX for a job outside any loop */
    /* All are borrowed for the length of the call, and may be NULL. */
    const struct job *job;
    const struct entry *entry;
    /* Set by the scheduler, for a listener. */
    uint64_t at; /* nanoseconds, on its clock */
    const struct loop *loop;
    const struct state *state;
    uint64_t cache_bytes;
};

/* Is told of every event, and changes nothing. */
struct event_listener {
    void *context;
    void (*hear)(void *context, const struct event *event);
};

/* All sums. */
struct tally {
    uint64_t hits;
    uint64_t misses;
    uint64_t misses_by_cause[MISS_CAUSES];
    uint64_t dropped;
    uint64_t stitched;
    uint64_t kept_in_place, undone, bytes_logged;
    uint64_t instructions_skipped;
    uint64_t main_instructions;
    uint64_t main_nanoseconds;
    uint64_t worker_instructions;
    uint64_t worker_nanoseconds;
};

void tally_add(struct tally *tally, struct event event);

/* What workers executed that the main run did not skip. */
uint64_t tally_instructions_wasted(const struct tally *tally);
/* The nanoseconds that the main run would take to execute them. */
double tally_time_for(const struct tally *tally, uint64_t instructions);
/* A worker's instructions per second over the main run's; 0 if no worker ran. */
double tally_worker_efficiency(const struct tally *tally);

#endif
