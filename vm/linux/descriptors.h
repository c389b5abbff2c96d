/* vm/linux/descriptors.h - the guest's own table of descriptors, which ascvm's files never shift.
 */
#ifndef ASCVM_VM_LINUX_DESCRIPTORS_H
#define ASCVM_VM_LINUX_DESCRIPTORS_H

#include "vm/linux/calls.h"

#include <limits.h>

enum { MAX_DESCRIPTORS = 65536 };

enum source {
    SOURCE_FILE, /* reads do not depend on timing */
    SOURCE_PIPE, /* written by another process */
    SOURCE_TERMINAL,
    SOURCE_RANDOM,
};

struct descriptor {
    int host;
    enum source source;
    bool close_on_exec;
    int output_stream;  /* 1 or 2 for ascvm's own standard output or error; else 0 */
    char *path;         /* as it was opened, if it was by name */
    GPtrArray *listing; /* a directory's sorted entries, once it has been read */
    uint64_t listing_position;
};

/* Gives the process ascvm's standard streams. */
void descriptors_open(struct process *process);
void descriptors_close(struct process *process);

/* NULL if the number is not open. */
struct descriptor *descriptor_at(const struct process *process, uint64_t number);

/* Takes over a host descriptor, and returns the guest's number for it or minus an errno. A negative
 * `host` is returned as it is. */
int64_t descriptor_adopt(struct process *process, int64_t host, bool close_on_exec);

/* A guest's path, as the host should see it. */
struct path {
    int directory;                    /* a host descriptor, or AT_FDCWD */
    const struct descriptor *through; /* if it is a name for an open descriptor; else NULL */
    char text[PATH_MAX];
};

/* paths.c: takes the path in argument `index`, and the directory before it if the call has one. */
int64_t path_argument(const struct call *call, size_t index, struct path *path);

/* metadata.c: between the guest's user and group and the host's. */
uint32_t host_owner(const struct kernel *kernel, uint32_t guest, bool group);

#endif
