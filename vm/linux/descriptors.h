/* vm/linux/descriptors.h - the guest's own table of descriptors, which ascvm's files never shift.
 */
#ifndef ASCVM_VM_LINUX_DESCRIPTORS_H
#define ASCVM_VM_LINUX_DESCRIPTORS_H

#include "vm/linux/calls.h"

#include <limits.h>

enum {
    MAX_DESCRIPTORS = 65536,
    /* A writer that is silent for this long may be waiting for an answer. */
    IDLE_MILLISECONDS = 250,
    BLOCK_BYTES = 4096,
};

enum source {
    SOURCE_FILE,  /* reads do not depend on timing */
    SOURCE_GUEST, /* see streams.c */
    SOURCE_PIPE,  /* written by a process outside */
    SOURCE_TERMINAL,
    SOURCE_RANDOM,
};

/* A child shares these with its parent, as an epoll set knows its members by `host`. */
struct descriptor {
    int host;
    unsigned users;
    enum source source;
    struct file_id file; /* unless it is between guests */
    bool is_regular;
    uint64_t
        fifo; /* the inode number of a FIFO that was opened without waiting for a writer; or 0 */
    int output_stream;  /* 1 or 2 for ascvm's own standard output or error; else 0 */
    char *path;         /* as it was opened, if it was by name */
    GPtrArray *listing; /* a directory's sorted entries, once it has been read */
    uint64_t listing_position;
    bool has_foreseen_dates; /* of the listing; see metadata.c */
    bool is_synthetic;       /* a directory of /proc */
};

/* Gives the process ascvm's standard streams, and takes over the others that ascvm inherited. */
void descriptors_open(struct process *process);
void descriptors_inherit(struct process *child, const struct process *parent);
void descriptors_close(struct process *process, bool for_exec);
int64_t descriptor_release(struct process *process, guint number);

static inline bool descriptor_is_outside(const struct descriptor *descriptor)
{
    return descriptor->source == SOURCE_PIPE || descriptor->source == SOURCE_TERMINAL;
}

/* NULL if the number is not open. */
struct descriptor *descriptor_at(const struct process *process, uint64_t number);

/* Takes over a host descriptor, and returns the guest's number for it or minus an errno. A negative
 * `host` is returned as it is. */
int64_t descriptor_adopt(struct process *process, int64_t host, bool close_on_exec);
/* The same for a stream between guests. */
int64_t descriptor_adopt_own(struct process *process, int64_t host, bool close_on_exec);

/* A guest's path, as the host should see it. */
struct path {
    int directory;                    /* a host descriptor, or AT_FDCWD */
    const struct descriptor *through; /* if it is a name for an open descriptor; else NULL */
    const struct task *about;  /* whose entry in /proc the text's /proc/self means; or NULL */
    bool is_working_directory; /* of a process, named by the host's descriptor for that */
    char text[PATH_MAX];
};

/* paths.c: takes the path in argument `index`, and the directory before it if the call has one. */
int64_t path_argument(const struct call *call, size_t index, struct path *path);
/* The same, except that `exe` in /proc stays a link. */
int64_t path_argument_unfollowed(const struct call *call, size_t index, struct path *path);
/* If the path leads by links to a name such as /dev/stdout, puts the guest's meaning of that in its
 * place. */
int64_t path_follow_links(const struct task *task, struct path *path);
/* Sets `path` to what the host should see for this absolute one. */
int64_t path_redirect(const struct task *task, const char *absolute, struct path *path);
/* Returns the directory part, and sets the last component. The caller frees both. */
char *path_split(const char *path, char **name);
/* Where `exe` in /proc leads. NULL for any other path. */
const char *path_executable(const struct path *path);

/* files.c: has the process remember the host's working directory and umask, as its own. */
void process_note_directory(struct process *process);

/* locks.c */
int64_t lock_records(struct call *call, const struct descriptor *descriptor, int request);
/* Closing any descriptor of a file ends the process's record locks on it. */
void process_drop_locks(struct process *process, const struct descriptor *closing);

/* streams.c */
/* For a path whose opening could wait for another guest. Else returns NOT_A_STREAM. */
int64_t open_stream(struct call *call, const struct path *path, uint64_t flags);
#define NOT_A_STREAM INT64_MIN
int64_t write_own_stream(struct call *call, const struct descriptor *stream, const uint8_t *bytes,
                         uint64_t size, bool may_block);

/* sockets.c: an option's value, or minus an errno. Accepts NULL. */
int64_t socket_option(struct kernel *kernel, const struct descriptor *socket, int name);

/* poll.c: 0 if the host may now be asked to read from this open descriptor. */
int64_t await_input(struct call *call, uint64_t number, bool may_block);

/* metadata.c */
uint64_t inode_number(struct kernel *kernel, uint64_t device, uint64_t inode);
dev_t device_number(struct kernel *kernel, dev_t device);
/* Of the descriptor in the first argument, or of the path in argument `index`. */
int64_t status_look_up(struct call *call, size_t index, uint64_t flags, struct stat *status);
struct stat status_without_dates(struct kernel *kernel, const struct stat *host);
blkcnt_t blocks_without_holes(off_t size);
/* For a file that was just made, which may have the host's number of one that was removed. */
void inode_forget(struct kernel *kernel, const struct path *path);
/* Makes the descriptor list these names, which end with NULL. */
void descriptor_fix_listing(struct descriptor *directory, char *const *names);

#endif
