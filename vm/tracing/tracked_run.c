#include "vm/tracing/tracked_run.h"

#include "state/failure.h"
#include "vm/speculate/commit/proxy.h"
#include "vm/speculate/recognize/recognizer.h"

#include <string.h>

enum {
    LONGEST_SEGMENT = 1 << 26,
    LONGEST_STRETCH = 1 << 22, /* of a record outside any loop */
    FIRST_STEPS = 256,
    MOST_STEPS = 1 << 16,
    NEAR_THE_LIMIT = 4 * EXACT_MARGIN,
    FIRST_SURVEY_INTERVAL = 1 << 16,
    LONGEST_SURVEY_INTERVAL = 1 << 28,
    REVIEWED_UNITS = 4096, /* many, since a new period splits the samples of an export */
    TOLERATED_SHRINKING = 8,
};

#define PATIENCE SECONDS(3600)

/* Its choices depend on instruction counts alone. */
struct tracked_run {
    struct speculation_options options;
    struct space *space;
    struct engine *engine;
    struct tracked_listener listener;
    struct main_run main;
    struct proxy proxy;
    struct recognizer *recognizer;

    struct loop *loop; /* NULL between loops */
    uint64_t period;
    uint64_t arrivals_left;
    bool in_unit;
    uint64_t pending; /* instructions since the last record */
    uint64_t last_arrival;
    uint64_t reviewed_at, arrivals_since_review; /* of the loop's gap */
    uint64_t next_survey, survey_interval;

    /* A record is written while the worker is busy with the next segment. */
    bool record_due;
    uint64_t due_instructions;
    uint64_t due_arrivals;
    bool listener_is_done;

    uint64_t generation; /* of the last job */
    uint64_t steps;      /* to take before the worker is asked again; 0 if it did well */
    bool continues;      /* nothing has happened since the last entry was applied */
};

static void on_branch(void *context, const struct instruction *branch)
{
    struct tracked_run *run = context;
    if (branch->kind != KIND_CALL && !range_holds(run->space->interpreter, branch->address))
        recognizer_loop(run->recognizer, (guest_addr)branch->immediate);
}

static void note_reads(void *journal, const struct entry *entry)
{
    struct entry_parts parts = entry_parts(entry);
    for (size_t i = 0; i < parts.equal.count; i++)
        journal_note_read(journal, parts.equal.lines[i].address, parts.equal.lines[i].mask);
    for (size_t i = 0; i < parts.page_count; i++)
        journal_note_pages(journal, parts.pages[i]);
}

static void follow(struct tracked_run *run, struct loop *loop)
{
    const uint64_t now = run->main.now;
    if (run->loop)
        run->loop->is_armed = false;
    if (loop)
        loop->is_armed = true;
    run->loop = loop;
    run->period = run->options.period ? run->options.period
                  : run->options.at   ? 1
                  : loop              ? period_for(loop->record.gap)
                                      : 0;
    run->arrivals_left = loop ? 0 : UNLIMITED;
    run->in_unit = false;
    run->last_arrival = run->reviewed_at = now;
    run->arrivals_since_review = 0;
    run->survey_interval = FIRST_SURVEY_INTERVAL;
    run->next_survey = run->options.at ? UNLIMITED : loop ? now + FIRST_SURVEY_INTERVAL : now;
    engine_watch(run->engine, loop ? loop->head : 0);
}

struct tracked_run *tracked_run_create(const struct speculation_options *options,
                                       struct space *space, struct engine *engine,
                                       struct tracked_listener listener)
{
    struct tracked_run *run = g_new(struct tracked_run, 1);
    *run = (struct tracked_run){.options = *options,
                                .space = space,
                                .engine = engine,
                                .listener = listener,
                                .generation = UNLIMITED,
                                .recognizer = recognizer_create(engine, &space->state)};
    run->options.verify = false;
    run->options.listener.hear = NULL;
    main_run_open(&run->main, &run->options, &space->state, engine);
    if (listener.journal)
        run->main.listener = (struct commit_listener){listener.journal, note_reads, NULL};
    proxy_open(&run->proxy, &run->main, true);
    space->state.memory->timeless = true;
    engine_report_branches(engine, on_branch, run);
    follow(run, options->at ? recognizer_loop(run->recognizer, options->at) : NULL);
    return run;
}

