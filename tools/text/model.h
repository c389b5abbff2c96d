/* tools/text/model.h - a trained model and its scores, for people. */
#ifndef ASCVM_TOOLS_TEXT_MODEL_H
#define ASCVM_TOOLS_TEXT_MODEL_H

#include "learners/training.h"

void print_scores(const struct trained_model *trained, const struct scores *scores);
void print_predictors(const struct trained_model *trained);

#endif
