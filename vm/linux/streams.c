/* vm/linux/streams.c - streams between guests. They are the host's, but nobody else holds them and
 * no call waits on them, so nothing about them depends on timing. */
#include "vm/linux/descriptors.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* pipe, pipe2 and socketpair. */
int64_t sys_pipe(struct call *call)
{
    const bool sockets = call->number == SYS_socketpair;
    const uint64_t flags = call->number == SYS_pipe ? 0 : call->argument[1];
    const guest_addr answer = call->argument[sockets ? 3 : 0];
    int ends[2];
    if (sockets && (int)call->argument[0] != AF_UNIX)
        return -EAFNOSUPPORT;
    if (!memory_writable(call->process->memory, answer, sizeof ends))
        return -EFAULT;
    int64_t result = sockets ? HOST(call->kernel, socketpair, AF_UNIX, flags | SOCK_CLOEXEC,
                                    call->argument[2], WORD(ends))
                             : HOST(call->kernel, pipe2, WORD(ends), flags | O_CLOEXEC);
    if (result < 0)
        return result;
    for (size_t i = 0; i < 2; i++)
        ends[i] = (int)descriptor_adopt_own(call->process, ends[i], flags & O_CLOEXEC);
    if (ends[1] >= 0)
        return copy_out(call, answer, ends, sizeof ends);
    descriptor_release(call->process, (guint)ends[0]);
    return -EMFILE;
}

int64_t sys_eventfd(struct call *call)
{
    const uint64_t flags = call->number == SYS_eventfd2 ? call->argument[1] : 0;
    return descriptor_adopt_own(
        call->process, HOST(call->kernel, eventfd2, call->argument[0], flags | EFD_CLOEXEC),
        flags & EFD_CLOEXEC);
}

/* Its inode number, or 0 if the path names no FIFO. */
static uint64_t fifo_at(struct kernel *kernel, const struct path *path)
{
    struct stat status;
    bool is_fifo =
        HOST(kernel, newfstatat, WORD(path->directory), WORD(path->text), WORD(&status), 0) == 0 &&
        S_ISFIFO(status.st_mode);
    return is_fifo ? inode_number(kernel, status.st_dev, status.st_ino) : 0;
}

/* A FIFO that a guest made is taken to be for guests. */
int64_t sys_mknod(struct call *call)
{
    struct path path;
    int64_t result = sys_create(call);
    uint64_t inode = result == 0 && path_argument(call, call->number == SYS_mknodat, &path) == 0
                         ? fifo_at(call->kernel, &path)
                         : 0;
    if (inode != 0)
        g_hash_table_add(call->kernel->own_fifos, GSIZE_TO_POINTER(inode));
    return result;
}

/* True if a guest has this FIFO open for reading. From now on, that end is between guests. */
static bool claim_readers(const struct kernel *kernel, uint64_t fifo)
{
    bool found = false;
    for (guint i = 0; i < kernel->processes->len; i++) {
        const struct process *process = kernel->processes->pdata[i];
        for (guint number = 0; number < process->descriptors->len; number++) {
            struct descriptor *reader = descriptor_at(process, number);
            if (reader && reader->fifo == fifo) {
                reader->source = SOURCE_GUEST;
                found = true;
            }
        }
    }
    return found;
}

/* A reader waits for a writer when it first reads, not when it opens. */
int64_t open_stream(struct call *call, const struct path *path, uint64_t flags)
{
    struct kernel *kernel = call->kernel;
    const bool alone = kernel_has_one_concern(kernel);
    const bool reads = (flags & O_ACCMODE) == O_RDONLY;
    const uint64_t fifo = path->through || (alone && g_hash_table_size(kernel->own_fifos) == 0)
                              ? 0
                              : fifo_at(kernel, path);
    const bool is_own =
        path->through
            ? path->through->source == SOURCE_GUEST
            : fifo != 0 && (g_hash_table_contains(kernel->own_fifos, GSIZE_TO_POINTER(fifo)) ||
                            (!reads && claim_readers(kernel, fifo)));
    if (!is_own && (fifo == 0 || alone))
        return NOT_A_STREAM;

    const int64_t host = HOST(kernel, openat, WORD(path->directory), WORD(path->text),
                              flags | O_CLOEXEC | O_NONBLOCK, 0);
    if (host == -ENXIO && !(flags & O_NONBLOCK) && !path->through) {
        kernel->depends_on_timing |= !is_own;
        return call_block(call, (struct wait){.kind = is_own ? WAIT_STREAM : WAIT_OUTSIDE},
                          CALL_RESTARTS);
    }
    if (host >= 0)
        HOST(kernel, fcntl, WORD(host), F_SETFL, flags & O_NONBLOCK);
    kernel_wake(kernel, WAIT_STREAM);
    const int64_t number =
        (is_own ? descriptor_adopt_own : descriptor_adopt)(call->process, host, flags & O_CLOEXEC);
    if (number >= 0 && reads)
        descriptor_at(call->process, WORD(number))->fifo = fifo;
    return number;
}

int64_t write_own_stream(struct call *call, const struct descriptor *stream, const uint8_t *bytes,
                         uint64_t size, bool may_block)
{
    struct kernel *kernel = call->kernel;
    const uint64_t flags = WORD(HOST(kernel, fcntl, WORD(stream->host), F_GETFL));
    HOST(kernel, fcntl, WORD(stream->host), F_SETFL, flags | O_NONBLOCK);
    int64_t result = HOST(kernel, write, WORD(stream->host), WORD(bytes), size);
    HOST(kernel, fcntl, WORD(stream->host), F_SETFL, flags);
    if (result == -EAGAIN && may_block && !(flags & O_NONBLOCK))
        return call_block(call, (struct wait){.kind = WAIT_STREAM}, CALL_RESTARTS);
    kernel_wake(kernel, WAIT_STREAM);
    return result;
}
