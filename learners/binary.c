/* learners/binary.c - recurrences that are linear over GF(2), such as xorshift and CRCs.
 *
 * Each word of such a generator is an xor of some of its own earlier values, whatever the other
 * words hold. Berlekamp-Massey finds which from one bit, and x^k modulo that polynomial jumps k
 * positions.
 */
#include "learners/learner.h"

#include <string.h>

enum {
    MAX_DEGREE = 256,
    LIMBS = MAX_DEGREE / 64 + 1,
    SPARE_EXAMPLES = 12, /* beyond those that any sequence would fit */
};

struct polynomial {
    uint64_t limbs[LIMBS];
};

struct recurrence {
    struct polynomial characteristic;
    unsigned degree;
    uint64_t first_position;
    uint64_t values[MAX_DEGREE];
};

static bool coefficient(const struct polynomial *polynomial, size_t power)
{
    return polynomial->limbs[power / 64] >> power % 64 & 1;
}

static void add(struct polynomial *sum, const struct polynomial *term)
{
    for (size_t i = 0; i < LIMBS; i++)
        sum->limbs[i] ^= term->limbs[i];
}

static void times_x(struct polynomial *polynomial)
{
    for (size_t i = LIMBS - 1; i > 0; i--)
        polynomial->limbs[i] = polynomial->limbs[i] << 1 | polynomial->limbs[i - 1] >> 63;
    polynomial->limbs[0] <<= 1;
}

static bool dot(const struct polynomial *a, const struct polynomial *b)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < LIMBS; i++)
        sum ^= a->limbs[i] & b->limbs[i];
    return __builtin_parityll(sum);
}

/* Returns the length of the shortest recurrence for a mixture of the field's bits. */
static size_t berlekamp_massey(const struct examples *examples, size_t count,
                               struct polynomial *connection)
{
    const uint64_t mixture = 0x9e3779b97f4a7c15;
    struct polynomial previous = {{1}};
    struct polynomial recent = {{0}};
    size_t length = 0;

    *connection = previous;
    for (size_t n = 0; n < count && length <= MAX_DEGREE; n++) {
        times_x(&recent);
        recent.limbs[0] |=
            (uint64_t)__builtin_parityll(example_back(examples, count - 1 - n) & mixture);
        times_x(&previous);
        if (!dot(connection, &recent))
            continue;
        struct polynomial before = *connection;
        add(connection, &previous);
        if (2 * length <= n) {
            length = n + 1 - length;
            previous = before;
        }
    }
    return length;
}

static bool fit(void *model, const struct examples *examples)
{
    const size_t most = 2 * MAX_DEGREE + SPARE_EXAMPLES;
    struct recurrence *recurrence = model;
    struct polynomial connection;
    size_t count = examples->count < most ? examples->count : most;
    size_t degree = berlekamp_massey(examples, count, &connection);
    if (degree == 0 || 2 * degree + SPARE_EXAMPLES > count)
        return false;

    *recurrence = (struct recurrence){.degree = (unsigned)degree,
                                      .first_position = examples->last_position + 1 - degree};
    for (size_t i = 0; i <= degree; i++)
        recurrence->characteristic.limbs[i / 64] |= (uint64_t)coefficient(&connection, degree - i)
                                                    << i % 64;
    for (size_t i = 0; i < degree; i++)
        recurrence->values[i] = example_back(examples, degree - 1 - i);
    return true;
}

static void times_x_modulo(struct polynomial *polynomial, const struct recurrence *recurrence)
{
    times_x(polynomial);
    if (coefficient(polynomial, recurrence->degree))
        add(polynomial, &recurrence->characteristic);
}

static uint64_t predict(const void *model, const struct question *question)
{
    const struct recurrence *recurrence = model;
    uint64_t exponent = question->position + question->distance - recurrence->first_position;
    struct polynomial power = {{1}};
    uint64_t value = 0;

    for (int bit = 63 - __builtin_clzll(exponent | 1); bit >= 0; bit--) {
        struct polynomial square = {{0}};
        for (size_t i = recurrence->degree; i-- > 0;) {
            times_x_modulo(&square, recurrence);
            if (coefficient(&power, i))
                add(&square, &power);
        }
        power = square;
        if (exponent >> bit & 1)
            times_x_modulo(&power, recurrence);
    }
    for (size_t i = 0; i < recurrence->degree; i++)
        value ^= coefficient(&power, i) ? recurrence->values[i] : 0;
    return value;
}

static const char *flaw(const void *model)
{
    return ((const struct recurrence *)model)->degree > MAX_DEGREE ? "its degree is too high"
                                                                   : NULL;
}

const struct learner binary_learner = {
    .name = "gf2",
    .kind = LEARNER_FORMULA,
    .cost = FIT_SEARCH,
    .model_bytes = sizeof(struct recurrence),
    .least_examples = 2 * (size_t)SPARE_EXAMPLES,
    .fit = fit,
    .predict = predict,
    .flaw = flaw,
};
