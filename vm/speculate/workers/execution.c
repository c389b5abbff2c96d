#include "vm/speculate/workers/execution.h"

#include "cache/stitch.h"
#include "vm/speculate/clock.h"

enum {
    STRETCH_INSTRUCTIONS = 32768, /* between looks at the request */
    IN_PLACE_STRETCH = 1 << 19,   /* such jobs are seldom asked to yield */
    BEFORE_SETTLING = 4096,       /* instructions, and then up to an arrival */
    FEW_TRANSLATIONS = 3,
    MAX_ATTEMPTS = 32,
    LONGEST_LEAD_UP = 1 << 24,
    MAX_RUN_IN_LINES = 4096,
    MOST_STUDIED_INSTRUCTIONS = 1 << 22,
    STUDIED_ITERATIONS = 4,
    MAX_STUDIED_NODES = 1 << 15,
};

struct attempt {
    const struct segment_job *job;
    struct engine *engine;
    struct state *state;
    const _Atomic uint32_t *request;
    struct dependences *dependences; /* NULL but in a study */
    struct claims *claims;           /* NULL unless it runs in place */
    struct guess predicted;
    struct segment_start start;
    struct job_result result;
};

static void start_from(struct attempt *attempt, const struct guess *guess, bool with_plan)
{
    attempt->state->registers = guess->registers;
    attempt->start.guesses = (struct sparse){guess->lines, guess->line_count};
    attempt->start.carries_words = with_plan;
}

static bool may_go_on(const struct attempt *attempt)
{
    const uint64_t yield_at = attempt->job->extent.yield_at;
    return *attempt->request == JOB_CONTINUE && (yield_at == 0 || host_nanoseconds() < yield_at);
}

static bool has_studied_enough(const struct attempt *attempt)
{
    const struct dependences *seen = attempt->dependences;
    return seen && ((seen->trace->len >= attempt->job->extent.budget &&
                     seen->iterations > STUDIED_ITERATIONS) ||
                    seen->nodes->len > MAX_STUDIED_NODES);
}

static struct run_limits next_stretch(const struct attempt *attempt, struct extent extent,
                                      uint64_t done, bool is_unsettled)
{
    const bool lands = done >= extent.budget || (is_unsettled && done > 0);
    const uint64_t stretch = is_unsettled && done == 0 ? BEFORE_SETTLING
                             : attempt->claims         ? IN_PLACE_STRETCH
                                                       : STRETCH_INSTRUCTIONS;
    return (struct run_limits){MIN(stretch, lands ? UNLIMITED : extent.budget - done),
                               extent.exact == UNLIMITED ? UNLIMITED : extent.exact - done,
                               lands ? 0 : extent.arrivals};
}

/* True if the segment is complete and made all its arrivals. */
static bool run_segment(struct attempt *attempt, struct extent extent, bool settles)
{
    struct engine *engine = attempt->engine;
    struct job_result *result = &attempt->result;
    struct stop stop = {.reason = STOP_FAULT};
    uint64_t done = 0;
    uint64_t last_arrival = 0;

    for (bool going = engine_begin_segment(engine, &attempt->start); going;) {
        stop = engine_run(engine, next_stretch(attempt, extent, done, settles));
        done += stop.instructions;
        extent.arrivals -= stop.arrivals;
        last_arrival = stop.arrivals > 0 ? done : last_arrival;
        if (settles && stop.reason == STOP_ARRIVAL && extent.arrivals > 0) {
            engine_settle_scratch(engine);
            settles = false;
            stop.reason = STOP_BUDGET;
        }
        result->is_full = engine_segment_is_full(engine, extent.pages);
        going = stop.reason == STOP_BUDGET && may_go_on(attempt) && !result->is_full &&
                done - MIN(done, extent.landing) < extent.budget &&
                done - last_arrival < extent.absence && !has_studied_enough(attempt);
    }
    const bool arrived = stop.reason == STOP_ARRIVAL && extent.arrivals == 0;
    result->instructions += done;
    result->reason = arrived || stop.reason == STOP_PROBE ? stop.reason : STOP_BUDGET;
    result->is_cut_short = result->reason == STOP_BUDGET && may_go_on(attempt);
    result->segment = *attempt->request == JOB_CANCEL || attempt->dependences
                          ? LOST_JOB.segment
                          : engine_end_segment(engine);
    return arrived && result->segment.outcome == SEGMENT_COMPLETE;
}

