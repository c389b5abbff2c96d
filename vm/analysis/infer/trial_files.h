/* vm/analysis/infer/trial_files.h - keeps a run from changing the host's files.
 *
 * A file that the guest opens for writing becomes a private copy in memory, which later opens see.
 * Behind that, a seccomp filter makes every call that would change a file do nothing.
 */
#ifndef ASCVM_VM_ANALYSIS_INFER_TRIAL_FILES_H
#define ASCVM_VM_ANALYSIS_INFER_TRIAL_FILES_H

#include "vm/vm.h"

struct trial_files;

/* The filter binds this process and its children for good. They must hold no writable descriptor
 * of a user's file. */
struct trial_files *trial_files_create(struct driver inner, GError **error);

/* Runs the guest with `inner`. */
struct driver trial_files_driver(struct trial_files *files);

/* Appends the name and the contents of each file that the run has left, in the order of names. */
bool trial_files_dump(const struct trial_files *files, int target);

#endif
