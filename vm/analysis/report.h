/* vm/analysis/report.h - describes an observed loop as JSON, in its source's terms if it can. */
#ifndef ASCVM_VM_ANALYSIS_REPORT_H
#define ASCVM_VM_ANALYSIS_REPORT_H

#include "vm/analysis/nests/judgement.h"
#include "vm/linux/kernel.h"

struct describer;

struct describer *describer_create(const struct space *space);
void describer_destroy(struct describer *describer);

json_t *describe_loop(struct describer *describer, const struct region *region, uint64_t *effort);

#endif
