#include "learners/predictor.h"

enum {
    MAX_ROWS = 1024,
    ROWS_KEPT = 640, /* when the history is full */
    RECORD_LENGTH = 8,
    FIRST_VERDICT = 3,
};

struct series {
    const struct learner *champion;
    void *model;
    uint32_t record;      /* the champion's latest predictions, newest lowest; a one was right */
    unsigned verdicts;    /* how many bits of that count */
    size_t next_training; /* costly learners wait for this many observations */
};

struct word {
    enum attention attention;
    size_t observations;
    uint64_t changed_bits;
    bool trained; /* its champions came from a file, and are never replaced */
    struct series series[FIELDS];
};

struct predictor {
    uint64_t all, quick; /* the learners for each attention, as masks */
    struct learner_scores *scores;
    GRand *garbage;
    GArray *rows; /* at consecutive positions */
    uint64_t position;
    struct word words[ROW_WORDS];
};

struct predictor *predictor_create(struct learner_set set, enum effort effort,
                                   struct learner_scores *scores)
{
    struct predictor *predictor = g_new0(struct predictor, 1);
    const enum fit_cost affordable[] = {[EFFORT_ALGEBRA] = FIT_SEARCH,
                                        [EFFORT_REGRESSION] = FIT_REGRESSION,
                                        [EFFORT_GRADIENTS] = FIT_GRADIENTS};
    predictor->scores = scores;
    const bool by_name = set.members != learner_set_default().members;
    FOR_EACH_BIT(index, set.members) {
        const enum fit_cost cost = by_name ? FIT_TRIVIAL : learner_at(index)->cost;
        predictor->all |= cost <= affordable[effort] ? BIT(index) : 0;
        predictor->quick |= cost == FIT_TRIVIAL ? BIT(index) : 0;
    }
    predictor->garbage = set.garbage ? g_rand_new_with_seed(1) : NULL;
    predictor->rows = g_array_new(false, false, sizeof(struct row));
    return predictor;
}

static void clear_word(struct word *word)
{
    for (size_t field = 0; field < FIELDS; field++)
        g_free(word->series[field].model);
    *word = (struct word){0};
}

void predictor_destroy(struct predictor *predictor)
{
    for (size_t i = 0; i < ROW_WORDS; i++)
        clear_word(&predictor->words[i]);
    if (predictor->garbage)
        g_rand_free(predictor->garbage);
    g_array_unref(predictor->rows);
    g_free(predictor);
}

void predictor_add_word(struct predictor *predictor, unsigned word)
{
    clear_word(&predictor->words[word]);
    predictor->words[word].attention = ATTENTION_QUICK;
}

void predictor_use_trained(struct predictor *predictor, unsigned word,
                           const struct fitted fields[FIELDS])
{
    struct word *known = &predictor->words[word];
    known->trained = true;
    known->observations = FIRST_VERDICT;
    known->changed_bits = UINT64_MAX;
    for (size_t i = 0; i < FIELDS; i++)
        known->series[i] =
            (struct series){.champion = fields[i].learner,
                            .model = g_memdup2(fields[i].model, fields[i].model_bytes),
                            .record = UINT32_MAX,
                            .verdicts = RECORD_LENGTH};
}

void predictor_attend(struct predictor *predictor, unsigned word, enum attention attention)
{
    predictor->words[word].attention = attention;
}

static const struct row *newest(const struct predictor *predictor)
{
    return &g_array_index(predictor->rows, struct row, predictor->rows->len - 1);
}

static bool foresees(const struct learner *learner, const void *model,
                     const struct question *question, const struct row *row)
{
    return (learner->predict(model, question) & low_bits(question->field.bits)) ==
           field_of(row, question->field);
}

static unsigned recent_errors(const struct series *series)
{
    return (unsigned)__builtin_popcountll(~series->record &
                                          low_bits(MIN(series->verdicts, RECORD_LENGTH)));
}

