#include "tools/views/story.h"

#include "vm/linux/outgoing.h"

#include <Zydis/Mnemonic.h>

/* The main run's pieces are told as one, unless it paused between them or ran for long. */
#define PAUSE MICROSECONDS(20)
#define LONGEST_STRETCH MILLISECONDS(100)

/* A job, as far as the story follows it. */
struct told_job {
    uint64_t position, iterations;
    uint64_t start, duration; /* until it is done: when it was posted, and 0 */
    unsigned worker;
    bool is_done, is_open_ended, is_in_place;
};

/* What is known about one runner's program. */
struct program {
    GHashTable *subjects; /* head -> subject */
    struct subject *subject;
    bool is_introduced;
    uint64_t first_position, main_position, observations;
    struct learner_scores scores;
    GQueue jobs; /* those that are out, in the order of their positions */
};

struct story {
    void (*tell)(void *context, const struct moment *moment);
    void *context;
    struct vm *vm;
    struct driver driver; /* the run's own */
    GPtrArray *subjects;
    struct source_cache sources;
    GHashTable *programs; /* runner -> program */
    struct runner *runner;
    struct program *program;
    uint64_t origin; /* the start of the run, on the runner's clock */
    struct totals totals;
    struct learner_scores scores;
    struct {
        uint64_t start, end, instructions;
    } stretch;
    struct moment check; /* the latest, while its outcome is awaited */
    bool is_checking;
    bool has_recorded_call;
    bool is_in_kernel;
    uint64_t kernel_time; /* which a run without speculation would take too */
};

static void free_program(gpointer program)
{
    g_hash_table_unref(((struct program *)program)->subjects);
    g_queue_clear_full(&((struct program *)program)->jobs, g_free);
    g_free(program);
}

struct story *story_create(void (*tell)(void *context, const struct moment *moment), void *context)
{
    struct story *story = g_new0(struct story, 1);
    story->tell = tell;
    story->context = context;
    story->subjects = g_ptr_array_new_with_free_func((GDestroyNotify)subject_destroy);
    story->programs = g_hash_table_new_full(NULL, NULL, NULL, free_program);
    return story;
}

void story_destroy(struct story *story)
{
    g_hash_table_unref(story->programs);
    g_ptr_array_unref(story->subjects);
    source_cache_clear(&story->sources);
    g_free(story);
}

static void tell(struct story *story, struct moment *moment)
{
    const struct speculation_options *options = &story->vm->options.speculation;
    const struct tally *tally = &story->totals.tally;
    const uint64_t instructions = tally->main_instructions + tally->instructions_skipped;
    const double alone = options->simulates
                             ? options->costs.of[COST_INSTRUCTION] * (double)instructions
                             : tally_time_for(tally, instructions) + (double)story->kernel_time;
    story->totals.speedup =
        story->totals.time > 0 && instructions > 0 ? alone / (double)story->totals.time : 1;
    moment->totals = story->totals;
    moment->scores = &story->scores;
    story->tell(story->context, moment);
}

static void end_stretch(struct story *story)
{
    if (story->stretch.instructions == 0)
        return;
    tell(story, &(struct moment){.kind = MOMENT_RAN,
                                 .start = story->stretch.start,
                                 .duration = story->stretch.end - story->stretch.start,
                                 .instructions = story->stretch.instructions});
    story->stretch.instructions = 0;
}

static void extend_stretch(struct story *story, const struct event *event)
{
    const uint64_t now = story->totals.time;
    const uint64_t start = now - MIN(now, event->nanoseconds);
    if (story->is_in_kernel)
        story->kernel_time += start - MIN(start, story->stretch.end);
    if (start > story->stretch.end + PAUSE)
        end_stretch(story);
    if (story->stretch.instructions == 0)
        story->stretch.start = start;
    story->stretch.end = now;
    story->stretch.instructions += event->instructions;
    if (now - story->stretch.start > LONGEST_STRETCH)
        end_stretch(story);
}

