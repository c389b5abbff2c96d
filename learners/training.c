#include "learners/training.h"

enum part { PART_FIT, PART_CHOOSE, PART_HELD_OUT, PARTS };

enum {
    FIT_PERCENT = 64,
    HELD_OUT_PERCENT = 20,
    WINDOWS = 8, /* places at which a learner that looks at a few rows is fitted */
    WINDOW_ROWS = 1024,
};

#define GOOD_ENOUGH 0.999
#define LEAST_ACCURACY 0.5
/* What a more complex learner, or one that has to learn in each run, must gain. */
#define MARGIN 0.002
#define ONLINE_MARGIN 0.02

/* Each row but a break ends a sample. */
struct rows {
    GArray *rows;
    GArray *breaks;
    GArray *verdicts;
    uint64_t samples;
};

/* The words of a row that these two guessed, as masks. */
struct verdicts {
    uint64_t online;
    uint64_t stride;
};

struct training {
    struct trained_model *trained;
    struct row needed;
    struct learner_set learners;
    struct rows parts[PARTS];

    /* The current trace. */
    uint64_t count;
    uint64_t index;
    struct predictor *online; /* NULL if no learner in the set can jump */
    struct row last_step;
};

struct training *training_create(struct trained_model *trained, const struct row *needed,
                                 struct learner_set learners)
{
    struct training *training = g_new(struct training, 1);
    *training = (struct training){.trained = trained, .needed = *needed, .learners = learners};
    for (size_t i = 0; i < PARTS; i++)
        training->parts[i] = (struct rows){g_array_new(false, false, sizeof(struct row)),
                                           g_array_new(false, false, sizeof(bool)),
                                           g_array_new(false, false, sizeof(struct verdicts)), 0};
    return training;
}

void training_destroy(struct training *training)
{
    for (size_t i = 0; i < PARTS; i++) {
        g_array_unref(training->parts[i].rows);
        g_array_unref(training->parts[i].breaks);
        g_array_unref(training->parts[i].verdicts);
    }
    if (training->online)
        predictor_destroy(training->online);
    g_free(training);
}

void training_begin_trace(struct training *training, uint64_t count)
{
    struct learner_set jumping = {0};
    FOR_EACH_BIT(index, training->learners.members)
        jumping.members |= learner_is_stepwise(learner_at(index)) ? 0 : 1U << index;
    if (training->online)
        predictor_destroy(training->online);
    training->online =
        jumping.members != 0 ? predictor_create(jumping, EFFORT_ALGEBRA, NULL) : NULL;
    for (unsigned i = 0; i < training->trained->word_count && training->online; i++) {
        predictor_add_word(training->online, i);
        predictor_attend(training->online, i, ATTENTION_FULL);
    }
    training->count = count;
    training->index = 0;
}

static enum part part_of(const struct training *training, uint64_t index)
{
    return 100 * index < FIT_PERCENT * training->count                ? PART_FIT
           : 100 * index < (100 - HELD_OUT_PERCENT) * training->count ? PART_CHOOSE
                                                                      : PART_HELD_OUT;
}

static void append(struct rows *part, const struct row *row, bool is_break,
                   struct verdicts verdicts)
{
    g_array_append_vals(part->rows, row, 1);
    g_array_append_val(part->breaks, is_break);
    g_array_append_val(part->verdicts, verdicts);
    part->samples += !is_break;
}

static uint64_t right_words(const struct training *training, const struct row *guess,
                            const struct row *truth)
{
    uint64_t right = 0;
    for (unsigned i = 0; i < training->trained->word_count; i++)
        right |=
            ((guess->words[i] ^ truth->words[i]) & training->needed.words[i]) == 0 ? BIT(i) : 0;
    return right;
}

void training_add(struct training *training, const struct row *before, const struct row *after,
                  bool follows)
{
    const uint64_t index = training->index++;
    struct rows *part = &training->parts[part_of(training, index)];
    struct verdicts verdicts = {0};
    struct row guess = *before;

    for (unsigned i = 0; i < training->trained->word_count; i++) {
        guess.words[i] += training->last_step.words[i];
        training->last_step.words[i] = after->words[i] - before->words[i];
    }
    verdicts.stride = right_words(training, &guess, after);
    if (training->online) {
        if (index == 0)
            predictor_observe(training->online, index, before);
        else if (!follows)
            predictor_restart(training->online, index, before);
        predictor_predict(training->online, index + 1, &guess);
        predictor_observe(training->online, index + 1, after);
        verdicts.online = right_words(training, &guess, after);
    }
    if (!follows || index == 0 || part_of(training, index - 1) != part_of(training, index))
        append(part, before, true, verdicts);
    append(part, after, false, verdicts);
}

static const struct row *row_at(const struct rows *part, size_t index)
{
    return &g_array_index(part->rows, struct row, index);
}

static bool is_break(const struct rows *part, size_t index)
{
    return g_array_index(part->breaks, bool, index);
}

struct candidate {
    struct fitted fitted;
    double accuracy;
};

/* Takes the model if it is better than the best so far, and else frees it. */
static void consider(const struct training *training, struct fitted fitted, struct field field,
                     struct candidate *best)
{
    const struct rows *part = &training->parts[PART_CHOOSE];
    uint64_t right = 0;
    for (size_t i = 1; i < part->rows->len; i++)
        right += !is_break(part, i) &&
                 ((fitted.learner->predict(fitted.model,
                                           &(struct question){row_at(part, i - 1), 0, 1, field}) ^
                   field_of(row_at(part, i), field)) &
                  field_of(&training->needed, field)) == 0;
    double accuracy = (double)right / (double)MAX(part->samples, 1);
    bool better = !best->fitted.learner || accuracy > best->accuracy + MARGIN;
    g_free(better ? best->fitted.model : fitted.model);
    if (better)
        *best = (struct candidate){fitted, accuracy};
}