/* Right at least three times in four, and not wrong twice just now. */
static bool is_trusted(const struct series *series)
{
    unsigned count = MIN(series->verdicts, RECORD_LENGTH);
    return series->champion && count > 0 && (series->record & 3) != 0 &&
           4 * recent_errors(series) <= count;
}

static struct examples examples_for(const struct predictor *predictor, struct field field)
{
    size_t count = MIN(predictor->rows->len, predictor->words[field.word].observations);
    struct examples examples = {.rows = newest(predictor) + 1 - count,
                                .count = count,
                                .last_position = predictor->position,
                                .field = field};
    for (unsigned i = 0; i < ROW_WORDS; i++)
        if (predictor->words[i].attention == ATTENTION_FULL &&
            predictor->words[i].observations >= count)
            examples.inputs |= BIT(i);
    examples.inputs |= BIT(field.word);
    return examples;
}

/* Looks for a learner that foresees `row`. Costly ones are fitted ever more rarely. */
static void choose_champion(const struct predictor *predictor, struct series *series,
                            const struct question *question, const struct row *row)
{
    const struct word *word = &predictor->words[question->field.word];
    struct examples examples = examples_for(predictor, question->field);
    bool may_train = word->observations >= series->next_training;

    FOR_EACH_BIT(index, word->attention == ATTENTION_FULL ? predictor->all : predictor->quick) {
        const struct learner *learner = learner_at(index);
        const bool is_costly = learner->cost >= FIT_SEARCH;
        /* A bitwise learner does as well on the halves. */
        if (examples.count < learner->least_examples || (is_costly && !may_train) ||
            (learner->kind == LEARNER_BITWISE && question->field.bits == 64))
            continue;
        if (is_costly)
            series->next_training = word->observations + MAX(examples.count / 2, 8);
        g_autofree void *model = series->champion == learner
                                     ? g_memdup2(series->model, learner->model_bytes)
                                     : g_malloc0(learner->model_bytes);
        /* A stepwise champion errs on what it has never seen, and is still better for the lesson.
         */
        bool retrained = learner == series->champion && learner_is_stepwise(learner);
        if (!learner->fit(model, &examples) ||
            !(retrained || foresees(learner, model, question, row)))
            continue;
        /* A newcomer starts a record of its own. Early on its one success counts; later that may
         * be luck, and it has to be right once more. */
        if (series->champion != learner) {
            series->verdicts = word->observations < FIRST_VERDICT;
            series->record = series->verdicts;
        }
        g_free(series->model);
        series->model = g_steal_pointer(&model);
        series->champion = learner;
        return;
    }
}

/* A new visit may have another stride. If its first two steps agree, neither was an error. */
static bool takes_new_stride(const struct predictor *predictor, struct series *series,
                             const struct question *question, const struct row *row)
{
    if (series->champion != &stride_learner || predictor->rows->len != 2 ||
        question->distance != 1 || predictor->words[question->field.word].trained)
        return false;
    const struct examples examples = examples_for(predictor, question->field);
    g_autofree void *model = g_malloc0(stride_learner.model_bytes);
    if (examples.count < stride_learner.least_examples || !stride_learner.fit(model, &examples) ||
        !foresees(&stride_learner, model, question, row))
        return false;
    g_free(series->model);
    series->model = g_steal_pointer(&model);
    series->record |= 1;
    return true;
}

