/* tools/stats.h - the report on a run, as JSON and for people. docs/usage.md describes its fields.
 */
#ifndef ASCVM_TOOLS_STATS_H
#define ASCVM_TOOLS_STATS_H

#include "vm/vm.h"

#include <jansson.h>

#define STATS_JSON_FLAGS (JSON_INDENT(2) | JSON_REAL_PRECISION(6))

/* `vm` is NULL if the program never started. The caller owns the result. */
json_t *stats_create(const struct vm_options *options, const struct vm *vm,
                     const struct vm_outcome *outcome, double wall_seconds);

void stats_print_summary(const json_t *stats);

#endif
