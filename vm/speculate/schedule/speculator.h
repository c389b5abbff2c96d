/* vm/speculate/schedule/speculator.h - all of speculation, as the rest of a run sees it.
 *
 * It has the recognizer survey the loops, lets the policy adopt some, and hands each visit of those
 * to the scheduler.
 */
#ifndef ASCVM_VM_SPECULATE_SCHEDULE_SPECULATOR_H
#define ASCVM_VM_SPECULATE_SCHEDULE_SPECULATOR_H

#include "vm/speculate/commit/main_run.h"

struct speculator;

struct speculator *speculator_create(const struct speculation_options *options, struct state *state,
                                     struct engine *engine);
/* Ends the workers. */
void speculator_destroy(struct speculator *speculator);

/* In place of `engine_run`, from the instruction count `now`, for at most `horizon` more. The stop
 * counts skipped instructions too. */
struct stop speculator_run(struct speculator *speculator, uint64_t now, uint64_t horizon);

/* Its tally, its clock, and what --verify found. */
const struct main_run *speculator_main_run(const struct speculator *speculator);
const struct learner_scores *speculator_scores(const struct speculator *speculator);
/* A borrowed array of every `struct loop`. Those that were tried have a model. */
const GPtrArray *speculator_loops(const struct speculator *speculator);
/* Why workers cannot start, with the remedy; or NULL. */
const char *speculator_trouble(const struct speculator *speculator);

#endif
