/* learners/counters.c - values that stand still or count, in integer or floating-point steps. */
#include "learners/stored_form.h"

#include <math.h>
#include <string.h>

enum { MEAN_EXAMPLES = 15, MAX_DEGREE = 3, WRAP_EXAMPLES = 64 };

static uint64_t latest(const struct question *question)
{
    return field_of(question->row, question->field);
}

static bool fit_last(void *model, const struct examples *examples)
{
    (void)model;
    (void)examples;
    return true;
}

static uint64_t predict_last(const void *model, const struct question *question)
{
    (void)model;
    return latest(question);
}

const struct learner last_learner = {
    .name = "last",
    .kind = LEARNER_CONSTANT,
    .cost = FIT_TRIVIAL,
    .model_bytes = 1,
    .least_examples = 1,
    .fit = fit_last,
    .predict = predict_last,
    .stored = &(const struct stored_form){.parameters = {NULL}},
};

/* Each bit takes its mean over the recent past, rounded. */
static bool fit_mean(void *model, const struct examples *examples)
{
    size_t count = examples->count < MEAN_EXAMPLES ? examples->count : MEAN_EXAMPLES;
    uint64_t *mean = model;
    *mean = 0;
    for (unsigned bit = 0; bit < examples->field.bits; bit++) {
        size_t ones = 0;
        for (size_t back = 0; back < count; back++)
            ones += example_back(examples, back) >> bit & 1;
        *mean |= 2 * ones > count ? BIT(bit) : 0;
    }
    return true;
}

static uint64_t predict_mean(const void *model, const struct question *question)
{
    (void)question;
    return *(const uint64_t *)model;
}

const struct learner mean_learner = {
    .name = "mean",
    .kind = LEARNER_CONSTANT,
    .cost = FIT_ALGEBRA,
    .model_bytes = sizeof(uint64_t),
    .least_examples = 3,
    .fit = fit_mean,
    .predict = predict_mean,
    .stored = &(const struct stored_form){.parameters = {"value"}},
};

static bool fit_stride(void *model, const struct examples *examples)
{
    *(uint64_t *)model = example_back(examples, 0) - example_back(examples, 1);
    return true;
}

static uint64_t predict_stride(const void *model, const struct question *question)
{
    return latest(question) + *(const uint64_t *)model * question->distance;
}

const struct learner stride_learner = {
    .name = "stride",
    .kind = LEARNER_FORMULA,
    .cost = FIT_TRIVIAL,
    .model_bytes = sizeof(uint64_t),
    .least_examples = 2,
    .fit = fit_stride,
    .predict = predict_stride,
    .stored = &(const struct stored_form){.parameters = {"stride"}},
};

union number {
    uint64_t bits;
    double wide;
    float narrow;
};

static double to_number(uint64_t bits, struct field field)
{
    union number number = {bits};
    return field.bits == 64 ? number.wide : number.narrow;
}

static bool fit_float(void *model, const struct examples *examples)
{
    double *step = model;
    *step = to_number(example_back(examples, 0), examples->field) -
            to_number(example_back(examples, 1), examples->field);
    /* Integers would pass for denormal numbers. */
    return isnormal(*step) && fabs(*step) > 1e-30;
}

static uint64_t predict_float(const void *model, const struct question *question)
{
    union number number = {.wide = to_number(latest(question), question->field) +
                                   *(const double *)model * (double)question->distance};
    if (question->field.bits == 32)
        number.narrow = (float)number.wide;
    return number.bits;
}

static void save_float(json_t *object, const struct trained_model *trained, const void *model)
{
    (void)trained;
    json_object_set_new(object, "stride", json_real(*(const double *)model));
}

static bool load_float(struct model_reader *reader, const json_t *object, struct field field)
{
    const json_t *stride = json_object_get(object, "stride");
    double *step = reader_allocate(reader, sizeof *step);
    (void)field;
    if (!step)
        return false;
    *step = json_number_value(stride);
    return json_is_number(stride) || reader_refuse(reader, "'stride' must be a number");
}

