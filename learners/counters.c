/* learners/counters.c - values that stand still or count, in integer or floating-point steps. */
#include "learners/learner.h"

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

const struct learner last_learner = {"last", 1, 1, false, fit_last, predict_last};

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

const struct learner mean_learner = {"mean", sizeof(uint64_t), 3, false, fit_mean, predict_mean};

static bool fit_stride(void *model, const struct examples *examples)
{
    *(uint64_t *)model = example_back(examples, 0) - example_back(examples, 1);
    return true;
}

static uint64_t predict_stride(const void *model, const struct question *question)
{
    return latest(question) + *(const uint64_t *)model * question->distance;
}

const struct learner stride_learner = {"stride", sizeof(uint64_t), 2,
                                       false,    fit_stride,       predict_stride};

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

const struct learner float_learner = {"float", sizeof(double), 2, false, fit_float, predict_float};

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

const struct learner polynomial_learner = {"polynomial",   sizeof(struct polynomial), 3, false,
                                           fit_polynomial, predict_polynomial};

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

const struct learner wrapping_learner = {"wrapping",   sizeof(struct wrapping), 4, false,
                                         fit_wrapping, predict_wrapping};
