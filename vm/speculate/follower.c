#include "vm/speculate/follower.h"

#include "vm/speculate/recognize/recognizer.h"

enum {
    FIRST_SURVEY_INTERVAL = 1 << 16,
    LONGEST_SURVEY_INTERVAL = 1 << 28,
    REVIEWED_UNITS = 4096, /* many, since a new period splits the samples of an export */
    TOLERATED_SHRINKING = 8,
};

struct follower {
    struct engine *engine;
    struct recognizer *recognizer;
    struct range ignored;
    struct loop *loop; /* the one being followed, or NULL */
    uint64_t last_arrival;
    uint64_t reviewed_at; /* when its gap was last compared with what it does */
    uint64_t arrivals;    /* since then */
    uint64_t next_survey;
    uint64_t survey_interval;
};

static void on_branch(void *context, const struct instruction *branch)
{
    struct follower *follower = context;
    if (branch->kind != KIND_CALL && !range_holds(follower->ignored, branch->address))
        recognizer_note_branch(follower->recognizer, branch);
}

struct follower *follower_create(struct engine *engine)
{
    struct follower *follower = g_new(struct follower, 1);
    *follower = (struct follower){.engine = engine,
                                  .recognizer = recognizer_create(engine, false),
                                  .survey_interval = FIRST_SURVEY_INTERVAL};
    engine_report_branches(engine, on_branch, follower);
    return follower;
}

static void turn_to(struct follower *follower, struct loop *loop, uint64_t now,
                    struct job_result *result)
{
    if (loop)
        recognizer_adopt(follower->recognizer, loop);
    follower->loop = loop;
    follower->last_arrival = follower->reviewed_at = now;
    follower->arrivals = 0;
    follower->survey_interval = FIRST_SURVEY_INTERVAL;
    follower->next_survey = loop ? now + FIRST_SURVEY_INTERVAL : now;
    result->turns = true;
    result->next_head = loop ? loop->head : 0;
    result->next_gap = loop ? loop->gap : 0;
}

/* A survey sees three arrivals, and their gaps may be far from the usual one. Units that are much
 * too short cost more than their instructions, and hide the loop that encloses them. */
static void review_gap(struct follower *follower, uint64_t now, struct job_result *result)
{
    struct loop *loop = follower->loop;
    if (follower->arrivals <= REVIEWED_UNITS * period_for(loop->gap))
        return;
    const uint64_t gap = (now - follower->reviewed_at) / follower->arrivals;
    follower->reviewed_at = now;
    follower->arrivals = 0;
    if (period_for(gap) < TOLERATED_SHRINKING * period_for(loop->gap))
        return;
    loop->gap = gap;
    turn_to(follower, loop, now, result);
}

/* A loop gives way to one that encloses it, or ends by staying away. */
static void consider(struct follower *follower, const struct stop *stop, const struct state *state,
                     uint64_t now, struct job_result *result)
{
    const struct loop *current = follower->loop;
    struct loop *reported =
        stop->reason == STOP_PROBE ? recognizer_report(follower->recognizer, state, now) : NULL;
    if (stop->arrivals > 0)
        follower->last_arrival = now;
    follower->arrivals += stop->arrivals;
    if (reported && (!current || loop_encloses(reported, current, current->gap)))
        turn_to(follower, reported, now, result);
    else if (current && now - follower->last_arrival > absence_that_ends(current->gap))
        turn_to(follower, NULL, now, result);
    else if (current)
        review_gap(follower, now, result);
}

static void survey_if_due(struct follower *follower, uint64_t now)
{
    if (now < follower->next_survey)
        return;
    recognizer_survey(follower->recognizer, now, follower->loop);
    follower->next_survey = now + follower->survey_interval;
    follower->survey_interval = MIN(2 * follower->survey_interval, LONGEST_SURVEY_INTERVAL);
}

struct job_result follower_run(struct follower *follower, const struct job *job,
                               struct state *state, struct entry *entry, size_t capacity)
{
    struct engine *engine = follower->engine;
    struct job_result result = {0};
    uint64_t arrivals = job->arrivals;

    follower->ignored = job->following.ignored;
    state->registers = job->start.registers;
    if (job->forget_habits)
        engine_forget_habits(engine);
    engine_watch(engine, job->following.head);
    bool going =
        engine_begin_segment(engine, &(struct segment_start){.plan = &job->plan,
                                                             .keeps_flags = true,
                                                             .continues = job->following.continues,
                                                             .entry = entry,
                                                             .entry_capacity = capacity});
    while (going) {
        if (job->following.chooses)
            survey_if_due(follower, job->following.now + result.instructions);
        struct stop stop = engine_run(
            engine,
            (struct run_limits){MIN(STRETCH_INSTRUCTIONS, job->budget - result.instructions),
                                UNLIMITED, arrivals});
        result.instructions += stop.instructions;
        arrivals -= stop.arrivals;
        consider(follower, &stop, state, job->following.now + result.instructions, &result);
        going = (stop.reason == STOP_BUDGET || stop.reason == STOP_PROBE) && !result.turns &&
                result.instructions < job->budget && !engine_segment_is_full(engine, SEGMENT_PAGES);
    }
    result.cut_short = engine_segment_is_full(engine, SEGMENT_PAGES);
    result.segment = engine_end_segment(engine);
    return result;
}
