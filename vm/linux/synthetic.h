/* vm/linux/synthetic.h - the files of /proc and /sys that describe the guest's machine. */
#ifndef ASCVM_VM_LINUX_SYNTHETIC_H
#define ASCVM_VM_LINUX_SYNTHETIC_H

#include "vm/linux/tasks.h"

/* The memory that the guest is told its machine has. It is no limit. */
#define GUEST_RAM_BYTES GIB(16)

/* In a path that the host sees, this stands for the directory of any task. */
#define OWN_DIRECTORY "/proc/self/"

/* The contents of the file at an absolute path, owned by the caller; NULL if it is not one of
 * these. */
GString *synthetic_file(const struct task *task, const char *path);
/* The same for the names in a directory. */
char **synthetic_directory(const struct process *process, const char *path);

#endif
