/* learners/forecast.h - what a predictor knows, as plain data. A worker on any machine can predict
 * rows from it. */
#ifndef ASCVM_LEARNERS_FORECAST_H
#define ASCVM_LEARNERS_FORECAST_H

#include "learners/learner.h"

/* A fitted learner that gives one field of the row. */
struct term {
    const struct learner *learner;
    const void *model;
    struct field field;
};

struct terms {
    size_t count;
    struct term of[2 * ROW_WORDS];
};

bool terms_are_stepwise(const struct terms *terms);
/* Takes `row` from one position to a later one. Fields without a term stay as they are. */
void terms_advance(const struct terms *terms, uint64_t from, uint64_t to, struct row *row);

enum { FORECAST_TERM_BYTES = 1 << 14 };

struct forecast {
    uint64_t position;
    struct row row;
    uint32_t size;       /* of the terms, in bytes */
    uint32_t reaches_on; /* 0 if the learners could not travel, so only `position` is predicted */
    uint64_t terms[FORECAST_TERM_BYTES / sizeof(uint64_t)];
};

/* Only so many of its first bytes need to be copied. */
static inline size_t forecast_bytes(const struct forecast *forecast)
{
    return offsetof(struct forecast, terms) + forecast->size;
}

/* False, and stores none, if they are stepwise, too large, or of use in this process only. */
bool forecast_store_terms(struct forecast *forecast, const struct terms *terms);

/* `position` is not before the forecast's own. */
void forecast_row(const struct forecast *forecast, uint64_t position, struct row *row);

/* True if `forecast_row` is safe to call on one that came from outside. */
bool forecast_is_sound(const struct forecast *forecast);

#endif
