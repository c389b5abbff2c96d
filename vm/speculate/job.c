#include "vm/speculate/job.h"

enum {
    SLICE_INSTRUCTIONS = 32768, /* between looks at the request */
    MAX_ATTEMPTS = 32,
    MAX_RUN_IN_LINES = 4096,
};

struct attempt {
    const struct job *job;
    struct engine *engine;
    struct state *state;
    const _Atomic uint32_t *request;
    struct segment_start start;
    struct job_result result;
};

/* True if the segment is complete and made all its arrivals. */
static bool run_segment(struct attempt *attempt, uint64_t arrivals)
{
    struct stop stop = {.reason = STOP_FAULT};
    uint64_t instructions = 0;
    bool going = engine_begin_segment(attempt->engine, &attempt->start);

    while (going) {
        stop = engine_run(attempt->engine,
                          (struct run_limits){SLICE_INSTRUCTIONS, UNLIMITED, arrivals});
        arrivals -= stop.arrivals;
        instructions += stop.instructions;
        going = stop.reason == STOP_BUDGET && *attempt->request == JOB_CONTINUE &&
                instructions < attempt->job->budget && !engine_segment_is_full(attempt->engine);
    }
    attempt->result.instructions += instructions;
    attempt->result.cut_short = stop.reason != STOP_ARRIVAL && *attempt->request == JOB_CONTINUE;
    attempt->result.segment = *attempt->request == JOB_CANCEL
                                  ? (struct segment_result){SEGMENT_REFUSED, 0}
                                  : engine_end_segment(attempt->engine);
    return stop.reason == STOP_ARRIVAL && attempt->result.segment.outcome == SEGMENT_COMPLETE;
}

/* Takes what the run-in wrote as better guesses. Carried words keep the old ones. */
static GArray *adopt_run_in(struct attempt *attempt)
{
    struct sparse written = entry_parts(attempt->start.entry).write;
    attempt->state->registers = attempt->job->registers;
    for (; written.count > 0 && is_register_address(written.lines[written.count - 1].address);
         written.count--) {
        const struct line *line = &written.lines[written.count - 1];
        line_apply(line, state_writable(attempt->state, line->address, LINE_BYTES));
    }
    if (written.count > MAX_RUN_IN_LINES)
        written.count = 0;
    return sparse_overlay(attempt->start.guesses, written);
}

static void run_attempt(struct attempt *attempt)
{
    const struct job *job = attempt->job;
    g_autoptr(GArray) guesses = NULL;

    attempt->state->registers = job->registers;
    attempt->start.guesses = (struct sparse){job->guesses, job->guess_count};
    if (job->run_in > 0) {
        if (!run_segment(attempt, job->run_in)) {
            if (attempt->result.segment.outcome == SEGMENT_COMPLETE)
                attempt->result.segment.outcome = SEGMENT_REFUSED;
            return;
        }
        guesses = adopt_run_in(attempt);
        attempt->start.guesses = sparse_of(guesses);
    }
    run_segment(attempt, job->arrivals);
}

struct job_result job_run(const struct job *job, struct engine *engine, struct state *state,
                          const _Atomic uint32_t *request, struct entry *entry, size_t capacity)
{
    struct attempt attempt = {
        .job = job,
        .engine = engine,
        .state = state,
        .request = request,
        .start = {.plan = &job->plan, .entry = entry, .entry_capacity = capacity},
    };
    if (job->forget_habits)
        engine_forget_habits(engine);
    engine_heed(engine, request);
    engine_watch(engine, job->registers.rip);
    for (int i = 0; i < MAX_ATTEMPTS && (i == 0 || attempt.result.segment.outcome == SEGMENT_RETRY);
         i++)
        run_attempt(&attempt);
    return attempt.result;
}
