/* vm/speculate/recognize/loop.h - all that is kept about one loop. */
#ifndef ASCVM_VM_SPECULATE_RECOGNIZE_LOOP_H
#define ASCVM_VM_SPECULATE_RECOGNIZE_LOOP_H

#include "vm/speculate/predict/model.h"
#include "vm/speculate/recognize/shape.h"

/* A moment of the run. */
struct mark {
    uint64_t instructions;
    uint64_t time;       /* nanoseconds, on the clock that steers */
    uint64_t plain_time; /* what the run so far would have taken without speculation */
    uint64_t bytes_logged;
};

struct survey {
    unsigned reports;
    struct mark first, last;    /* of those */
    struct snapshot *snapshots; /* taken at them, if they were far apart */
    bool is_probed;
    bool was_left; /* its function returned between each two of them */
};

/* How the ends of visits are foreseen. */
struct foresight {
    uint64_t lengths[2]; /* the arrivals of the last two whole visits, latest first */
    double step;         /* of the shape's distance, for each arrival; 0 if unknown */
    int64_t offset;      /* arrivals that a visit goes on after that distance is zero */
    bool test_misleads, test_misleads_at_first;
};

struct loop {
    guest_addr head;
    guest_addr stack; /* rsp when it was last seen */
    struct survey survey;
    struct shape shape;
    bool has_shape;

    /* An *armed* loop is on trial or has paid, and each of its visits is followed. */
    bool is_armed;
    bool is_between_visits; /* the next arrival is known to be the first of one */
    uint64_t adopted_at;    /* an instruction count */
    struct loop_record record;
    struct model *model; /* NULL unless it was ever tried */
    struct foresight foresight;
    guest_addr frame; /* of a recursive loop: rsp in the visit that the model knows */
    bool in_place_has_failed, copies_have_failed;
    bool scratch_varies; /* a job that settled it has missed */
    bool needs_flags;    /* or its segments run on past the head, where the next job starts */
    unsigned page_misses;

    /* For the statistics, over all trials. */
    uint64_t hits, misses;
    uint64_t instructions_skipped;
    uint64_t instructions_followed, time_followed;
    uint64_t arrivals_before_job; /* those watched before its first job was posted */
    bool has_had_job;
    uint64_t trained_hits, trained_misses; /* its share while a model file predicted */
};

/* The size of a unit: enough that stopping once in each costs little. */
enum { UNIT_INSTRUCTIONS = 1 << 15 };

/* What an instruction took between its reports, if that was long enough to tell. */
static inline double loop_surveyed_time(const struct loop *loop, double otherwise)
{
    const struct survey *survey = &loop->survey;
    const uint64_t instructions = survey->last.instructions - survey->first.instructions;
    return survey->reports < FIRST_SNAPSHOTS || instructions < 8 * (uint64_t)UNIT_INSTRUCTIONS
               ? otherwise
               : (double)(survey->last.plain_time - survey->first.plain_time) /
                     (double)instructions;
}

/* The arrivals in a unit: a power of two, so that a counter's low bits stand still. */
static inline uint64_t period_for(uint64_t gap)
{
    return BIT(g_bit_storage(MAX(UNIT_INSTRUCTIONS / MAX(gap, 1), 1)) - 1);
}

/* The instructions without an arrival after which a loop has ended. */
static inline uint64_t absence_that_ends(uint64_t gap)
{
    return 8 * MAX(gap, UNIT_INSTRUCTIONS);
}

#endif
