/* learners/predictor.h - predicts rows of words, choosing a learner for each by its record.
 *
 * Each series has a *champion*. While that keeps being right, an observation costs one prediction.
 * When it is wrong, the learners are fitted to the earlier rows, simplest first, and one that
 * foresees the new row takes over.
 */
#ifndef ASCVM_LEARNERS_PREDICTOR_H
#define ASCVM_LEARNERS_PREDICTOR_H

#include "learners/forecast.h"
#include "learners/registry.h"

enum attention {
    ATTENTION_NONE,  /* the word is taken to stay as it is */
    ATTENTION_QUICK, /* only learners that cost next to nothing */
    ATTENTION_FULL,
};

/* How much time a fit may take: microseconds, about a millisecond, or up to a tenth of a second.
 * It does not restrain learners that were asked for by name. */
enum effort { EFFORT_ALGEBRA, EFFORT_REGRESSION, EFFORT_GRADIENTS };

/* For each learner: how often it was trusted with a word that matters, and how often it was right.
 */
struct learner_scores {
    uint64_t predictions[LEARNER_COUNT];
    uint64_t right[LEARNER_COUNT];
};

struct predictor;

/* It adds to `scores`, which may be NULL. */
struct predictor *predictor_create(struct learner_set set, enum effort effort,
                                   struct learner_scores *scores);
void predictor_destroy(struct predictor *predictor);

/* Starts on a word afresh: earlier rows say nothing about it. */
void predictor_add_word(struct predictor *predictor, unsigned word);
/* Gives an added word its champions for good, and trusts them from the first row. With none, the
 * word is known at once to be unpredictable. */
void predictor_use_trained(struct predictor *predictor, unsigned word,
                           const struct fitted fields[FIELDS]);
void predictor_attend(struct predictor *predictor, unsigned word, enum attention attention);

/* Positions increase. Returns the words whose champions were trusted and wrong. */
uint64_t predictor_observe(struct predictor *predictor, uint64_t position, const struct row *row);

/* The same for a row that owes nothing to the last, as when a loop starts over. Learners are kept.
 */
void predictor_restart(struct predictor *predictor, uint64_t position, const struct row *row);

/* `position` is not before the last one observed. */
void predictor_predict(struct predictor *predictor, uint64_t position, struct row *row);
/* Such that `forecast_row` equals `predictor_predict` from the last position observed on. Where the
 * learners cannot travel, it holds just the prediction for `position`. */
void predictor_forecast(struct predictor *predictor, uint64_t position, struct forecast *forecast);

/* Bit 0 for the low half and bit 1 for the high one, if their record is good. */
unsigned predictor_trusted_halves(const struct predictor *predictor, unsigned word);
/* False until enough rows have been seen for any verdict on the word. */
bool predictor_has_verdict(const struct predictor *predictor, unsigned word);
uint64_t predictor_changed_bits(const struct predictor *predictor, unsigned word);
/* NULL if the word has no champion. */
const struct learner *predictor_champion(const struct predictor *predictor, unsigned word);
/* True if predictions cost time in proportion to their distance. */
bool predictor_is_stepwise(const struct predictor *predictor);

#endif