/* Runs from the state as it is, with no stop point but `head`. */
static bool run_lead_up(struct attempt *attempt, guest_addr head, uint64_t arrivals)
{
    const struct stop_points *stops = &attempt->job->stops;
    handover_clear_probes(attempt->engine);
    engine_watch(attempt->engine, head);
    engine_set_floor(attempt->engine, head == stops->watch ? stops->floor : 0, stops->floor_exit);
    return run_segment(
        attempt, extent_of(arrivals, MAX(attempt->job->extent.budget, LONGEST_LEAD_UP)), false);
}

/* Starts from the predicted state, improved by `better`. The caller owns the result. */
static GArray *improve_guess(struct attempt *attempt, struct sparse better)
{
    start_from(attempt, &attempt->predicted, true);
    for (; better.count > 0 && is_register_address(better.lines[better.count - 1].address);
         better.count--) {
        const struct line *line = &better.lines[better.count - 1];
        line_apply(line, state_writable(attempt->state, line->address, LINE_BYTES));
    }
    if (better.count > MAX_RUN_IN_LINES)
        better.count = 0;
    return sparse_overlay(attempt->start.guesses, better);
}

static GArray *run_in(struct attempt *attempt)
{
    const struct lead_up *lead_up = &attempt->job->lead_up;
    start_from(attempt, &attempt->predicted, false);
    if (!run_lead_up(attempt, attempt->job->stops.watch, lead_up->run_in))
        return NULL;
    g_autoptr(GArray) resting = sparse_create();
    for (size_t i = 0; i < G_N_ELEMENTS(lead_up->resting) && lead_up->resting[i] != 0; i++)
        sparse_set(resting, lead_up->resting[i], sizeof(uint64_t), 0);
    g_autoptr(GArray) results =
        sparse_subtract(entry_parts(attempt->start.entry).write, sparse_of(resting));
    return improve_guess(attempt, sparse_of(results));
}

static GArray *run_slice(struct attempt *attempt)
{
    const struct segment_job *job = attempt->job;
    const uint64_t start = host_nanoseconds();
    const uint64_t earlier = attempt->result.instructions;
    engine_lend_code(attempt->engine, job->slice.code, job->slice.code_size);
    start_from(attempt, &job->origin.known, false);
    attempt->state->registers.rip = SLICE_ADDRESS;
    const bool complete = run_lead_up(attempt, SLICE_ADDRESS, job->lead_up.slice_arrivals);
    attempt->result.lead_up_instructions += attempt->result.instructions - earlier;
    attempt->result.lead_up_nanoseconds += host_nanoseconds() - start;
    attempt->result.instructions = earlier;
    if (!complete)
        return NULL;

    /* What it left alone has the known values; what it used as scratch is of no use. */
    g_autoptr(GArray) results =
        sparse_overlay(attempt->start.guesses, entry_parts(attempt->start.entry).write);
    for (guint i = 0; i < results->len; i++) {
        struct line *line = &g_array_index(results, struct line, i);
        line->mask &= slice_mask(&job->slice, line->address);
    }
    g_autoptr(GArray) computed = sparse_subtract(sparse_of(results), (struct sparse){NULL, 0});
    return improve_guess(attempt, sparse_of(computed));
}

/* Undoes an earlier attempt. A run-in is another's iteration, and is granted nothing. */
static bool begin_claims(struct attempt *attempt, bool is_run_in)
{
    struct claims *claims = attempt->claims;
    struct share share = attempt->job->grants.share;
    if (!claims)
        return true;
    undo_log_play_back(claims->log, attempt->state->memory);
    claims->log->size = 0;
    share.own_end = is_run_in ? share.own_first : share.own_end;
    return claims_begin_share(claims, CLAIMS_WORKER, &attempt->job->grants, share);
}

static void run_attempt(struct attempt *attempt)
{
    const struct lead_up *lead_up = &attempt->job->lead_up;
    const bool improves = lead_up->slice_arrivals > 0 || lead_up->run_in > 0;
    if (improves)
        begin_claims(attempt, true);
    g_autoptr(GArray) guesses = !improves                     ? NULL
                                : lead_up->slice_arrivals > 0 ? run_slice(attempt)
                                                              : run_in(attempt);
    if (improves && !guesses) {
        attempt->result.segment = LOST_JOB.segment;
        attempt->result.reason = STOP_BUDGET;
        return;
    }
    if (!begin_claims(attempt, false)) {
        attempt->result.segment = (struct segment_result){SEGMENT_STRAYED, 0};
        attempt->result.is_cut_short = true;
        return;
    }
    if (guesses)
        attempt->start.guesses = sparse_of(guesses);
    else
        start_from(attempt, &attempt->predicted, true);
    handover_import(attempt->engine, &attempt->job->stops);
    run_segment(attempt, attempt->job->extent, attempt->claims && attempt->job->grants.settles);
}

