/* vm/relax/relaxation.h - drives a run under --relax: picks loops, and has their iterations run two
 * chunks at a time.
 *
 * Every choice follows from instruction counts, so the run is the same each time. It does no exact
 * speculation, and makes no entries.
 */
#ifndef ASCVM_VM_RELAX_RELAXATION_H
#define ASCVM_VM_RELAX_RELAXATION_H

#include "vm/relax/team.h"
#include "vm/vm.h"

/* In the order of `enum relaxed_model`, ending with NULL. */
extern const char *const relaxed_model_names[];

struct relaxer;

struct relaxer *relaxer_create(enum relaxed_model model);
void relaxer_destroy(struct relaxer *relaxer);

struct driver relaxer_driver(struct relaxer *relaxer);

/* Once the run has ended: the "relaxed" object of the statistics, for the caller to release. */
json_t *relaxer_report(const struct relaxer *relaxer);

#endif
