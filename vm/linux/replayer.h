/* vm/linux/replayer.h - stands in for the kernel in a replay: it applies the recorded effects, and
 * runs no system call. The kernel's spaces and tasks are kept up for those who look at them. */
#ifndef ASCVM_VM_LINUX_REPLAYER_H
#define ASCVM_VM_LINUX_REPLAYER_H

#include "vm/linux/effects.h"

/* For a kernel that has its first space, and no process. A failure, here or later, sets the host's
 * `failure`. */
struct replayer *replayer_create(struct kernel *kernel, struct log_reader *log, bool is_truncated);
/* Accepts NULL. */
void replayer_destroy(struct replayer *replayer);

/* As `kernel_next`, `kernel_horizon` and `kernel_call_is_output`. */
struct space *replayer_next(struct replayer *replayer);
uint64_t replayer_horizon(const struct replayer *replayer);
bool replayer_call_is_output(const struct replayer *replayer);

/* Does what the kernel did at this system instruction, or with `faults` at this fault. True if that
 * ended the task. */
bool replayer_stop(struct replayer *replayer, const struct instruction *instruction, bool faults);

#endif