/* A stitched entry takes in several jobs. */
static void end_jobs_before(struct story *story, uint64_t position, enum fate fate)
{
    struct program *program = story->program;
    while (program->jobs.head &&
           ((struct told_job *)program->jobs.head->data)->position < position) {
        g_autofree struct told_job *job = g_queue_pop_head(&program->jobs);
        const uint64_t elapsed = story->totals.time - job->start;
        tell(story, &(struct moment){.kind = MOMENT_JOB_ENDS,
                                     .subject = program->subject,
                                     .worker = job->worker,
                                     .fate = fate,
                                     .position = job->position,
                                     .iterations = job->iterations,
                                     .is_open_ended = job->is_open_ended,
                                     .is_in_place = job->is_in_place,
                                     .start = job->start,
                                     .duration = job->is_done ? MIN(job->duration, elapsed) : 0});
    }
}

/* Many short loops are adopted and end at once, so a loop is told of only when it has words. */
static bool introduce(struct story *story, const struct loop *loop)
{
    struct program *program = story->program;
    struct inspected_word words[ROW_WORDS];
    gpointer head = GSIZE_TO_POINTER(loop->head);
    if (model_inspect(loop->model, words) == 0 && program->observations < FIRST_SNAPSHOTS)
        return false;
    program->subject = g_hash_table_lookup(program->subjects, head);
    if (!program->subject && story->subjects->len < MAX_SUBJECTS) {
        program->subject = subject_create(story->subjects->len, loop, story->runner->space,
                                          &story->sources, story->vm->options.replay != NULL);
        g_ptr_array_add(story->subjects, program->subject);
        g_hash_table_insert(program->subjects, head, program->subject);
    }
    tell(story, &(struct moment){.kind = MOMENT_ADOPTED,
                                 .subject = program->subject,
                                 .instructions = (uint64_t)record_gap(&loop->record),
                                 .iterations = loop->record.period});
    return true;
}

static void add_scores(struct story *story)
{
    const struct learner_scores *now = speculator_scores(story->runner->speculator);
    struct learner_scores *before = &story->program->scores;
    for (size_t i = 0; i < LEARNER_COUNT; i++) {
        story->scores.predictions[i] += now->predictions[i] - before->predictions[i];
        story->scores.right[i] += now->right[i] - before->right[i];
    }
    *before = *now;
}

static bool observe(struct story *story, struct moment *moment, const struct event *event)
{
    struct program *program = story->program;
    moment->observations = ++program->observations;
    moment->main_position = program->main_position = moment->position;
    program->is_introduced = program->is_introduced || introduce(story, event->loop);
    moment->subject = program->subject;
    if (moment->subject)
        subject_update(moment->subject, event->loop->model, event->state);
    add_scores(story);
    moment_see_words(moment, event->state);
    return program->is_introduced;
}

static bool release(struct program *program, struct moment *moment, const struct event *event)
{
    const bool was_introduced = program->is_introduced;
    if (moment->subject && event->state->registers.rip == moment->subject->head)
        subject_update(moment->subject, event->loop->model, event->state);
    moment_see_words(moment, event->state);
    program->subject = NULL;
    program->is_introduced = false;
    return was_introduced;
}

static void count_checked_bits(struct totals *totals, const struct moment *moment)
{
    for (const struct seen_word *word = moment->words; word < moment->words + moment->word_count;
         word++) {
        totals->bits_checked += (uint64_t)__builtin_popcountll(word->guessed);
        totals->bits_right += (uint64_t)__builtin_popcountll(word->guessed & ~wrong_bits(word));
    }
}

static void check(struct story *story, struct moment *moment, const struct event *event)
{
    guest_addr cell = 0;
    if (moment->subject && event->entry &&
        entry_differing_cells(event->entry, event->state, &cell, 1) > 0)
        moment->culprit = subject_place_word(moment->subject, cell - cell % sizeof(uint64_t));
    struct told_job *job = g_queue_peek_head(&story->program->jobs);
    moment_see_words(moment, event->state);
    if (event->entry) {
        moment_see_conditions(moment, event->entry);
        count_checked_bits(&story->totals, moment);
        job->iterations = event->entry->header.arrivals;
        job->is_open_ended = false;
    }
    moment->iterations = job->iterations;
    moment->is_open_ended = job->is_open_ended;
    moment->is_in_place = job->is_in_place;
    story->check = *moment;
}

