/* vm/recording.h - the two ends of a recorded or a replayed run. In between, only the kernel
 * knows. */
#ifndef ASCVM_VM_RECORDING_H
#define ASCVM_VM_RECORDING_H

#include "vm/vm.h"

/* Opens `record_path` and `replay`, whichever are given, and sets the options that they imply. */
bool recording_begin(struct vm *vm, GError **error);
/* For a kernel that has its first space and nothing in it. Returns true if the program is
 * freestanding. If the kernel then has a replayer, that has loaded the program. */
bool recording_attach(struct vm *vm);
/* Completes the recording, and compares the replay's end with the recorded one. */
bool recording_end(struct vm *vm, const struct vm_outcome *outcome, GError **error);
/* A recording that has not been completed leaves no file. */
void recording_release(struct vm *vm);

#endif
