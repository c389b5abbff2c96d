/* vm/speculate/workers/sandbox.h - confines a process that runs guest code from guessed states. */
#ifndef ASCVM_VM_SPECULATE_WORKERS_SANDBOX_H
#define ASCVM_VM_SPECULATE_WORKERS_SANDBOX_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* For a child of the main run: it dies with `parent`, leaves no core file, and gives the signals
 * that are meant for the guest to `disposition`. False if the parent is gone already. */
bool sandbox_bind_to(pid_t parent, void (*disposition)(int));

/* From now on a system call fails with EPERM, unless an engine needs it or its number is among the
 * `others`. False if the host refuses the filter. */
bool sandbox_enter(const int *others, size_t other_count);

#endif