static void give_out(struct story *story, struct moment *moment, const struct event *event)
{
    moment->iterations = event->job->segment.extent.arrivals;
    moment->is_open_ended = event->is_open_ended;
    moment->is_in_place = job_is_in_place(event->job);
    moment_see_words(moment, event->state);
    if (event->job->segment.lead_up.run_in == 0)
        moment_see_guesses(moment, event->job);
    const struct told_job job = {.position = moment->position,
                                 .iterations = moment->iterations,
                                 .start = story->totals.time,
                                 .worker = event->worker,
                                 .is_open_ended = moment->is_open_ended,
                                 .is_in_place = moment->is_in_place};
    GList *before = story->program->jobs.tail;
    while (before && ((struct told_job *)before->data)->position > job.position)
        before = before->prev;
    g_queue_insert_after(&story->program->jobs, before, g_memdup2(&job, sizeof job));
    story->totals.jobs++;
}

/* False if it was no loop's job. */
static bool take_back(struct story *story, struct moment *moment, const struct event *event)
{
    const GList *link = story->program->jobs.head;
    story->has_recorded_call = event->position == UINT64_MAX;
    if (story->has_recorded_call)
        return false;
    while (((struct told_job *)link->data)->position != moment->position)
        link = link->next;
    struct told_job *job = link->data;
    job->is_done = true;
    job->worker = event->worker;
    job->start = CLAMP(event->started_at - story->origin, job->start, story->totals.time);
    job->duration = event->nanoseconds;
    story->totals.workers = MAX(story->totals.workers, event->worker + 1);
    moment->iterations = job->iterations;
    moment->is_open_ended = job->is_open_ended;
    return true;
}

/* The model has just moved on from its plan for the word whose value was used. */
static unsigned word_that_escaped(const struct moment *moment, const struct event *event)
{
    subject_update(moment->subject, event->loop->model, event->state);
    for (unsigned i = 0; i < moment->word_count; i++)
        if (moment->subject->words[i].attempts > moment->words[i].about.attempts)
            return i;
    return SUBJECT_WORDS;
}

static void conclude(struct story *story, struct moment *moment, const struct event *event)
{
    const bool hit = event->kind == EVENT_HIT;
    if (story->is_checking)
        *moment = story->check;
    else
        moment->subject = event->entry ? moment->subject : NULL;
    moment->kind = hit ? MOMENT_HIT : MOMENT_MISS;
    moment->cause = event->cause;
    moment->is_first_call = !event->entry && story->has_recorded_call;
    moment->instructions = event->instructions;
    moment->iterations = event->entry ? event->entry->header.arrivals : 0;
    if (!hit && event->cause == MISS_CARRIED_VALUE_USED && moment->subject)
        moment->culprit = word_that_escaped(moment, event);
    if (moment->subject)
        subject_note_outcome(moment->subject, hit, moment->culprit);
    if (moment->subject && !hit)
        subject_update(moment->subject, event->loop->model, event->state);
    end_stretch(story);
    if (story->is_checking)
        end_jobs_before(story, moment->position + (hit ? MAX(moment->iterations, 1) : 1),
                        hit ? FATE_HIT : FATE_MISS);
}

/* False if the event makes no moment of its own. */
static bool interpret(struct story *story, struct moment *moment, const struct event *event)
{
    struct program *program = story->program;
    switch (event->kind) {
    case EVENT_SURVEY:
        moment->kind = MOMENT_SURVEY;
        return true;
    case EVENT_ADOPTED:
        program->first_position = event->position;
        program->main_position = program->observations = 0;
        return false;
    case EVENT_OBSERVED:
        moment->kind = MOMENT_OBSERVED;
        return observe(story, moment, event);
    case EVENT_JOB_OUT:
        moment->kind = MOMENT_JOB_OUT;
        give_out(story, moment, event);
        return true;
    case EVENT_JOB_DONE:
        moment->kind = MOMENT_JOB_DONE;
        return take_back(story, moment, event);
    case EVENT_REACHED:
        moment->kind = MOMENT_CHECK;
        check(story, moment, event);
        return true;
    case EVENT_HIT:
    case EVENT_MISS:
        conclude(story, moment, event);
        return true;
    case EVENT_DROPPED:
        end_jobs_before(story, moment->position + 1, FATE_DROPPED);
        return false;
    case EVENT_RELEASED:
        moment->kind = MOMENT_RELEASED;
        moment->failed = event->count != 0;
        return release(program, moment, event);
    default:
        return false;
    }
}

