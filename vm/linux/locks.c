/* vm/linux/locks.c - file locks.
 *
 * To the host, all guests are one process. So each process takes its record locks on a file through
 * a *holder* of its own, whose locks conflict with everyone else's.
 */
#include "vm/linux/descriptors.h"
#include "vm/linux/lock_owner.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RETRY_MILLISECONDS = 2 };

struct holder {
    int host;
    struct lock_owner *owner; /* if NULL, the locks are those of the open file description */
};

static gpointer file_of(struct kernel *kernel, const struct descriptor *descriptor)
{
    struct stat status = {0};
    HOST(kernel, fstat, WORD(descriptor->host), WORD(&status));
    return GSIZE_TO_POINTER(inode_number(kernel, status.st_dev, status.st_ino));
}

static int64_t find_holder(struct process *process, const struct descriptor *descriptor,
                           struct holder *holder)
{
    struct kernel *kernel = process->kernel;
    gpointer file = file_of(kernel, descriptor);
    const struct holder *known = g_hash_table_lookup(process->lock_holders, file);
    if (known) {
        *holder = *known;
        return 0;
    }
    g_autofree char *link = host_descriptor_path(descriptor->host, "");
    int64_t host = descriptor->source != SOURCE_FILE
                       ? -EINVAL
                       : HOST(kernel, openat, WORD(AT_FDCWD), WORD(link), O_RDWR | O_CLOEXEC);
    if (host < 0 && (host = HOST(kernel, fcntl, WORD(descriptor->host), F_DUPFD_CLOEXEC, 3)) < 0)
        return host;
    *holder = (struct holder){(int)host, kernel->host.replay ? NULL : lock_owner_create((int)host)};
    g_hash_table_insert(process->lock_holders, file, g_memdup2(holder, sizeof *holder));
    return 0;
}

void process_drop_locks(struct process *process, const struct descriptor *closing)
{
    struct kernel *kernel = process->kernel;
    const struct flock everything = {.l_type = F_UNLCK};
    g_autofree struct holder *holder = NULL;
    if (g_hash_table_size(process->lock_holders) == 0 ||
        !g_hash_table_steal_extended(process->lock_holders, file_of(kernel, closing), NULL,
                                     (gpointer *)&holder))
        return;
    if (holder->owner)
        lock_owner_destroy(holder->owner);
    else
        HOST(kernel, fcntl, WORD(holder->host), F_OFD_SETLK, WORD(&everything));
    HOST(kernel, close, WORD(holder->host));
}

/* An owner never waits on the host, since a signal must be able to end the wait. */
static int64_t set_lock(struct kernel *kernel, struct holder holder, struct flock *lock, bool waits)
{
    if (!holder.owner)
        return HOST(kernel, fcntl, WORD(holder.host), waits ? F_OFD_SETLKW : F_OFD_SETLK,
                    WORD(lock));
    int64_t result = 0;
    while ((result = lock_owner_request(holder.owner, F_SETLK, lock)) == -EAGAIN && waits)
        if (HOST(kernel, poll, 0, 0, RETRY_MILLISECONDS) == HOST_INTERRUPTED)
            return HOST_INTERRUPTED;
    return result;
}

/* Another guest may hold the lock, and must get to run. So only a lone task waits on the host. */
static int64_t settle(struct call *call, int64_t result, bool waits)
{
    if (result == -EAGAIN && waits)
        return call_block(call, (struct wait){.kind = WAIT_OUTSIDE}, CALL_RESTARTS);
    if (result == 0)
        kernel_wake(call->kernel, WAIT_STREAM);
    return result;
}

/* The host does not say which guest has a lock, so this names the first that it can be. */
static int likely_owner(const struct call *call, const struct descriptor *descriptor)
{
    gpointer file = file_of(call->kernel, descriptor);
    for (guint i = 0; i < call->kernel->processes->len; i++) {
        const struct process *other = call->kernel->processes->pdata[i];
        if (other != call->process && g_hash_table_contains(other->lock_holders, file))
            return other->id;
    }
    return -1;
}

/* The holder has no offset to go by, and may allow more than the descriptor does. */
static int64_t adapt_to_holder(struct kernel *kernel, const struct descriptor *descriptor,
                               bool setting, struct flock *lock)
{
    const int64_t mode = HOST(kernel, fcntl, WORD(descriptor->host), F_GETFL) & O_ACCMODE;
    if (setting && lock->l_type != F_UNLCK &&
        mode == (lock->l_type == F_RDLCK ? O_WRONLY : O_RDONLY))
        return -EBADF;
    if (lock->l_whence == SEEK_CUR) {
        const int64_t offset = HOST(kernel, lseek, WORD(descriptor->host), 0, SEEK_CUR);
        if (__builtin_add_overflow(lock->l_start, MAX(offset, 0), &lock->l_start))
            return -EOVERFLOW;
        lock->l_whence = SEEK_SET;
    }
    lock->l_pid = 0;
    return 0;
}

int64_t lock_records(struct call *call, const struct descriptor *descriptor, int request)
{
    struct kernel *kernel = call->kernel;
    const bool of_process = request == F_GETLK || request == F_SETLK || request == F_SETLKW;
    const bool setting = request != F_GETLK && request != F_OFD_GETLK;
    const bool waits = request == F_SETLKW || request == F_OFD_SETLKW;
    struct flock lock;
    int64_t result = copy_in(call, call->argument[2], &lock, sizeof lock);
    if (result == 0 && of_process)
        result = adapt_to_holder(kernel, descriptor, setting, &lock);
    struct holder holder = {descriptor->host, NULL};
    if (result < 0 ||
        (of_process && (result = find_holder(call->process, descriptor, &holder)) < 0))
        return result;
    if (setting)
        return settle(
            call, set_lock(kernel, holder, &lock, waits && kernel_has_one_concern(kernel)), waits);
    result = holder.owner ? lock_owner_request(holder.owner, F_GETLK, &lock)
                          : HOST(kernel, fcntl, WORD(holder.host), F_OFD_GETLK, WORD(&lock));
    if (result < 0)
        return result;
    if (lock.l_type != F_UNLCK &&
        (lock.l_pid == -1 || (lock.l_pid == getpid() && !kernel->host.replay)))
        lock.l_pid = likely_owner(call, descriptor);
    return copy_out(call, call->argument[2], &lock, sizeof lock);
}

int64_t sys_flock(struct call *call)
{
    const struct descriptor *descriptor = descriptor_at(call->process, call->argument[0]);
    const uint64_t operation = call->argument[1];
    if (!descriptor)
        return -EBADF;
    return settle(call,
                  HOST(call->kernel, flock, WORD(descriptor->host),
                       operation | (kernel_has_one_concern(call->kernel) ? 0 : LOCK_NB)),
                  !(operation & LOCK_NB));
}
