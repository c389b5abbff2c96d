/* tools/text/model.h - a trained model and its scores, for people. */
#ifndef ASCVM_TOOLS_TEXT_MODEL_H
#define ASCVM_TOOLS_TEXT_MODEL_H

#include "learners/training.h"

void print_scores(const struct preset *preset, const struct scores *scores);
void print_predictors(const struct preset *preset);

#endif
