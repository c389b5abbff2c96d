/* vm/speculate/schedule/speculator.h - all of speculation, as the main run sees it.
 *
 * It decides which loop the scheduler works on, and when to look for another. Looking costs time,
 * so it spends only what it has saved, plus a small share of the run.
 */
#ifndef ASCVM_VM_SPECULATE_SCHEDULE_SPECULATOR_H
#define ASCVM_VM_SPECULATE_SCHEDULE_SPECULATOR_H

#include "vm/speculate/events.h"
#include "vm/speculate/options.h"
#include "vm/speculate/recognize/recognizer.h"

struct speculator;

struct speculator *speculator_create(const struct speculation_options *options, struct state *state,
                                     struct engine *engine);
/* Ends the workers. */
void speculator_destroy(struct speculator *speculator);

/* The main run alternates these two. The second may fast-forward the state, and returns how many
 * instructions it skipped, at most `horizon`. `now` is the instruction count after the run. */
struct run_limits speculator_before_run(struct speculator *speculator, uint64_t now);
uint64_t speculator_after_run(struct speculator *speculator, const struct stop *stop, uint64_t now,
                              uint64_t horizon);

/* What --verify found, or NULL. */
const GError *speculator_failure(const struct speculator *speculator);
const struct tally *speculator_tally(const struct speculator *speculator);
const struct clock *speculator_clock(const struct speculator *speculator);
const struct learner_scores *speculator_scores(const struct speculator *speculator);
/* A borrowed array of every `struct loop`. Those that were tried have a model. */
const GPtrArray *speculator_loops(const struct speculator *speculator);

#endif
