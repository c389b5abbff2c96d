/* vm/recording.h - the two ends of a recorded or a replayed run. In between, only vm/linux/host.c
 * knows. */
#ifndef ASCVM_VM_RECORDING_H
#define ASCVM_VM_RECORDING_H

#include "vm/vm.h"

/* Sets up the kernel's options for `record_path` and `replay`, whichever are given. */
bool recording_begin(struct vm_options *options, GError **error);
/* Completes the recording, and compares the replay's end with the recorded one. */
bool recording_end(struct vm *vm, const struct vm_outcome *outcome, GError **error);
/* A recording that has not been completed leaves no file. */
void recording_release(struct vm_options *options);

#endif