static void on_execution(void *dependences, const struct execution *execution)
{
    dependences_add(dependences, execution);
}

static void study(struct attempt *attempt, struct slice *slice)
{
    attempt->dependences = dependences_create();
    start_from(attempt, &attempt->predicted, false);
    handover_import(attempt->engine, &attempt->job->stops);
    engine_observe(attempt->engine, on_execution, attempt->dependences);
    run_segment(attempt, extent_of(UNLIMITED, MOST_STUDIED_INSTRUCTIONS), false);
    engine_observe(attempt->engine, NULL, NULL);
    slice->code_size = slice->line_count = 0;
    /* Slices are 64-bit code, and lie where a freestanding guest has memory. */
    if (attempt->state->registers.privilege == 0 && *attempt->request == JOB_CONTINUE &&
        attempt->dependences->iterations >= STUDIED_ITERATIONS - 1)
        slice_build(slice, attempt->dependences);
    dependences_destroy(attempt->dependences);
    attempt->result.segment.outcome = SEGMENT_COMPLETE;
}

static void on_branch(void *context, const struct instruction *branch)
{
    struct segment_job *job = context;
    if (job->branch_count < MAX_NEW_BRANCHES)
        job->branches[job->branch_count++] = branch->address;
}

struct job_result job_execute(struct executor *executor, struct job *job,
                              const _Atomic uint32_t *request, struct output output)
{
    struct segment_job *segment = &job->segment;
    struct engine *engine = executor->engine;
    const uint64_t earlier_claims = executor->claims.asked;
    const uint64_t earlier_translations = engine_translations(engine);
    struct attempt attempt;
    attempt.claims = job_is_in_place(job) ? &executor->claims : NULL;
    if (attempt.claims) {
        attempt.claims->log = output.bytes;
        attempt.claims->memory = executor->state.memory;
        output = (struct output){(uint8_t *)output.bytes + UNDO_LOG_BYTES,
                                 output.capacity - UNDO_LOG_BYTES};
    }
    attempt.job = segment;
    attempt.engine = engine;
    attempt.state = &executor->state;
    attempt.request = request;
    attempt.dependences = NULL;
    attempt.start = (struct segment_start){.plan = &segment->plan,
                                           .unmasked = segment->unmasked,
                                           .wary = segment->wary,
                                           .keeps_flags = segment->keeps_flags,
                                           .continues = segment->continues,
                                           .entry = output.bytes,
                                           .entry_capacity = output.capacity};
    attempt.result = (struct job_result){.segment.outcome = SEGMENT_RETRY};
    origin_guess(&segment->origin, segment->origin.unit, &attempt.predicted);

    segment->branch_count = 0;
    engine_heed(engine, request);
    if (attempt.claims)
        engine_check_accesses(engine, segment->stops.watch, attempt.claims);
    engine_report_branches(engine, segment->reports_branches ? on_branch : NULL, segment);
    if (job->kind == JOB_STUDY)
        study(&attempt, output.bytes);
    for (int i = 0; i < MAX_ATTEMPTS && attempt.result.segment.outcome == SEGMENT_RETRY; i++) {
        run_attempt(&attempt);
        attempt.start.continues = false;
    }
    if (attempt.claims) {
        engine_check_accesses(engine, 0, NULL);
        attempt.result.claims = attempt.claims->asked - earlier_claims;
        attempt.result.met_new_code =
            engine_translations(engine) - earlier_translations > FEW_TRANSLATIONS;
        attempt.result.bytes_logged = attempt.claims->log->size;
    }
    return attempt.result;
}

/* In pairs, then pairs of pairs, so that no line is copied often. */
static struct entry *stitch_all(const struct entry *const *entries, uint32_t count)
{
    if (count == 1)
        return entry_copy(*entries);
    struct entry *first = stitch_all(entries, count / 2);
    struct entry *second = first ? stitch_all(entries + count / 2, count - count / 2) : NULL;
    struct entry *both = second ? entry_stitch(first, second) : NULL;
    entry_unref(first);
    entry_unref(second);
    return both;
}

struct entry *job_stitch(const struct stitch_job *job)
{
    return stitch_all(job->entries, job->count);
}
