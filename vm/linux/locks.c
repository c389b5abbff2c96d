/* vm/linux/locks.c - file locks.
 *
 * To the host, all guests are one process. So each process takes its record locks on a file through
 * an open file description of its own, its *holder*, whose locks conflict with everyone else's.
 */
#include "vm/linux/descriptors.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

static gpointer file_of(struct kernel *kernel, const struct descriptor *descriptor)
{
    struct stat status = {0};
    HOST(kernel, fstat, WORD(descriptor->host), WORD(&status));
    return GSIZE_TO_POINTER(inode_number(kernel, status.st_dev, status.st_ino));
}

/* A host descriptor, or minus an errno. */
static int64_t holder_for(struct process *process, const struct descriptor *descriptor)
{
    struct kernel *kernel = process->kernel;
    gpointer file = file_of(kernel, descriptor);
    gpointer known = NULL;
    if (g_hash_table_lookup_extended(process->lock_holders, file, NULL, &known))
        return GPOINTER_TO_INT(known);
    g_autofree char *link = host_descriptor_path(descriptor->host, "");
    int64_t holder = descriptor->source != SOURCE_FILE
                         ? -EINVAL
                         : HOST(kernel, openat, WORD(AT_FDCWD), WORD(link), O_RDWR | O_CLOEXEC);
    if (holder < 0)
        holder = HOST(kernel, fcntl, WORD(descriptor->host), F_DUPFD_CLOEXEC, 3);
    if (holder >= 0)
        g_hash_table_insert(process->lock_holders, file, GINT_TO_POINTER(holder));
    return holder;
}

void process_drop_locks(struct process *process, const struct descriptor *closing)
{
    struct kernel *kernel = process->kernel;
    const struct flock everything = {.l_type = F_UNLCK};
    gpointer holder = NULL;
    if (g_hash_table_size(process->lock_holders) == 0 ||
        !g_hash_table_steal_extended(process->lock_holders, file_of(kernel, closing), NULL,
                                     &holder))
        return;
    HOST(kernel, fcntl, WORD(holder), F_OFD_SETLK, WORD(&everything));
    HOST(kernel, close, WORD(holder));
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

/* The host does not say whose a description is, so this names the first that it can be. */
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
    const int64_t holder = result < 0   ? result
                           : of_process ? holder_for(call->process, descriptor)
                                        : descriptor->host;
    if (holder < 0)
        return holder;
    if (setting)
        return settle(call,
                      HOST(kernel, fcntl, WORD(holder),
                           waits && kernel_has_one_concern(kernel) ? F_OFD_SETLKW : F_OFD_SETLK,
                           WORD(&lock)),
                      waits);
    if ((result = HOST(kernel, fcntl, WORD(holder), F_OFD_GETLK, WORD(&lock))) < 0)
        return result;
    if (lock.l_type != F_UNLCK && lock.l_pid == -1)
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
