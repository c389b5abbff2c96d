/* vm/linux/lock_owner.h - takes record locks on the host for one guest process and one file.
 *
 * Such locks belong to a table of descriptors, and end when that table closes any descriptor of the
 * file. So an owner is a thread with a table of its own. Outside, its locks show ascvm's process
 * id.
 */
#ifndef ASCVM_VM_LINUX_LOCK_OWNER_H
#define ASCVM_VM_LINUX_LOCK_OWNER_H

#include <fcntl.h>
#include <stdint.h>

/* Borrows the descriptor only until it returns. NULL if the host refuses. */
struct lock_owner *lock_owner_create(int file);
/* Ends its locks. Accepts NULL. */
void lock_owner_destroy(struct lock_owner *owner);

/* F_GETLK or F_SETLK. Returns 0 or minus an errno. */
int64_t lock_owner_request(struct lock_owner *owner, int request, struct flock *lock);

#endif