static void try_learner(const struct training *training, const struct learner *learner,
                        struct field field, struct candidate *best)
{
    const struct rows *part = &training->parts[PART_FIT];
    bool of_bits = learner->kind == LEARNER_BITWISE;
    for (size_t window = 1; window <= (of_bits ? 1 : WINDOWS) && best->accuracy < GOOD_ENOUGH;
         window++) {
        size_t end = of_bits ? part->rows->len : part->rows->len * window / WINDOWS;
        size_t start = of_bits || end == 0 ? 0 : end - 1;
        while (start > 0 && !is_break(part, start) && end - start < WINDOW_ROWS)
            start--;
        struct examples examples = {.rows = row_at(part, start),
                                    .count = end - start,
                                    .field = field,
                                    .inputs = low_bits(training->trained->word_count),
                                    .breaks = &g_array_index(part->breaks, bool, start),
                                    .most = learner->most_examples};
        struct fitted fitted = {learner, g_malloc0(learner->model_bytes), learner->model_bytes};
        if (examples.count >= learner->least_examples && learner->fit(fitted.model, &examples))
            consider(training, fitted, field, best);
        else
            g_free(fitted.model);
    }
}

static struct candidate best_for(const struct training *training, struct field field)
{
    struct candidate best = {0};
    const struct rows *part = &training->parts[PART_FIT];
    bool moves = false;
    for (size_t i = 1; i < part->rows->len && !moves; i++)
        moves = !is_break(part, i) &&
                ((field_of(row_at(part, i), field) ^ field_of(row_at(part, i - 1), field)) &
                 field_of(&training->needed, field));
    if (!moves)
        consider(training, (struct fitted){.learner = &last_learner}, field, &best);
    FOR_EACH_BIT(index, moves ? training->learners.members : 0)
        if (learner_at(index)->stored)
            try_learner(training, learner_at(index), field, &best);
    return best;
}

static double online_accuracy(const struct training *training, unsigned word)
{
    const struct rows *part = &training->parts[PART_CHOOSE];
    uint64_t right = 0;
    for (size_t i = 0; i < part->rows->len; i++)
        right += !is_break(part, i) &&
                 (g_array_index(part->verdicts, struct verdicts, i).online & BIT(word));
    return (double)right / (double)MAX(part->samples, 1);
}

static void fit_word(struct training *training, unsigned index)
{
    struct trained_word *word = &training->trained->words[index];
    struct candidate found[FIELDS] = {0};
    bool narrow = training->needed.words[index] >> 32 == 0;
    if (!narrow)
        found[WHOLE] = best_for(training, field_for(index, WHOLE));
    for (unsigned half = LOW_HALF; half <= HIGH_HALF && found[WHOLE].accuracy < GOOD_ENOUGH; half++)
        found[half] = best_for(training, field_for(index, half));

    double of_halves = MIN(found[LOW_HALF].accuracy, found[HIGH_HALF].accuracy);
    bool whole = !narrow && found[WHOLE].accuracy + MARGIN >= of_halves;
    double accuracy = whole ? found[WHOLE].accuracy : of_halves;
    double online = online_accuracy(training, index);
    word->kind = MAX(accuracy, online) < LEAST_ACCURACY ? TRAINED_CARRIED
                 : online > accuracy + ONLINE_MARGIN    ? TRAINED_ONLINE
                                                        : TRAINED_FIXED;
    for (unsigned field = 0; field < FIELDS; field++) {
        if (word->kind == TRAINED_FIXED && (field == WHOLE) == whole)
            word->fields[field] = found[field].fitted;
        else
            g_free(found[field].fitted.model);
    }
}

void training_fit(struct training *training, struct progress *progress)
{
    for (unsigned i = 0; i < training->trained->word_count; i++) {
        progress_show(progress, "fitting the learners", (double)i / training->trained->word_count);
        fit_word(training, i);
    }
}

struct scores training_score(const struct training *training)
{
    const struct trained_model *trained = training->trained;
    const struct rows *part = &training->parts[PART_HELD_OUT];
    struct scores scores = {.samples = part->samples};
    uint64_t of_kind[TRAINED_CARRIED + 1] = {0};
    for (unsigned word = 0; word < trained->word_count; word++)
        of_kind[trained->words[word].kind] |= BIT(word);

    for (size_t i = 1; i < part->rows->len; i++) {
        struct verdicts verdicts = g_array_index(part->verdicts, struct verdicts, i);
        struct row guess = {{0}};
        if (is_break(part, i))
            continue;
        for (unsigned word = 0; word < trained->word_count; word++)
            guess.words[word] = trained_model_predict(trained, word, row_at(part, i - 1));
        const uint64_t right[GUESSERS] = {
            (right_words(training, &guess, row_at(part, i)) & ~of_kind[TRAINED_ONLINE]) |
                (verdicts.online & of_kind[TRAINED_ONLINE]),
            right_words(training, row_at(part, i - 1), row_at(part, i)), verdicts.stride};
        for (size_t guesser = 0; guesser < GUESSERS; guesser++) {
            FOR_EACH_BIT(word, right[guesser])
                scores.word_right[word][guesser]++;
            scores.all_right[guesser] += right[guesser] == low_bits(trained->word_count);
            scores.all_but_carried_right[guesser] +=
                (right[guesser] | of_kind[TRAINED_CARRIED]) == low_bits(trained->word_count);
        }
    }
    return scores;
}
