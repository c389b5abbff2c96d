#include "tools/views/watch/director.h"

#include "tools/views/wording.h"

#define LONGEST_SILENCE MILLISECONDS(250)

/* Cuts between characters. */
static void copy_text(char *target, size_t size, const char *text)
{
    const char *end = NULL;
    g_strlcpy(target, text, size);
    g_utf8_validate(target, -1, &end);
    target[end - target] = '\0';
}

#define COPY_TEXT(target, text) copy_text(target, sizeof(target), text)

static void send_frame(struct director *director)
{
    director->send(director->context, &director->frame);
    director->sent_at = director->frame.totals.time;
    director->frame.is_update = false;
}

static void list_code(struct frame *frame, struct subject *subject, bool afresh)
{
    const GArray *listing = subject_listing(subject, afresh);
    COPY_TEXT(frame->place, subject_place(subject));
    frame->code_count = MIN(listing->len, FRAME_CODE_LINES);
    for (unsigned i = 0; i < frame->code_count; i++) {
        const struct listing_line *line = &g_array_index(listing, struct listing_line, i);
        COPY_TEXT(frame->code[i].text, line->text);
        COPY_TEXT(frame->code[i].note, line->note);
        frame->code[i].address = line->address;
        frame->code[i].number = line->number;
    }
}

static void add_word(struct frame *frame, struct subject *subject, const struct seen_word *seen)
{
    if (frame->word_count == FRAME_WORDS)
        return;
    struct frame_word *word = &frame->words[frame->word_count++];
    COPY_TEXT(word->name, subject_variable(subject, seen->about.address));
    const enum role role = seen->about.role;
    const bool was_supplied = role == ROLE_PREDICTED || role == ROLE_SLICED || role == ROLE_RUN_IN;
    COPY_TEXT(word->role, seen->guessed && !was_supplied ? "had no rule, yet the worker read it"
                                                         : phrase_role(&seen->about).text);
    word->actual = inspected_part(&seen->about, seen->actual);
    word->guess = inspected_part(&seen->about, seen->guess);
    word->guessed = inspected_part(&seen->about, seen->guessed);
    word->bit_count = (unsigned)__builtin_popcountll(seen->about.mask);
}

enum rank { RANK_CULPRIT, RANK_GUESSED, RANK_OTHER, RANK_LIKELY_SCRATCH, RANK_HIDDEN };

/* A small screen has room for few. */
static enum rank rank_of(const struct moment *moment, unsigned index)
{
    const struct seen_word *word = &moment->words[index];
    if (index == moment->culprit && moment->kind >= MOMENT_CHECK && moment->kind <= MOMENT_MISS)
        return RANK_CULPRIT;
    if (word->guessed)
        return RANK_GUESSED;
    if (word->about.role == ROLE_SCRATCH)
        return RANK_HIDDEN;
    return word->about.role == ROLE_NEW && is_register_address(word->about.address)
               ? RANK_LIKELY_SCRATCH
               : RANK_OTHER;
}

static void list_words(struct frame *frame, const struct moment *moment)
{
    frame->word_count = 0;
    for (enum rank rank = 0; rank < RANK_HIDDEN; rank++)
        for (unsigned i = 0; i < moment->word_count; i++)
            if (rank_of(moment, i) == rank)
                add_word(frame, moment->subject, &moment->words[i]);
}

static bool has_learnt(const struct director *director, const struct moment *moment)
{
    for (unsigned i = 0; i < moment->word_count; i++)
        if (director->known[i].role != moment->words[i].about.role ||
            director->known[i].learner != moment->words[i].about.learner)
            return true;
    return false;
}

static void compose(struct director *director, enum phase phase, const struct moment *moment)
{
    struct frame *frame = &director->frame;
    g_autofree char *sentence = sentence_for(moment, director->options);
    /* Guesses that have been checked are no longer those of the jobs that are out. */
    for (unsigned i = 0; i < frame->word_count && frame->phase >= PHASE_CHECK; i++)
        frame->words[i].guessed = 0;
    frame->phase = phase;
    frame->totals = moment->totals;
    COPY_TEXT(frame->sentence, sentence);
    if (!moment->subject || moment->kind == MOMENT_JOB_DONE)
        return;
    const bool learnt = has_learnt(director, moment);
    if (learnt || director->listed != moment->subject)
        list_code(frame, moment->subject, learnt && moment->observations < 32);
    director->listed = moment->subject;
    for (unsigned i = 0; i < moment->word_count; i++)
        director->known[i] = moment->words[i].about;
    list_words(frame, moment);
}

static void cut(struct director *director, enum phase phase, const struct moment *moment)
{
    compose(director, phase, moment);
    send_frame(director);
}

static void gather(struct director *director, enum phase phase, const struct moment *moment)
{
    if (director->gathered++ == 0)
        compose(director, phase, moment);
    director->gathering = moment->kind;
    director->frame.totals = moment->totals;
}

static void send_gathered(struct director *director)
{
    struct frame *frame = &director->frame;
    if (director->gathering == MOMENT_JOB_OUT && director->gathered > 1) {
        g_autofree char *sentence = g_strdup_printf("%s %s more %s further on.", frame->sentence,
                                                    phrase_count(director->gathered - 1).text,
                                                    director->gathered == 2 ? "starts" : "start");
        COPY_TEXT(frame->sentence, sentence);
    }
    if (director->gathered > 0)
        send_frame(director);
    director->gathered = 0;
}

