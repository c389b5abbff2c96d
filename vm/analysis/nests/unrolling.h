/* vm/analysis/nests/unrolling.h - the distances that an unrolled loop's recurrences had in its
 * source. */
#ifndef ASCVM_VM_ANALYSIS_NESTS_UNROLLING_H
#define ASCVM_VM_ANALYSIS_NESTS_UNROLLING_H

#include "vm/analysis/nests/feeding.h"

/* Where recurrences fill an array, several elements to an iteration, it restates their distances
 * in elements. The roles must have been assigned. */
void undo_unrolling(struct nest *nest);

#endif
