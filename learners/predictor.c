#include "learners/predictor.h"

#include "state/failure.h"

#include <string.h>

enum {
    MAX_ROWS = 1024,
    ROWS_KEPT = 640, /* when the history is full */
    QUICK_LEARNERS = 4,
    RECORD_LENGTH = 8,
    FIRST_VERDICT = 3,
};

/* Simplest first, since a simple learner that fits is the likeliest to keep fitting. */
static const struct learner *learners[LEARNER_COUNT] = {
    &last_learner,     &stride_learner,   &float_learner,   &polynomial_learner, &affine_learner,
    &wrapping_learner, &modular_learner,  &mean_learner,    &binary_learner,     &linear_learner,
    &tree_learner,     &logistic_learner, &network_learner,
};

static size_t learner_count = OWN_LEARNERS;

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
    bool preset; /* its champions came from a file, and are never replaced */
    struct series series[FIELDS];
};

struct predictor {
    struct learner_set learners;
    bool by_name;
    struct learner_scores *scores;
    GRand *garbage;
    GArray *rows; /* at consecutive positions */
    uint64_t position;
    struct word words[ROW_WORDS];
};

struct learner_set learner_set_default(void)
{
    return (struct learner_set){.members = (uint32_t)low_bits(learner_count)};
}

const struct learner *learner_at(size_t index)
{
    return index < learner_count ? learners[index] : NULL;
}

bool learner_add(const struct learner *learner)
{
    if (learner_count == LEARNER_COUNT)
        return false;
    learners[learner_count++] = learner;
    return true;
}

char *learner_names(void)
{
    GString *names = g_string_new(NULL);
    for (size_t i = 0; i < learner_count; i++)
        g_string_append_printf(names, "%s, ", learners[i]->name);
    return g_string_free(g_string_append(names, "garbage"), false);
}

bool learner_set_parse(const char *list, struct learner_set *set, GError **error)
{
    g_auto(GStrv) names = g_strsplit(*list ? list : " ", ",", -1);
    *set = (struct learner_set){0};
    for (char **name = names; *name; name++) {
        size_t index = 0;
        g_strstrip(*name);
        while (index < learner_count && g_ascii_strcasecmp(*name, learners[index]->name) != 0)
            index++;
        if (index < learner_count) {
            set->members |= 1U << index;
        } else if (g_ascii_strcasecmp(*name, "garbage") == 0) {
            set->garbage = true;
        } else {
            g_autofree char *known = learner_names();
            return fail(error, STATUS_FAILED, "there is no learner '%s'; choose from %s", *name,
                        known);
        }
    }
    if (set->members == 0)
        set->members = learner_set_default().members;
    return true;
}

