/* learners/congruential.c - recurrences x' = a x + c, modulo a power of two or an unknown number.
 *
 * Such a recurrence seen at every k-th step is another one, so sampling does not hide it.
 */
#include "learners/stored_form.h"

typedef unsigned __int128 uint128;
typedef __int128 int128;

enum { MODULAR_EXAMPLES = 12, CHECKED_EXAMPLES = 16 };

struct recurrence {
    uint64_t multiplier;
    uint64_t increment;
    uint64_t modulus; /* 0 stands for 2^64 */
};

static uint64_t multiply_add(uint64_t a, uint64_t x, uint64_t c, uint64_t modulus)
{
    return (modulus & (modulus - 1)) == 0 ? (a * x + c) & (modulus - 1)
                                          : (uint64_t)(((uint128)a * x + c) % modulus);
}

/* Jumps by repeated squaring. */
static uint64_t predict(const void *model, const struct question *question)
{
    struct recurrence jump = *(const struct recurrence *)model;
    uint64_t value = field_of(question->row, question->field);
    for (uint64_t distance = question->distance; distance != 0; distance >>= 1) {
        if (distance & 1)
            value = multiply_add(jump.multiplier, value, jump.increment, jump.modulus);
        jump.increment =
            multiply_add(jump.multiplier, jump.increment, jump.increment, jump.modulus);
        jump.multiplier = multiply_add(jump.multiplier, jump.multiplier, 0, jump.modulus);
    }
    return value;
}

static size_t at_most(size_t count, size_t limit)
{
    return count < limit ? count : limit;
}

static bool explains(const struct recurrence *recurrence, const struct examples *examples,
                     size_t count)
{
    for (size_t back = 1; back < at_most(examples->count, count); back++)
        if (multiply_add(recurrence->multiplier, example_back(examples, back),
                         recurrence->increment,
                         recurrence->modulus) != example_back(examples, back - 1))
            return false;
    return true;
}

/* Newton's iteration doubles the number of right bits each time. */
static uint64_t inverse_of_odd(uint64_t odd)
{
    uint64_t inverse = odd;
    for (int i = 0; i < 5; i++)
        inverse *= 2 - odd * inverse;
    return inverse;
}

static bool fit_affine(void *model, const struct examples *examples)
{
    struct recurrence *recurrence = model;
    uint64_t earlier = example_back(examples, 1) - example_back(examples, 2);
    uint64_t later = example_back(examples, 0) - example_back(examples, 1);
    uint64_t seen = 1;
    if (earlier == 0)
        return false;
    for (size_t back = 0; back < at_most(examples->count, CHECKED_EXAMPLES); back++)
        seen |= example_back(examples, back);

    /* The multiplier's top bits stay unknown if the differences are even, and do not matter. */
    int twos = __builtin_ctzll(earlier);
    recurrence->multiplier = (later >> twos) * inverse_of_odd(earlier >> twos);
    recurrence->increment =
        example_back(examples, 0) - recurrence->multiplier * example_back(examples, 1);
    recurrence->modulus = low_bits((uint64_t)(64 - __builtin_clzll(seen))) + 1;
    return explains(recurrence, examples, 4);
}

/* Those unknown top bits do matter to a run that samples the same generator at other steps. There
 * they add a constant error, in the same bits. */
static void complete_affine(void *model, uint64_t before, uint64_t after)
{
    struct recurrence *recurrence = model;
    const uint64_t mask = recurrence->modulus - 1;
    const uint64_t error = after - recurrence->multiplier * before - recurrence->increment;
    if (after != before && (recurrence->modulus & mask) == 0 &&
        (error * (after - before) & mask) == 0)
        recurrence->increment += error & mask;
}

static const struct stored_form stored = {.parameters = {"multiplier", "increment", "modulus"}};

const struct learner affine_learner = {
    .name = "affine",
    .kind = LEARNER_FORMULA,
    .cost = FIT_ALGEBRA,
    .model_bytes = sizeof(struct recurrence),
    .least_examples = 3,
    .fit = fit_affine,
    .predict = predict,
    .complete = complete_affine,
    .stored = &stored,
};

static uint128 greatest_common_divisor(uint128 a, uint128 b)
{
    while (b != 0) {
        uint128 rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* 0 if there is none. */
static uint64_t inverse_modulo(uint64_t value, uint64_t modulus)
{
    int128 factors[] = {0, 1};
    uint64_t rests[] = {modulus, value};
    while (rests[1] != 0) {
        uint64_t quotient = rests[0] / rests[1];
        int128 factor = factors[0] - (int128)quotient * factors[1];
        uint64_t rest = rests[0] % rests[1];
        factors[0] = factors[1];
        factors[1] = factor;
        rests[0] = rests[1];
        rests[1] = rest;
    }
    return rests[0] == 1 ? (uint64_t)(factors[0] < 0 ? factors[0] + modulus : factors[0]) : 0;
}

static int128 difference(const struct examples *examples, size_t back)
{
    return (int128)example_back(examples, back) - example_back(examples, back + 1);
}

static uint64_t residue(int128 value, uint64_t modulus)
{
    int128 rest = value % modulus;
    return (uint64_t)(rest < 0 ? rest + modulus : rest);
}

static uint128 magnitude(int128 value)
{
    return (uint128)(value < 0 ? -value : value);
}

/* |b b - a c|, or 0 if that does not fit. */
static uint128 determinant(int128 a, int128 b, int128 c)
{
    uint128 square = magnitude(b) * magnitude(b);
    uint128 product = magnitude(a) * magnitude(c);
    if ((a < 0) != (c < 0))
        return square + product < square ? 0 : square + product;
    return square > product ? square - product : product - square;
}

/* Successive differences grow by the multiplier, so the modulus divides their determinants. */
static bool fit_modular(void *model, const struct examples *examples)
{
    struct recurrence *recurrence = model;
    size_t count = at_most(examples->count, MODULAR_EXAMPLES);
    uint128 modulus = 0;
    for (size_t back = 0; back + 3 < count && modulus != 1; back++)
        modulus = greatest_common_divisor(determinant(difference(examples, back),
                                                      difference(examples, back + 1),
                                                      difference(examples, back + 2)),
                                          modulus);
    if (modulus > UINT64_MAX || modulus <= example_back(examples, 0) || modulus < 2)
        return false;

    recurrence->modulus = (uint64_t)modulus;
    for (size_t back = 0; back + 2 < count; back++) {
        uint64_t inverse = inverse_modulo(
            residue(difference(examples, back + 1), recurrence->modulus), recurrence->modulus);
        if (inverse == 0)
            continue;
        recurrence->multiplier =
            multiply_add(residue(difference(examples, back), recurrence->modulus), inverse, 0,
                         recurrence->modulus);
        uint64_t product =
            multiply_add(recurrence->multiplier, example_back(examples, 1), 0, recurrence->modulus);
        recurrence->increment =
            residue((int128)example_back(examples, 0) - product, recurrence->modulus);
        return explains(recurrence, examples, count);
    }
    return false;
}

const struct learner modular_learner = {
    .name = "modular",
    .kind = LEARNER_FORMULA,
    .cost = FIT_ALGEBRA,
    .model_bytes = sizeof(struct recurrence),
    .least_examples = 7,
    .fit = fit_modular,
    .predict = predict,
    .stored = &stored,
};
