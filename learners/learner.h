/* learners/learner.h - a way to guess one series of values from its past.
 *
 * A *row* holds the watched words at one position of a loop. A *series* is one field of those rows:
 * a whole word or one of its halves.
 */
#ifndef ASCVM_LEARNERS_LEARNER_H
#define ASCVM_LEARNERS_LEARNER_H

#include "state/address.h"

enum { ROW_WORDS = 64 };

struct row {
    uint64_t words[ROW_WORDS];
};

struct field {
    unsigned word;
    unsigned shift;
    unsigned bits; /* 32 or 64 */
};

enum { LOW_HALF, HIGH_HALF, WHOLE, FIELDS };

static inline struct field field_for(unsigned word, unsigned field)
{
    return (struct field){word, field == HIGH_HALF ? 32 : 0, field == WHOLE ? 64 : 32};
}

static inline uint64_t field_of(const struct row *row, struct field field)
{
    return row->words[field.word] >> field.shift & low_bits(field.bits);
}

/* `word` with the field's bits replaced. */
static inline uint64_t with_field(uint64_t word, struct field field, uint64_t value)
{
    uint64_t mask = low_bits(field.bits) << field.shift;
    return (word & ~mask) | (value << field.shift & mask);
}

/* Rows at consecutive positions, oldest first. */
struct examples {
    const struct row *rows;
    size_t count;
    uint64_t last_position;
    struct field field;
    uint64_t inputs; /* the words that are known in all of these rows, as a mask */
    /* For the learners of bits, offline. `breaks` marks the rows that do not follow the one before.
     */
    const bool *breaks;
    size_t most;
};

/* The field `back` rows before the newest. */
static inline uint64_t example_back(const struct examples *examples, size_t back)
{
    return field_of(&examples->rows[examples->count - 1 - back], examples->field);
}

struct question {
    const struct row *row; /* the latest that is known */
    uint64_t position;     /* of that row */
    uint64_t distance;     /* to the position asked about; always 1 for a stepwise learner */
    struct field field;
};

enum learner_kind {
    LEARNER_CONSTANT, /* its guess does not depend on the distance */
    LEARNER_FORMULA,  /* it jumps any distance at once */
    LEARNER_STEPWISE, /* it is rolled forward one position at a time */
    LEARNER_BITWISE,  /* the same, and it predicts each bit on its own; see bits.h */
};

/* What one fit takes. The last three are tried ever more rarely. */
enum fit_cost {
    FIT_TRIVIAL, /* next to nothing, so it is tried on every word that changes */
    FIT_ALGEBRA, /* about a microsecond */
    FIT_SEARCH,  /* tens of them */
    FIT_REGRESSION,
    FIT_GRADIENTS,
};

struct stored_form;

struct learner {
    const char *name;
    enum learner_kind kind;
    enum fit_cost cost;
    size_t model_bytes;
    size_t least_examples;
    size_t most_examples; /* that `ascvm train` gives a bitwise learner */
    bool is_added;        /* by a user of the library, so no other process knows it */
    /* Fills a zeroed model, or one that it filled before. False if the examples are not of its
     * kind. */
    bool (*fit)(void *model, const struct examples *examples);
    /* Bits above the field's are ignored. */
    uint64_t (*predict)(const void *model, const struct question *question);
    /* Settles what the examples of a trained model left open, once the field has gone from `before`
     * to `after` in one step. May be NULL. */
    void (*complete)(void *model, uint64_t before, uint64_t after);
    /* Why a model from outside is unsafe to predict with, or NULL. May be NULL if all are safe. */
    const char *(*flaw)(const void *model);
    /* NULL if it predicts from the run's own history, which no file can hold. */
    const struct stored_form *stored;
};

static inline bool learner_is_stepwise(const struct learner *learner)
{
    return learner->kind >= LEARNER_STEPWISE;
}

/* A learner with its model. */
struct fitted {
    const struct learner *learner; /* NULL for none */
    void *model;
    size_t model_bytes;
};

#endif