static bool is_out(const struct lane *lane)
{
    return lane->state == LANE_RUNNING || lane->state == LANE_DONE;
}

/* Forgets the jobs that have ended. */
static void slide_window(struct frame *frame)
{
    for (struct lane *lane = frame->lanes; lane < frame->lanes + FRAME_LANES; lane++)
        if (!is_out(lane))
            *lane = (struct lane){0};
    frame->window_start = frame->main_position;
    frame->window_end =
        frame->jobs_out > 0 ? MAX(frame->window_end, frame->main_position) : frame->main_position;
}

/* The lane that shows this job, or for a new one the first that is free; or FRAME_LANES. */
static unsigned lane_of(const struct frame *frame, const struct moment *moment)
{
    unsigned index = 0;
    for (const struct lane *lane = frame->lanes; index < FRAME_LANES; index++, lane++)
        if (moment->kind == MOMENT_JOB_OUT ? !is_out(lane)
                                           : is_out(lane) && lane->position == moment->position)
            break;
    return index;
}

/* Which worker has taken a job is known only once it is done, and it then changes lanes. */
static void set_lane(struct frame *frame, const struct moment *moment, enum lane_state state)
{
    const unsigned old = lane_of(frame, moment);
    const unsigned new = state == LANE_RUNNING || state == LANE_DROPPED ? old : moment->worker;
    if (old < FRAME_LANES)
        frame->lanes[old] = new < FRAME_LANES && frame->lanes[new].state == LANE_RUNNING
                                ? frame->lanes[new]
                                : (struct lane){0};
    if (new < FRAME_LANES)
        frame->lanes[new] = (struct lane){state, moment->position, moment->iterations};
    /* An open-ended job's limit lies far beyond where it will stop. */
    const uint64_t length = moment->is_open_ended ? moment->iterations / 4 : moment->iterations;
    frame->window_end = MAX(frame->window_end, moment->position + length);
}

static void add_output(struct director *director, const struct moment *moment)
{
    struct frame *frame = &director->frame;
    const size_t size = MIN(moment->output_size, sizeof frame->output);
    g_autoptr(GString) text = g_string_new(frame->output);
    append_output(text, moment->output + moment->output_size - size, size);
    COPY_TEXT(frame->output,
              text->len < sizeof frame->output
                  ? text->str
                  : g_utf8_find_next_char(text->str + text->len - sizeof frame->output, NULL));
    frame->is_update = true;
    send_frame(director);
}

/* While nothing is learnt, looks are shown ever more rarely. */
static void observe(struct director *director, const struct moment *moment)
{
    struct frame *frame = &director->frame;
    const bool is_round_number = (moment->observations & (moment->observations - 1)) == 0;
    frame->main_position = moment->position;
    if (frame->jobs_out > 0 || (!is_round_number && !has_learnt(director, moment) &&
                                moment->totals.time < director->sent_at + LONGEST_SILENCE))
        return;
    slide_window(frame);
    cut(director, PHASE_LEARN, moment);
}

/* Keeps the counts moving while nothing else happens. */
static void keep_alive(struct director *director, const struct moment *moment)
{
    if (moment->totals.time < director->sent_at + LONGEST_SILENCE)
        return;
    director->frame.totals = moment->totals;
    director->frame.is_update = true;
    send_frame(director);
}

void director_show(struct director *director, const struct moment *moment)
{
    static const enum lane_state of_fate[FATES] = {LANE_HIT, LANE_MISS, LANE_DROPPED};
    struct frame *frame = &director->frame;
    if (moment->kind != director->gathering && moment->kind != MOMENT_RAN &&
        !(moment->kind == MOMENT_OBSERVED && director->gathering == MOMENT_JOB_DONE))
        send_gathered(director);

    switch (moment->kind) {
    case MOMENT_RAN:
        if (director->gathered == 0)
            keep_alive(director, moment);
        break;
    case MOMENT_SURVEY:
        if (!director->listed && frame->totals.time == 0)
            cut(director, PHASE_SEARCH, moment);
        break;
    case MOMENT_ADOPTED:
    case MOMENT_RELEASED:
        frame->main_position = 0;
        slide_window(frame);
        cut(director, PHASE_SEARCH, moment);
        break;
    case MOMENT_OBSERVED:
        observe(director, moment);
        break;
    case MOMENT_JOB_OUT:
        if (director->gathered == 0)
            slide_window(frame);
        frame->jobs_out++;
        set_lane(frame, moment, LANE_RUNNING);
        gather(director, PHASE_PREDICT, moment);
        break;
    case MOMENT_JOB_DONE:
        set_lane(frame, moment, LANE_DONE);
        gather(director, PHASE_RUN_AHEAD, moment);
        break;
    case MOMENT_CHECK:
        set_lane(frame, moment, LANE_DONE);
        cut(director, PHASE_CHECK, moment);
        break;
    case MOMENT_JOB_ENDS:
        frame->jobs_out--;
        set_lane(frame, moment, of_fate[moment->fate]);
        break;
    case MOMENT_HIT:
        frame->main_position += moment->iterations;
        cut(director, moment->is_first_call ? PHASE_LEARN : PHASE_HIT, moment);
        break;
    case MOMENT_MISS:
        cut(director, PHASE_MISS, moment);
        break;
    case MOMENT_OUTPUT:
        add_output(director, moment);
        break;
    default:
        slide_window(frame);
        cut(director, PHASE_END, moment);
    }
}