static void hear(void *context, const struct event *event)
{
    struct story *story = context;
    const struct program *program = story->program;
    if (!program)
        return;
    story->totals.time = MAX(story->totals.time, event->at - story->origin);
    story->totals.cache_bytes = event->cache_bytes;
    tally_add(&story->totals.tally, *event);
    if (event->kind == EVENT_MAIN_RAN) {
        story->has_recorded_call = false;
        extend_stretch(story, event);
        return;
    }
    struct moment moment = {.subject = program->subject,
                            .position = event->position - program->first_position,
                            .main_position = program->main_position,
                            .observations = program->observations,
                            .worker = event->worker,
                            .culprit = SUBJECT_WORDS};
    if (interpret(story, &moment, event))
        tell(story, &moment);
    if (event->kind == EVENT_REACHED || event->kind == EVENT_HIT || event->kind == EVENT_MISS)
        story->is_checking = event->kind == EVENT_REACHED;
}

static void turn_to(struct story *story, struct runner *runner)
{
    if (story->runner == runner && story->program)
        return;
    story->runner = runner;
    story->program = g_hash_table_lookup(story->programs, runner);
    if (!story->program) {
        story->program = g_new0(struct program, 1);
        story->program->subjects = g_hash_table_new(NULL, NULL);
        g_hash_table_insert(story->programs, runner, story->program);
    }
    if (runner->options.simulates)
        story->origin =
            (runner->speculator ? speculator_main_run(runner->speculator)->clock.virtual_now : 0) -
            story->totals.time;
}

static void show_output(void *context, const uint8_t *bytes, size_t size)
{
    tell(context, &(struct moment){.kind = MOMENT_OUTPUT, .output = bytes, .output_size = size});
}

static struct stop advance(void *context, struct vm *vm, struct runner *runner, uint64_t horizon,
                           GError **error)
{
    struct story *story = context;
    const struct driver *driver = &story->driver;
    turn_to(story, runner);
    const struct stop stop = driver->advance
                                 ? driver->advance(driver->context, vm, runner, horizon, error)
                                 : vm_advance(vm, runner, horizon, false);
    story->is_in_kernel = stop.reason == STOP_SYSTEM;
    if (story->is_in_kernel && !vm->pc && !*error &&
        code_block(engine_code(runner->engine), stop.address)->instructions[0].mnemonic ==
            ZYDIS_MNEMONIC_SYSCALL)
        kernel_show_outgoing(vm->kernel, show_output, story);
    return stop;
}

static void let_go(gpointer head, gpointer subject, gpointer unused)
{
    (void)head;
    (void)unused;
    subject_let_go(subject);
}

static void end_program(void *context, struct vm *vm, struct runner *runner)
{
    struct story *story = context;
    if (story->driver.program_ends)
        story->driver.program_ends(story->driver.context, vm, runner);
    turn_to(story, runner);
    end_jobs_before(story, UINT64_MAX, FATE_DROPPED);
    g_hash_table_foreach(story->program->subjects, let_go, NULL);
    g_hash_table_remove(story->programs, runner);
    story->program = NULL;
}

void story_follow(struct story *story, struct vm *vm)
{
    const struct event_listener listener = {story, hear};
    story->vm = vm;
    story->driver = vm->options.driver;
    story->origin = host_nanoseconds();
    story->totals.workers = vm->options.speculation.workers;
    vm->options.driver = (struct driver){story, advance, end_program};
    vm->options.speculation.listener = listener;
    for (guint i = 0; i < vm->runners->len; i++)
        ((struct runner *)vm->runners->pdata[i])->options.listener = listener;
}

void story_end(struct story *story)
{
    const struct vm *vm = story->vm;
    struct totals *totals = &story->totals;
    /* Some events come after a program's end, and system instructions make none. */
    totals->tally = vm->findings.tally;
    totals->time = MAX(totals->time, vm->findings.clock.virtual_now);
    if (totals->tally.main_instructions == 0 && !vm->options.speculation.simulates)
        totals->time = host_nanoseconds() - story->origin;
    end_stretch(story);
    tell(story, &(struct moment){.kind = MOMENT_END, .instructions = vm->kernel->instructions});
}
