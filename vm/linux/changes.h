/* vm/linux/changes.h - goes with each call that changes a file: it tells the dates and a recording,
 * and keeps runs from sharing a scratch file. */
#ifndef ASCVM_VM_LINUX_CHANGES_H
#define ASCVM_VM_LINUX_CHANGES_H

#include "vm/linux/descriptors.h"

enum change_kind {
    CHANGE_NOTHING,
    CHANGE_CONTENTS,
    CHANGE_STATUS,
    CHANGE_LINK_STATUS, /* the same, without following a symbolic link */
    CHANGE_CREATES,     /* a file, and its name */
    CHANGE_LINKS,       /* gives a file this name, which another may have had */
    CHANGE_UNLINKS,
};

struct file_change {
    enum change_kind kind;
    const struct path *path;  /* with no text, it names its descriptor */
    struct file_id displaced; /* what had the name; its inode is 0 for nothing */
};

/* What a call does to its first or second file. */
enum change_kind change_kind_of(const struct call *call, size_t operand);

/* Before the call, which must fail with the result unless that is 0. */
int64_t change_begin(const struct call *call, struct file_change *change);
/* After the call. Returns the file that has changed, if it is still there. */
struct file_id change_end(const struct call *call, const struct file_change *change,
                          int64_t result);

/* After `size` bytes were written at `position`, or if that is NULL before the file's offset. */
void change_note_write(struct kernel *kernel, const struct descriptor *descriptor,
                       const uint64_t *position, uint64_t size);

/* scratch_names.c. False if another run has the name. */
bool scratch_name_claim(struct kernel *kernel, const struct path *path);
void scratch_name_release(struct kernel *kernel, const struct path *path);
/* Ends the run, and returns an errno for the call. */
int64_t scratch_name_refuse(struct kernel *kernel, const struct path *path);

#endif