const struct learner float_learner = {
    .name = "float",
    .kind = LEARNER_FORMULA,
    .cost = FIT_TRIVIAL,
    .model_bytes = sizeof(double),
    .least_examples = 2,
    .fit = fit_float,
    .predict = predict_float,
    .stored = &(const struct stored_form){.save = save_float, .load = load_float},
};

struct polynomial {
    uint64_t position;
    uint64_t differences[MAX_DEGREE + 1]; /* backward ones, at `position` */
};

/* Uses the lowest degree that the examples allow. */
static bool fit_polynomial(void *model, const struct examples *examples)
{
    struct polynomial *polynomial = model;
    size_t count = examples->count < MAX_DEGREE + 1 ? examples->count : MAX_DEGREE + 1;
    uint64_t values[MAX_DEGREE + 1];
    *polynomial = (struct polynomial){.position = examples->last_position};
    for (size_t back = 0; back < count; back++)
        values[back] = example_back(examples, back);
    for (size_t order = 0; order < count; order++) {
        polynomial->differences[order] = values[0];
        for (size_t back = 0; back + order + 1 < count; back++)
            values[back] -= values[back + 1];
    }
    return true;
}

static uint64_t predict_polynomial(const void *model, const struct question *question)
{
    const struct polynomial *polynomial = model;
    uint64_t steps = question->position + question->distance - polynomial->position;
    unsigned __int128 binomial = 1;
    uint64_t value = 0;
    for (unsigned order = 0; order <= MAX_DEGREE; order++) {
        value += polynomial->differences[order] * (uint64_t)binomial;
        binomial = binomial * (steps + order) / (order + 1);
    }
    return value;
}

const struct learner polynomial_learner = {
    .name = "polynomial",
    .kind = LEARNER_FORMULA,
    .cost = FIT_TRIVIAL,
    .model_bytes = sizeof(struct polynomial),
    .least_examples = 3,
    .fit = fit_polynomial,
    .predict = predict_polynomial,
};

struct wrapping {
    uint64_t lowest;
    uint64_t step;
    uint64_t modulus;
};

/* A counter that wraps moves by one of two amounts, which differ by its modulus. */
static bool fit_wrapping(void *model, const struct examples *examples)
{
    struct wrapping found = {.lowest = example_back(examples, 0)};
    uint64_t highest = found.lowest;
    uint64_t fall = 0;
    for (size_t back = 1; back < examples->count && back < WRAP_EXAMPLES; back++) {
        uint64_t from = example_back(examples, back);
        uint64_t to = example_back(examples, back - 1);
        uint64_t *move = to > from ? &found.step : &fall;
        uint64_t size = to > from ? to - from : from - to;
        if (*move != 0 && *move != size)
            return false;
        *move = size;
        found.lowest = from < found.lowest ? from : found.lowest;
        highest = from > highest ? from : highest;
    }
    found.modulus = found.step + fall;
    if (highest < found.modulus)
        found.lowest = 0;
    *(struct wrapping *)model = found;
    return found.step != 0 && fall != 0 && found.modulus > fall;
}

static uint64_t predict_wrapping(const void *model, const struct question *question)
{
    const struct wrapping *wrapping = model;
    unsigned __int128 moved = (unsigned __int128)wrapping->step * question->distance;
    return wrapping->lowest +
           (uint64_t)((latest(question) - wrapping->lowest + moved) % wrapping->modulus);
}

static const char *flaw_of_wrapping(const void *model)
{
    return ((const struct wrapping *)model)->modulus == 0 ? "'modulus' must not be 0" : NULL;
}

const struct learner wrapping_learner = {
    .name = "wrapping",
    .kind = LEARNER_FORMULA,
    .cost = FIT_ALGEBRA,
    .model_bytes = sizeof(struct wrapping),
    .least_examples = 4,
    .fit = fit_wrapping,
    .predict = predict_wrapping,
    .flaw = flaw_of_wrapping,
    .stored = &(const struct stored_form){.parameters = {"lowest", "stride", "modulus"}},
};
