/* vm/manifest.h - how a run is described in its statistics, traces and recordings. */
#ifndef ASCVM_VM_MANIFEST_H
#define ASCVM_VM_MANIFEST_H

#include "vm/vm.h"

/* Each ends with NULL, and is in the order of its enum. */
extern const char *const engine_names[], *const cpu_names[], *const clock_names[],
                                                                 *const trace_level_names[];

/* Bytes that are not UTF-8 are escaped, as in a URL. */
json_t *text_to_json(const char *text);

/* What is run, and in which world. */
json_t *manifest_create(const struct vm_options *options);
/* The reverse, for a recording. `options` takes the strings even if this fails. */
bool manifest_restore(const struct container *recording, struct vm_options *options,
                      GError **error);

/* How the run ended. `vm` is NULL if the program never started. */
json_t *run_summary(const struct vm_options *options, const struct vm *vm,
                    const struct vm_outcome *outcome);

#endif