void tracked_run_destroy(struct tracked_run *run)
{
    engine_watch(run->engine, 0);
    engine_report_branches(run->engine, NULL, NULL);
    handover_clear_probes(run->engine);
    proxy_close(&run->proxy);
    recognizer_destroy(run->recognizer);
    main_run_close(&run->main);
    g_free(run);
}

void tracked_run_count(struct tracked_run *run)
{
    run->pending++;
}

uint64_t tracked_run_pending(const struct tracked_run *run)
{
    return run->pending;
}

static const struct block *current_block(const struct tracked_run *run)
{
    return code_block(engine_code(run->engine), run->space->state.registers.rip);
}

/* The native engine borrows flags that are dead, so no record shows them. */
static void cut_record(struct tracked_run *run, uint64_t arrivals)
{
    if (run->pending == 0)
        return;
    if (code_flags_dead(engine_code(run->engine), current_block(run), 0, PAST_DIRECT_BRANCHES))
        memset(run->space->state.registers.flags, 0, FLAG_COUNT);
    run->record_due = true;
    run->due_instructions = run->pending;
    run->due_arrivals = arrivals;
    run->pending = 0;
}

static void write_due_record(struct tracked_run *run)
{
    if (run->record_due && run->listener.record)
        run->listener_is_done =
            !run->listener.record(run->listener.context, run->due_instructions, run->due_arrivals);
    run->record_due = false;
}

static void cut_if_due(struct tracked_run *run)
{
    if (run->loop && run->space->state.registers.rip == run->loop->head &&
        run->arrivals_left == 0) {
        cut_record(run, run->in_unit ? run->period : 0);
        run->in_unit = true;
        run->arrivals_left = run->period;
    } else if (!run->in_unit && run->pending >= LONGEST_STRETCH) {
        cut_record(run, 0);
    }
}

static void turn_to(struct tracked_run *run, struct loop *loop)
{
    cut_record(run, 0);
    follow(run, loop);
}

/* Iterations may come to be much shorter than the survey found them. */
static void review_gap(struct tracked_run *run)
{
    struct loop_record *record = &run->loop->record;
    if (run->arrivals_since_review <= REVIEWED_UNITS * period_for(record->gap))
        return;
    const uint64_t gap = (run->main.now - run->reviewed_at) / run->arrivals_since_review;
    run->reviewed_at = run->main.now;
    run->arrivals_since_review = 0;
    if (period_for(gap) < TOLERATED_SHRINKING * period_for(record->gap))
        return;
    record->gap = gap;
    turn_to(run, run->loop);
}

/* A loop gives way to one that encloses it, or ends by staying away. */
static void choose_loop(struct tracked_run *run, const struct stop *stop)
{
    const uint64_t now = run->main.now;
    struct loop *reported =
        stop->reason == STOP_PROBE
            ? recognizer_report(run->recognizer, (struct mark){.instructions = now})
            : NULL;
    run->last_arrival = stop->arrivals > 0 ? now : run->last_arrival;
    run->arrivals_since_review += stop->arrivals;
    if (reported && (!run->loop || recognizer_encloses(run->recognizer, reported, run->loop,
                                                       run->loop->record.gap)))
        turn_to(run, reported);
    else if (run->loop && now - run->last_arrival > absence_that_ends(run->loop->record.gap))
        turn_to(run, NULL);
    else if (run->loop)
        review_gap(run);
    if (now < run->next_survey)
        return;
    recognizer_survey(run->recognizer, now);
    run->next_survey = now + run->survey_interval;
    run->survey_interval = MIN(2 * run->survey_interval, LONGEST_SURVEY_INTERVAL);
}

