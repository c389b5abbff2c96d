/* vm/analysis/nests/merging.h - whether a reduction's results from two parts of a loop can be
 * joined. */
#ifndef ASCVM_VM_ANALYSIS_NESTS_MERGING_H
#define ASCVM_VM_ANALYSIS_NESTS_MERGING_H

#include "vm/analysis/nests/feeding.h"

/* True if the two results, and the value that both parts began with, are all that it takes. */
bool reduction_can_merge(const struct nest *nest, struct cycles *cycles,
                         const struct dependence *reduction);

#endif