struct predictor *predictor_create(struct learner_set set, enum effort effort,
                                   struct learner_scores *scores)
{
    struct predictor *predictor = g_new0(struct predictor, 1);
    const size_t beyond_effort[] = {
        [EFFORT_ALGEBRA] = 4, [EFFORT_REGRESSION] = 2, [EFFORT_GRADIENTS] = 0};
    predictor->learners = set;
    predictor->scores = scores;
    predictor->by_name = set.members != learner_set_default().members;
    if (!predictor->by_name)
        predictor->learners.members &=
            ~(uint32_t)(low_bits(beyond_effort[effort]) << (OWN_LEARNERS - beyond_effort[effort]));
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

void predictor_preset(struct predictor *predictor, unsigned word,
                      const struct fitted fields[FIELDS])
{
    struct word *known = &predictor->words[word];
    known->preset = true;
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

static bool is_costly(const struct learner *learner)
{
    return learner->stepwise || learner == &binary_learner;
}

/* Looks for a learner that foresees `row`. Costly ones are fitted ever more rarely. */
static void elect(const struct predictor *predictor, struct series *series,
                  const struct question *question, const struct row *row)
{
    const struct word *word = &predictor->words[question->field.word];
    struct examples examples = examples_for(predictor, question->field);
    size_t limit =
        word->attention == ATTENTION_FULL || predictor->by_name ? learner_count : QUICK_LEARNERS;
    bool may_train = word->observations >= series->next_training;

    FOR_EACH_BIT(index, predictor->learners.members & low_bits(limit)) {
        const struct learner *learner = learners[index];
        /* A bitwise learner does as well on the halves. */
        if (examples.count < learner->least_examples || (is_costly(learner) && !may_train) ||
            (learner_is_bitwise(learner) && question->field.bits == 64))
            continue;
        if (is_costly(learner))
            series->next_training = word->observations + MAX(examples.count / 2, 8);
        g_autofree void *model = series->champion == learner
                                     ? g_memdup2(series->model, learner->model_bytes)
                                     : g_malloc0(learner->model_bytes);
        /* A stepwise champion errs on what it has never seen, and is still better for the lesson.
         */
        bool retrained = learner == series->champion && learner->stepwise;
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

/* Returns false if a trusted champion was wrong. */
static bool judge(const struct predictor *predictor, struct series *series,
                  const struct question *question, const struct row *row)
{
    bool trusted = is_trusted(series);
    if (series->champion && series->champion->stepwise && question->distance != 1)
        return true;
    bool right = series->champion && foresees(series->champion, series->model, question, row);
    /* One surprise may be a new visit to the loop, after which the same formula holds again. */
    bool forgiven = trusted && !series->champion->stepwise && series->verdicts >= FIRST_VERDICT &&
                    (~series->record & low_bits(MIN(series->verdicts, 32))) == 0;
    series->record = series->record << 1 | right;
    series->verdicts++;
    if (!right && !forgiven && question->distance == 1 &&
        !predictor->words[question->field.word].preset)
        elect(predictor, series, question, row);
    return right || !trusted;
}

/* The series that speaks for a half of the word. */
static unsigned speaker(const struct word *word, unsigned half)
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
    unsigned field = speaker(word, (uint32_t)word->changed_bits != 0 ? LOW_HALF : HIGH_HALF);
    const struct series *series = &word->series[field];
    if (!predictor->scores || word->attention != ATTENTION_FULL || !is_trusted(series) ||
        (series->champion->stepwise && question.distance != 1))
        return;
    size_t index = 0;
    while (learners[index] != series->champion)
        index++;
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

bool predictor_is_stepwise(const struct predictor *predictor)
{
    for (unsigned i = 0; i < ROW_WORDS; i++) {
        const struct word *word = &predictor->words[i];
        for (unsigned half = LOW_HALF; half <= HIGH_HALF && word->attention != ATTENTION_NONE;
             half++) {
            const struct series *series = &word->series[speaker(word, half)];
            if (is_trusted(series) && series->champion->stepwise)
                return true;
        }
    }
    return false;
}

static uint64_t predict_word(const struct word *word, unsigned index, struct question question)
{
    uint64_t value = question.row->words[index];
    for (unsigned half = LOW_HALF; half <= HIGH_HALF && word->attention != ATTENTION_NONE; half++) {
        unsigned field = speaker(word, half);
        const struct series *series = &word->series[field];
        if (!is_trusted(series))
            continue;
        question.field = field_for(index, field);
        value =
            with_field(value, question.field, series->champion->predict(series->model, &question));
        if (field == WHOLE)
            break;
    }
    return value;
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
    uint64_t step = predictor_is_stepwise(predictor) ? 1 : position - predictor->position;
    *row = *newest(predictor);
    for (uint64_t at = predictor->position; at < position; at += step) {
        struct row before = *row;
        for (unsigned i = 0; i < ROW_WORDS; i++)
            row->words[i] =
                predict_word(&predictor->words[i], i, (struct question){&before, at, step, {0}});
    }
    if (predictor->garbage)
        spoil(predictor, row);
}

unsigned predictor_trusted_halves(const struct predictor *predictor, unsigned word)
{
    const struct word *known = &predictor->words[word];
    unsigned halves = 0;
    for (unsigned half = LOW_HALF; half <= HIGH_HALF; half++) {
        bool constant =
            known->observations > 1 && (uint32_t)(known->changed_bits >> 32 * half) == 0;
        halves |= (unsigned)(constant || is_trusted(&known->series[speaker(known, half)])) << half;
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
    const struct series *series = &known->series[speaker(known, half)];
    return is_trusted(series) ? series->champion : NULL;
}