static void on_step(void *journal, const struct execution *execution)
{
    if (journal)
        journal_note_lanes(journal, &execution->instruction->use);
}

static struct stop step(struct tracked_run *run)
{
    run->continues = false;
    engine_observe(run->engine, on_step, run->listener.journal);
    const struct stop stop = main_run_execute(
        &run->main, (struct run_limits){MAX(run->steps, 1), UNLIMITED, run->arrivals_left},
        &(uint64_t){0});
    engine_observe(run->engine, NULL, NULL);
    return stop;
}

static bool submit(struct tracked_run *run)
{
    const uint64_t budget = MIN(
        MIN(main_run_horizon(&run->main) - NEAR_THE_LIMIT / 2, run->next_survey - run->main.now),
        run->in_unit ? LONGEST_SEGMENT : LONGEST_STRETCH);
    struct segment_job *job = proxy_begin_like_engine(
        &run->proxy, (struct run_limits){MAX(budget, 1), UNLIMITED, run->arrivals_left});
    if (!job)
        return false;
    run->generation = run->main.freezer.generation;
    job->continues = run->continues;
    if (run->loop && !run->options.at)
        job->extent.absence = absence_that_ends(run->loop->record.gap) + 1;
    proxy_submit(&run->proxy);
    return true;
}

static struct stop take(struct tracked_run *run, const struct proxied *done)
{
    if (!done->entry) {
        run->steps = CLAMP(2 * run->steps, FIRST_STEPS, MOST_STEPS);
        return step(run);
    }
    run->steps = 0;
    /* A full segment would leave the next one no room. */
    run->continues = !done->result->is_full;
    main_run_note_reads(&run->main, done->entry);
    return done->stop;
}

static struct stop run_piece(struct tracked_run *run, GError **error)
{
    const bool for_worker = main_run_horizon(&run->main) > NEAR_THE_LIMIT &&
                            current_block(run)->instructions[0].kind < KIND_SYSTEM &&
                            !state_is_paged(&run->space->state) &&
                            !engine_is_interrupted(run->engine);
    const bool expects_cold_start = run->generation != run->main.freezer.generation;
    const bool submitted = for_worker && submit(run);
    write_due_record(run);
    if (run->listener_is_done)
        return (struct stop){.reason = STOP_BUDGET};
    /* Compression then fits between this process's turns, and does not keep the worker waiting. */
    if (run->listener.container)
        local_pool_spare_core(run->proxy.pool, container_is_busy(run->listener.container));
    const struct proxied done =
        submitted ? proxy_finish(&run->proxy, PATIENCE) : (struct proxied){0};
    /* A new worker would find other pages open than the old one, and write another trace. */
    const bool is_replaced = done.result && done.result->started_cold && !expects_cold_start;
    if (for_worker && (!done.result || (is_replaced && !engine_is_interrupted(run->engine)))) {
        const char *trouble = POOL(run->proxy.pool, status).trouble;
        /* A signal that ends the run may have been sent to the worker too. */
        if (engine_is_interrupted(run->engine))
            return step(run);
        fail(error, STATUS_FAILED, "the process that tracks the run %s%s",
             trouble ? "cannot start: " : "was lost; run again", trouble ? trouble : "");
        return (struct stop){.reason = STOP_INTERRUPT};
    }
    const struct stop stop = done.result ? take(run, &done) : step(run);
    run->pending += stop.instructions;
    run->arrivals_left -= run->loop ? stop.arrivals : 0;
    if (!run->options.at)
        choose_loop(run, &stop);
    return stop;
}

struct stop tracked_run_advance(struct tracked_run *run, uint64_t limit, GError **error)
{
    const uint64_t start = run->space->instructions;
    struct stop stop;
    main_run_resume(&run->main, start, limit);
    run->continues = false;
    do {
        cut_if_due(run);
        stop = run_piece(run, error);
    } while (stop.reason < STOP_INTERRUPT && stop.reason != STOP_EXACT && !run->listener_is_done);
    write_due_record(run);
    stop.instructions = run->main.now - start;
    return stop;
}