/* Returns false if a trusted champion was wrong. */
static bool judge(const struct predictor *predictor, struct series *series,
                  const struct question *question, const struct row *row)
{
    bool trusted = is_trusted(series);
    if (series->champion && learner_is_stepwise(series->champion) && question->distance != 1)
        return true;
    if (predictor->words[question->field.word].trained && question->distance == 1 &&
        series->champion && series->champion->complete)
        series->champion->complete(series->model, field_of(question->row, question->field),
                                   field_of(row, question->field));
    bool right = series->champion && (foresees(series->champion, series->model, question, row) ||
                                      takes_new_stride(predictor, series, question, row));
    /* One surprise may be a new visit to the loop, after which the same formula holds again. */
    bool forgiven = trusted && !learner_is_stepwise(series->champion) &&
                    series->verdicts >= FIRST_VERDICT &&
                    (~series->record & low_bits(MIN(series->verdicts, 32))) == 0;
    series->record = series->record << 1 | right;
    series->verdicts++;
    if (!right && !forgiven && question->distance == 1 &&
        !predictor->words[question->field.word].trained)
        choose_champion(predictor, series, question, row);
    return right || !trusted;
}

/* The series that predicts a half of the word. */
static unsigned best_field(const struct word *word, unsigned half)
{
    const struct series *series = word->series;
    bool halves_are_better = is_trusted(&series[LOW_HALF]) && is_trusted(&series[HIGH_HALF]) &&
                             MAX(recent_errors(&series[LOW_HALF]),
                                 recent_errors(&series[HIGH_HALF])) < recent_errors(&series[WHOLE]);
    return is_trusted(&series[WHOLE]) && !halves_are_better ? WHOLE : half;
}

static void score(const struct predictor *predictor, const struct word *word,
                  struct question question, const struct row *row)
{
    unsigned field = best_field(word, (uint32_t)word->changed_bits != 0 ? LOW_HALF : HIGH_HALF);
    const struct series *series = &word->series[field];
    if (!predictor->scores || word->attention != ATTENTION_FULL || !is_trusted(series) ||
        (learner_is_stepwise(series->champion) && question.distance != 1))
        return;
    const size_t index = learner_index(series->champion);
    question.field = field_for(question.field.word, field);
    predictor->scores->predictions[index]++;
    predictor->scores->right[index] += foresees(series->champion, series->model, &question, row);
}

static bool observe_word(struct predictor *predictor, unsigned index, uint64_t position,
                         const struct row *row)
{
    struct word *word = &predictor->words[index];
    struct question question = {newest(predictor), predictor->position,
                                position - predictor->position, field_for(index, WHOLE)};
    bool whole_trusted = is_trusted(&word->series[WHOLE]);

    word->changed_bits |= newest(predictor)->words[index] ^ row->words[index];
    score(predictor, word, question, row);
    bool as_expected = judge(predictor, &word->series[WHOLE], &question, row);
    if (whole_trusted && recent_errors(&word->series[WHOLE]) == 0 &&
        word->observations > RECORD_LENGTH)
        return true;
    for (unsigned half = LOW_HALF; half <= HIGH_HALF; half++) {
        question.field = field_for(index, half);
        as_expected &= judge(predictor, &word->series[half], &question, row) || whole_trusted;
    }
    return as_expected;
}

uint64_t predictor_observe(struct predictor *predictor, uint64_t position, const struct row *row)
{
    uint64_t surprises = 0;
    for (unsigned i = 0; i < ROW_WORDS; i++) {
        const struct word *word = &predictor->words[i];
        if (word->attention != ATTENTION_NONE && word->observations > 0 &&
            !observe_word(predictor, i, position, row))
            surprises |= BIT(i);
    }
    for (unsigned i = 0; i < ROW_WORDS; i++)
        predictor->words[i].observations += predictor->words[i].attention != ATTENTION_NONE;
    if (position != predictor->position + 1)
        g_array_set_size(predictor->rows, 0);
    else if (predictor->rows->len == MAX_ROWS)
        g_array_remove_range(predictor->rows, 0, MAX_ROWS - ROWS_KEPT);
    g_array_append_vals(predictor->rows, row, 1);
    predictor->position = position;
    return surprises;
}

