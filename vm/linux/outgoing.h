/* vm/linux/outgoing.h - shows what the guest writes to ascvm's standard streams, for views. */
#ifndef ASCVM_VM_LINUX_OUTGOING_H
#define ASCVM_VM_LINUX_OUTGOING_H

#include "vm/linux/kernel.h"

/* For a task that is about to make a system call: true if its first argument is the descriptor of
 * standard output or error. */
bool kernel_call_is_output(const struct kernel *kernel);

/* For a task that is about to make a system call. If that is a write or a writev to standard output
 * or error, `show` is given the bytes. */
void kernel_show_outgoing(const struct kernel *kernel,
                          void (*show)(void *context, const uint8_t *bytes, size_t size),
                          void *context);

#endif
