/* vm/analysis/sampler.h - follows a running loop nest: steps through slices of each loop's
 * iterations, and runs the rest at full speed, counting them.
 *
 * It has the engine's watch and probes to itself while it follows. It never changes the run.
 */
#ifndef ASCVM_VM_ANALYSIS_SAMPLER_H
#define ASCVM_VM_ANALYSIS_SAMPLER_H

#include "vm/analysis/nests/frames.h"
#include "vm/analysis/nests/observation.h"
#include "vm/engine/engine.h"

struct sampler;

struct sampler *sampler_create(struct state *state, struct engine *engine, struct cycles *cycles);
void sampler_destroy(struct sampler *sampler);

/* Allows it to step this many more instructions. */
void sampler_grant(struct sampler *sampler, uint64_t instructions);

/* False if it follows that loop already, is stepping, or has used up its grant. */
bool sampler_can_join(const struct sampler *sampler, const struct cycle *cycle);
/* Starts on the loops that `frames` are in, from `outermost` inward, or from the very outermost if
 * that is NULL. If it is following already, it goes on to those inside its own. */
void sampler_join(struct sampler *sampler, const struct frames *frames,
                  const struct cycle *outermost);
void sampler_quit(struct sampler *sampler);

/* The visit of the outermost loop that it follows; NULL once that has ended. */
const struct visit *sampler_visit(const struct sampler *sampler);
/* True if it has seen what it wants of that loop for now. */
bool sampler_is_content(const struct sampler *sampler);

/* In place of `engine_run`, while it follows a loop. */
struct stop sampler_run(struct sampler *sampler, uint64_t budget, uint64_t horizon);

const struct observation *sampler_observation(const struct sampler *sampler);
uint64_t sampler_instructions_stepped(const struct sampler *sampler);

#endif
