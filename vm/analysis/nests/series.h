/* vm/analysis/nests/series.h - the pattern in the values that a scalar had at a loop's head.
 *
 * A series is an array of `struct sample`, or NULL for none. Only the low `bytes` of a value count.
 */
#ifndef ASCVM_VM_ANALYSIS_NESTS_SERIES_H
#define ASCVM_VM_ANALYSIS_NESTS_SERIES_H

#include "vm/analysis/nests/observation.h"

enum ordering { AS_SIGNED, AS_UNSIGNED, AS_FLOAT };
enum course { COURSE_STILL, COURSE_RISES, COURSE_FALLS, COURSE_BOTH = COURSE_RISES | COURSE_FALLS };

/* Which ways it moves within a visit. */
enum course series_course(const GArray *series, unsigned bytes, enum ordering ordering);

/* How many steps bear out one stride for each visit, the last of which goes to `*stride`. 0 if a
 * step is uneven. */
unsigned series_even_steps(const GArray *series, unsigned bytes, int64_t *stride);

/* The name of a learner that, taught the start of the longest slice, gets all the rest of it right;
 * or NULL. */
const char *series_learner(const GArray *series, unsigned bytes);

#endif