void predictor_restart(struct predictor *predictor, uint64_t position, const struct row *row)
{
    for (unsigned i = 0; i < ROW_WORDS; i++)
        predictor->words[i].observations += predictor->words[i].observations == 0 &&
                                            predictor->words[i].attention != ATTENTION_NONE;
    g_array_set_size(predictor->rows, 0);
    g_array_append_vals(predictor->rows, row, 1);
    predictor->position = position;
}

/* The trusted champions. */
static void list_terms(const struct predictor *predictor, struct terms *terms)
{
    terms->count = 0;
    for (unsigned i = 0; i < ROW_WORDS; i++) {
        const struct word *word = &predictor->words[i];
        for (unsigned half = LOW_HALF; half <= HIGH_HALF && word->attention != ATTENTION_NONE;
             half++) {
            const unsigned field = best_field(word, half);
            const struct series *series = &word->series[field];
            if (is_trusted(series))
                terms->of[terms->count++] =
                    (struct term){series->champion, series->model, field_for(i, field)};
            if (field == WHOLE)
                break;
        }
    }
}

bool predictor_is_stepwise(const struct predictor *predictor)
{
    struct terms terms;
    list_terms(predictor, &terms);
    return terms_are_stepwise(&terms);
}

static void spoil(const struct predictor *predictor, struct row *row)
{
    GRand *random = predictor->garbage;
    uint64_t changing = 0;
    for (unsigned i = 0; i < ROW_WORDS; i++)
        if (predictor->words[i].attention != ATTENTION_NONE)
            changing |= BIT(i);
    if (changing == 0 || g_rand_boolean(random))
        return;
    for (int skip = g_rand_int_range(random, 0, __builtin_popcountll(changing)); skip > 0; skip--)
        changing &= changing - 1;
    const uint64_t errors[] = {1,
                               UINT64_MAX,
                               8,
                               (uint64_t)-8,
                               BIT(g_rand_int_range(random, 0, 64)),
                               (uint64_t)g_rand_int(random) << 32 | g_rand_int(random)};
    row->words[__builtin_ctzll(changing)] +=
        errors[g_rand_int_range(random, 0, G_N_ELEMENTS(errors))];
}

void predictor_predict(struct predictor *predictor, uint64_t position, struct row *row)
{
    struct terms terms;
    list_terms(predictor, &terms);
    *row = *newest(predictor);
    terms_advance(&terms, predictor->position, position, row);
    if (predictor->garbage)
        spoil(predictor, row);
}

void predictor_forecast(struct predictor *predictor, uint64_t position, struct forecast *forecast)
{
    struct terms terms;
    list_terms(predictor, &terms);
    forecast->size = 0;
    forecast->reaches_on = !predictor->garbage && forecast_store_terms(forecast, &terms);
    forecast->position = forecast->reaches_on ? predictor->position : position;
    predictor_predict(predictor, forecast->position, &forecast->row);
}

unsigned predictor_trusted_halves(const struct predictor *predictor, unsigned word)
{
    const struct word *known = &predictor->words[word];
    unsigned halves = 0;
    for (unsigned half = LOW_HALF; half <= HIGH_HALF; half++) {
        bool constant =
            known->observations > 1 && (uint32_t)(known->changed_bits >> 32 * half) == 0;
        halves |= (unsigned)(constant || is_trusted(&known->series[best_field(known, half)]))
                  << half;
    }
    return halves;
}

bool predictor_has_verdict(const struct predictor *predictor, unsigned word)
{
    return predictor->words[word].observations >= FIRST_VERDICT;
}

uint64_t predictor_changed_bits(const struct predictor *predictor, unsigned word)
{
    return predictor->words[word].changed_bits;
}

const struct learner *predictor_champion(const struct predictor *predictor, unsigned word)
{
    const struct word *known = &predictor->words[word];
    unsigned half = (uint32_t)known->changed_bits != 0 ? LOW_HALF : HIGH_HALF;
    const struct series *series = &known->series[best_field(known, half)];
    return is_trusted(series) ? series->champion : NULL;
}
