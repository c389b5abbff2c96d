/* learners/training.h - fits a model to samples from traces.
 *
 * Each trace is cut in time. Learners are fitted to its first part and chosen on the second, and
 * the last is held out for the figures.
 */
#ifndef ASCVM_LEARNERS_TRAINING_H
#define ASCVM_LEARNERS_TRAINING_H

#include "learners/predictor.h"
#include "learners/trained_model.h"
#include "state/progress.h"

struct training;

/* `trained` is borrowed, and has its words but no predictors. `needed` has each word's bits that
 * count. */
struct training *training_create(struct trained_model *trained, const struct row *needed,
                                 struct learner_set learners);
void training_destroy(struct training *training);

/* The next `count` samples are one trace's. */
void training_begin_trace(struct training *training, uint64_t count);
void training_add(struct training *training, const struct row *before, const struct row *after,
                  bool follows);

void training_fit(struct training *training, struct progress *progress);

enum guesser { GUESS_MODEL, GUESS_LAST_VALUE, GUESS_STRIDE, GUESSERS };

/* Counts of held-out samples. */
struct scores {
    uint64_t samples;
    uint64_t word_right[ROW_WORDS][GUESSERS];
    uint64_t all_right[GUESSERS];
    uint64_t all_but_carried_right[GUESSERS];
};

struct scores training_score(const struct training *training);

#endif
