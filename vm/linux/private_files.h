/* vm/linux/private_files.h - private mappings of files.
 *
 * Such a mapping is a copy, which workers can read. Where the file may change, or has not reached
 * yet, its pages are borrowed instead: they show the file until they are written.
 */
#ifndef ASCVM_VM_LINUX_PRIVATE_FILES_H
#define ASCVM_VM_LINUX_PRIVATE_FILES_H

#include "state/mapped_files.h"
#include "vm/linux/descriptors.h"

/* Each returns 0 or minus an errno. The first two take pages that are mapped and blank. */
int64_t private_file_map(struct call *call, const struct descriptor *descriptor, struct range range,
                         uint64_t offset);
/* For the pages by which the mapping that ends at `old_end` grows, if it is one of these. */
int64_t private_file_extend(struct call *call, struct range more, guest_addr old_end);
/* Drops what was written to such mappings in the range. */
int64_t private_file_revert(struct call *call, struct range range);

/* For a file that a guest can write to from now on, or has just cut to nothing: the pages that
 * processes have copied from it become borrowed, unless they were written and it is still whole. */
void private_files_follow(struct kernel *kernel, struct file_id id, bool is_emptied);

#endif
