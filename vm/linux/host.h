/* vm/linux/host.h - the door to the host's kernel. For a freestanding program, and in a
 * recording of format 1, what comes through it is what is recorded and replayed. */
#ifndef ASCVM_VM_LINUX_HOST_H
#define ASCVM_VM_LINUX_HOST_H

#include "state/memory.h"
#include "traces/log.h"

#include <signal.h>
#include <sys/syscall.h>
#include <xxhash.h>

struct host {
    const uint64_t *instructions; /* the run's count */
    volatile sig_atomic_t signal; /* one that was sent to ascvm; it ends blocking calls */
    struct log_writer *recording; /* each may be NULL, and is borrowed */
    struct log_reader *replay;
    char *const *unlisted;
    XXH3_state_t *inputs; /* hashes what is read from files and streams */
    GHashTable *copies;   /* see released.h: inode of a shared file -> descriptor */
    struct timespec start;
    GError *failure; /* ends the run; once it is set, a replay's calls all fail */
};

void host_close(struct host *host);

/* Linux's own ERESTARTSYS, which no program sees. */
enum { HOST_INTERRUPTED = -512 };

/* The signal that was sent to ascvm, or at this point of a replay to the recorded run; or 0. */
int host_take_signal(struct host *host);
/* The instruction count at which a replay must take one, or UINT64_MAX. */
uint64_t host_signal_due(const struct host *host);

/* Returns the result, minus an errno, or HOST_INTERRUPTED. */
int64_t host_call(struct host *host, uint64_t number, const uint64_t arguments[6]);
#define HOST(kernel, name, ...)                                                                    \
    host_call(&(kernel)->host, SYS_##name, (const uint64_t[6]){__VA_ARGS__})
#define WORD(value) ((uint64_t)(value))

/* The whole of an open regular file, or NULL with `*failure` set to minus an errno. */
GBytes *host_read_file(struct host *host, int file, int64_t *failure);
/* `memory_share_file`, returning as a call does. A replay shares a copy. */
int64_t host_share_file(struct host *host, struct memory *memory, struct range range, int file,
                        uint64_t offset);
/* A replay prints what the guest wrote to this standard stream. */
void host_echo(const struct host *host, int stream, const void *bytes, size_t size);

/* A name for one of the host's descriptors, followed by `rest`. The caller frees it. */
char *host_descriptor_path(int descriptor, const char *rest);

/* The name of a system call, which the caller frees. */
char *syscall_name(uint64_t number);

#endif
