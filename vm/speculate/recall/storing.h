/* vm/speculate/recall/storing.h - stores every entry that the main run takes.
 *
 * So that the chain has few gaps, a proxy tracks the main run's own segments too. Where that costs
 * more than it will save a later run, tracking pauses, for twice as long each time.
 */
#ifndef ASCVM_VM_SPECULATE_RECALL_STORING_H
#define ASCVM_VM_SPECULATE_RECALL_STORING_H

#include "vm/speculate/commit/proxy.h"
#include "vm/speculate/recall/bounds.h"
#include "vm/speculate/recall/recall.h"

struct storing;

/* It becomes the main run's commit listener. */
struct storing *storing_create(struct recall *recall, struct proxy *proxy);
void storing_destroy(struct storing *storing);

/* As `main_run_execute`. `limits.budget` bounds only a stretch without arrivals, and `budget` the
 * whole. */
struct stop storing_run(struct storing *storing, struct run_limits limits, uint64_t budget,
                        bool has_distant_workers, uint64_t *time);

/* The *anchor* is the loop at whose head segments end, or NULL. */
void storing_set_anchor(struct storing *storing, struct loop *loop);
struct loop *storing_anchor(const struct storing *storing);
const struct bounds *storing_bounds(const struct storing *storing);

#endif
