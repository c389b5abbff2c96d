/* vm/linux/released.h - the migration of recordings of format 1, which ascvm 0.1.0 wrote.
 *
 * They hold the host's answers, so their replay runs the kernel, which must ask what it asked then
 * and show the guest the same. A call that has changed since has its old handler here. Code that
 * several calls share tests `options.released`, and takes what differs from here.
 */
#ifndef ASCVM_VM_LINUX_RELEASED_H
#define ASCVM_VM_LINUX_RELEASED_H

#include "vm/linux/descriptors.h"

/* For a new kernel, in place of asking who the user is. */
void released_begin(struct kernel *kernel);

/* NULL for a call that has not changed. */
call_handler *released_handler(uint64_t number);

struct stat released_status(struct kernel *kernel, const struct stat *host, bool output_stream);
/* `path_follow_links` for one link, and only when opening. */
int64_t released_follow_link(const struct task *task, struct path *path);
/* True if a path could name this descriptor of ascvm's, which the guest did not have. */
bool released_lends_descriptor(struct kernel *kernel, int number);

/* A replay has a copy of each file that is mapped shared. These two are told as `host_share_file`
 * is, and of each call that the host has answered. */
int released_shared_file(struct host *host, int file, uint64_t offset, uint64_t size);
void released_mirror_call(struct host *host, uint64_t number, const uint64_t *arguments,
                          uint64_t result);

#endif
