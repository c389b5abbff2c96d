/* vm/analysis/analysis.h - finds a run's hot loops, and says why each is or is not parallel.
 *
 * It drives a plain run, which it does not change.
 */
#ifndef ASCVM_VM_ANALYSIS_ANALYSIS_H
#define ASCVM_VM_ANALYSIS_ANALYSIS_H

#include "vm/vm.h"

struct analysis;

struct analysis *analysis_create(void);
void analysis_destroy(struct analysis *analysis);

struct driver analysis_driver(struct analysis *analysis);

/* Once the run has ended: the report of docs/analysis.md, for the caller to release. */
json_t *analysis_report(const struct analysis *analysis, const struct vm *vm);

#endif
