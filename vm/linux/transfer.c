/* vm/linux/transfer.c - reading and writing, in amounts that do not depend on timing. */
#include "vm/linux/changes.h"
#include "vm/linux/recorder.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_BUFFERS = 1024,
    MAX_TRANSFER_BYTES = 0x7ffff000, /* as in Linux */
    PIECE_BYTES = 512 << 10,         /* more than a stream usually holds */
};

struct buffer {
    guest_addr address;
    uint64_t size;
};

struct transfer {
    struct call *call;
    struct descriptor *descriptor;
    bool writing;
    bool positioned;
    uint64_t position;
    const struct buffer *buffers;
    uint64_t count;
    uint64_t total; /* bytes */
    uint64_t done;
    int flags; /* of send and recv */
    uint64_t
        *message_bytes; /* if not NULL, gets the whole size of the one message that is received */
};

static bool more_is_coming(struct transfer *transfer)
{
    struct kernel *kernel = transfer->call->kernel;
    struct pollfd input = {.fd = transfer->descriptor->host, .events = POLLIN};
    if (!descriptor_is_outside(transfer->descriptor))
        return HOST(kernel, poll, WORD(&input), 1, 0) > 0;
    if (transfer->descriptor->source == SOURCE_PIPE &&
        HOST(kernel, poll, WORD(&input), 1, IDLE_MILLISECONDS) > 0)
        return true;
    kernel->depends_on_timing = true;
    return false;
}

static int64_t receive(struct transfer *transfer, const uint8_t *bytes, uint64_t size)
{
    struct kernel *kernel = transfer->call->kernel;
    const uint64_t host = WORD(transfer->descriptor->host);
    const uint64_t flags =
        WORD(transfer->flags & MSG_PEEK) | (transfer->message_bytes ? MSG_TRUNC : 0);
    if (transfer->descriptor->source == SOURCE_RANDOM) {
        kernel_random_bytes(kernel, (uint8_t *)bytes, size);
        return (int64_t)size;
    }
    if (transfer->done > 0 && (flags != 0 || !more_is_coming(transfer)))
        return 0;
    if (transfer->positioned)
        return HOST(kernel, pread64, host, WORD(bytes), size, transfer->position + transfer->done);
    if (flags == 0)
        return HOST(kernel, read, host, WORD(bytes), size);
    const int64_t result = HOST(kernel, recvfrom, host, WORD(bytes), size, flags);
    if (transfer->message_bytes && result >= 0)
        *transfer->message_bytes = (uint64_t)result;
    return MIN(result, (int64_t)size);
}

/* How much of a write the process's limit on file size allows, or -EFBIG. */
static int64_t allowed_part(const struct transfer *transfer, uint64_t size)
{
    const struct call *call = transfer->call;
    const int host = transfer->descriptor->host;
    const uint64_t limit = call->process->limits[RLIMIT_FSIZE][0];
    struct stat status = {0};
    if (!call->process->has_enforced_limits || !transfer->descriptor->is_regular || size == 0)
        return (int64_t)size;
    fstat(host, &status);
    const uint64_t start = fcntl(host, F_GETFL) & O_APPEND ? WORD(status.st_size)
                           : transfer->positioned          ? transfer->position + transfer->done
                                                           : WORD(lseek(host, 0, SEEK_CUR));
    if (start < limit)
        return (int64_t)MIN(size, limit - start);
    if (transfer->done == 0)
        call_may_extend_file(call, start + 1);
    return -EFBIG;
}

static int64_t transmit(struct transfer *transfer, const uint8_t *bytes, uint64_t size)
{
    struct kernel *kernel = transfer->call->kernel;
    const struct descriptor *descriptor = transfer->descriptor;
    const uint64_t position = transfer->position + transfer->done;
    if (!transfer->positioned && descriptor->source == SOURCE_GUEST)
        return write_own_stream(transfer->call, descriptor, bytes, size,
                                !(transfer->flags & MSG_DONTWAIT));
    /* A signal that comes in the middle of a write only makes it short. */
    if (descriptor_is_outside(descriptor) && kernel->host.signal != 0)
        return HOST_INTERRUPTED;
    int64_t result = allowed_part(transfer, size);
    if (result >= 0)
        result = host_call(
            &kernel->host, transfer->positioned ? SYS_pwrite64 : SYS_write,
            (const uint64_t[6]){WORD(descriptor->host), WORD(bytes), WORD(result), position});
    if (result <= 0)
        return result;
    change_note_write(kernel, descriptor, transfer->positioned ? &position : NULL, WORD(result));
    if (descriptor->output_stream != 0) {
        host_echo(&kernel->host, descriptor->output_stream, bytes, (size_t)result);
        recorder_note_output(kernel->recorder, descriptor->output_stream, bytes, (size_t)result);
    }
    return result;
}

static int64_t move_once(struct transfer *transfer, const uint8_t *bytes, uint64_t size)
{
    struct call *call = transfer->call;
    struct kernel *kernel = call->kernel;
    const struct descriptor *descriptor = transfer->descriptor;
    const int64_t result = (transfer->writing ? transmit : receive)(transfer, bytes, size);
    kernel->depends_on_timing |= descriptor_is_outside(descriptor) && result == -EAGAIN;
    if (!transfer->writing && result > 0 && descriptor->source == SOURCE_GUEST)
        kernel_wake(kernel, WAIT_STREAM);
    if (result == -EPIPE && !(transfer->flags & MSG_NOSIGNAL)) {
        const siginfo_t info = signal_from(call->process, SIGPIPE, SI_USER);
        signal_send(call->process, call->task, &info);
    }
    return result;
}

/* Returns 1 if all of it was moved, else 0 or minus an errno. */
static int64_t move_all(struct transfer *transfer, const uint8_t *bytes, uint64_t size)
{
    uint64_t moved = 0;
    do {
        int64_t result = move_once(transfer, bytes + moved, size - moved);
        if (result <= 0)
            return result < 0 ? result : size == 0;
        moved += (uint64_t)result;
        transfer->done += (uint64_t)result;
    } while (moved < size && (transfer->writing || descriptor_is_outside(transfer->descriptor)));
    return moved == size;
}

/* Returns as `move_all` does. A stream between guests takes little at a time, so only a piece of a
 * large buffer is made ready for it. */
static int64_t move_buffer(struct transfer *transfer, struct buffer buffer)
{
    struct memory *memory = transfer->call->process->memory;
    const uint64_t most = transfer->descriptor->source == SOURCE_GUEST ? PIECE_BYTES : UINT64_MAX;
    int64_t result = 1;
    do {
        const uint64_t wanted = MIN(MIN(buffer.size, most), MAX_TRANSFER_BYTES - transfer->done);
        const uint64_t size =
            memory_span(memory, buffer.address, wanted, transfer->writing ? PAGE_READ : PAGE_WRITE);
        if (size == 0 && buffer.size > 0)
            return -EFAULT;
        const uint64_t done = transfer->done;
        result = move_all(transfer,
                          transfer->writing ? memory_readable(memory, buffer.address, size)
                                            : memory_writable(memory, buffer.address, size),
                          size);
        if (!transfer->writing && size > 0)
            recorder_note_short_write(transfer->call->kernel->recorder, transfer->done - done);
        buffer = (struct buffer){buffer.address + size, buffer.size - size};
    } while (result == 1 && buffer.size > 0);
    return result;
}

static int64_t move_each(struct transfer *transfer)
{
    uint64_t skipped = transfer->done;
    int64_t result = 1;
    for (uint64_t i = 0; i < transfer->count && result == 1; i++) {
        const struct buffer *buffer = &transfer->buffers[i];
        const uint64_t part = MIN(skipped, buffer->size);
        skipped -= part;
        if (part < buffer->size || transfer->count == 1)
            result =
                move_buffer(transfer, (struct buffer){buffer->address + part, buffer->size - part});
    }
    return result;
}

/* Copies the bytes in `part` between the buffers and `joined`, which stands for all of them. */
static bool copy_joined(const struct transfer *transfer, uint8_t *joined, struct range part)
{
    struct memory *memory = transfer->call->process->memory;
    bool copied = true;
    for (uint64_t i = 0, start = 0; i < transfer->count && copied;
         start += transfer->buffers[i++].size) {
        const uint64_t from = MAX(start, part.start);
        const uint64_t to = MIN(start + transfer->buffers[i].size, part.end);
        const guest_addr address = transfer->buffers[i].address + (from - start);
        copied = from >= to ||
                 (transfer->writing ? memory_read(memory, address, joined + from, to - from)
                                    : memory_write(memory, address, joined + from, to - from));
    }
    return copied;
}

/* In one call to the host, so that a message, or a line for a pipe, stays whole. */
static int64_t move_joined(struct transfer *transfer)
{
    g_autofree uint8_t *joined = g_malloc(transfer->total + 1);
    const uint64_t start = transfer->done;
    if (transfer->writing && !copy_joined(transfer, joined, (struct range){start, transfer->total}))
        return move_each(transfer);
    const int64_t result = move_all(transfer, joined + start, transfer->total - start);
    if (transfer->writing || copy_joined(transfer, joined, (struct range){start, transfer->done}))
        return result;
    transfer->done = start;
    return -EFAULT;
}

/* A call that blocked goes on where it stopped. */
static int64_t run_transfer(struct transfer *transfer)
{
    struct call *call = transfer->call;
    const bool awaits = !transfer->writing && !transfer->positioned && transfer->total > 0;
    int64_t result = 0;
    transfer->done = call->progress;
    do {
        call->progress = transfer->done;
        result =
            awaits ? await_input(call, call->argument[0], !(transfer->flags & MSG_DONTWAIT)) : 0;
        if (result == 0)
            result = transfer->count > 1 && transfer->total <= PIECE_BYTES ? move_joined(transfer)
                                                                           : move_each(transfer);
    } while (awaits && (transfer->flags & MSG_WAITALL) && result == 0 &&
             transfer->done > call->progress);
    call->progress = transfer->done;
    return result == CALL_BLOCKS || (result < 0 && transfer->done == 0) ? result
                                                                        : (int64_t)transfer->done;
}

/* `named` is one buffer or, if `scattered`, the address and length of a list of them. */
static int64_t transfer_buffers(struct transfer transfer, struct buffer named, bool scattered)
{
    struct buffer buffers[MAX_BUFFERS];
    buffers[0] = named;
    transfer.descriptor = descriptor_at(transfer.call->process, transfer.call->argument[0]);
    transfer.buffers = buffers;
    transfer.count = scattered ? named.size : 1;
    if (!transfer.descriptor)
        return -EBADF;
    if (transfer.count > MAX_BUFFERS)
        return -EINVAL;
    if (scattered &&
        copy_in(transfer.call, named.address, buffers, transfer.count * sizeof *buffers) < 0)
        return -EFAULT;
    for (uint64_t i = 0; i < transfer.count; i++)
        transfer.total += MIN(buffers[i].size, MAX_TRANSFER_BYTES);
    return run_transfer(&transfer);
}

static int64_t transfer_with_file(struct call *call, bool writing, bool scattered)
{
    const struct transfer transfer = {.call = call,
                                      .writing = writing,
                                      .positioned = strlen(call->kinds) > 3,
                                      .position = call->argument[3]};
    return transfer_buffers(transfer, (struct buffer){call->argument[1], call->argument[2]},
                            scattered);
}

int64_t sys_read(struct call *call)
{
    return transfer_with_file(call, false, call->number == SYS_readv || call->number == SYS_preadv);
}

int64_t sys_write(struct call *call)
{
    return transfer_with_file(call, true,
                              call->number == SYS_writev || call->number == SYS_pwritev);
}

/* `message` is NULL for sendto and recvfrom. `message_bytes` is NULL for sending. */
static int64_t transfer_with_socket(struct call *call, const struct msghdr *message,
                                    uint64_t *message_bytes)
{
    const bool writing = !message_bytes;
    const bool measures = !call->kernel->options.released;
    const int hints = MSG_MORE | MSG_EOR | MSG_CMSG_CLOEXEC | (measures ? MSG_TRUNC : 0);
    struct transfer transfer = {
        .call = call, .writing = writing, .flags = (int)call->argument[message ? 2 : 3]};
    const int64_t type =
        socket_option(call->kernel, descriptor_at(call->process, call->argument[0]), SO_TYPE);
    if (type < 0)
        return type;
    if ((transfer.flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_PEEK | MSG_WAITALL | hints)) ||
        (writing && message && message->msg_controllen > 0))
        return -EOPNOTSUPP;
    if (type != SOCK_STREAM && measures)
        transfer.message_bytes = message_bytes;
    if (type != SOCK_STREAM || (transfer.flags & MSG_PEEK))
        transfer.flags &= ~MSG_WAITALL;
    return transfer_buffers(transfer,
                            message
                                ? (struct buffer){(guest_addr)message->msg_iov, message->msg_iovlen}
                                : (struct buffer){call->argument[1], call->argument[2]},
                            message != NULL);
}

int64_t sys_send(struct call *call)
{
    struct msghdr message;
    if (call->number == SYS_sendto)
        return transfer_with_socket(call, NULL, NULL);
    return copy_in(call, call->argument[1], &message, sizeof message) < 0
               ? -EFAULT
               : transfer_with_socket(call, &message, NULL);
}

/* The sender has no name, and sends nothing but bytes. */
int64_t sys_receive(struct call *call)
{
    const bool has_message = call->number == SYS_recvmsg;
    struct msghdr message;
    if (has_message && copy_in(call, call->argument[1], &message, sizeof message) < 0)
        return -EFAULT;
    uint64_t whole = 0;
    const int64_t result = transfer_with_socket(call, has_message ? &message : NULL, &whole);
    const bool is_cut = result >= 0 && whole > (uint64_t)result;
    message.msg_controllen = message.msg_namelen = 0;
    message.msg_flags = is_cut ? MSG_TRUNC : 0;
    if (result >= 0 && has_message)
        copy_out(call, call->argument[1], &message, sizeof message);
    else if (result >= 0 && call->argument[4] != 0)
        copy_out(call, call->argument[5], &message.msg_namelen, sizeof message.msg_namelen);
    return is_cut && (call->argument[has_message ? 2 : 3] & MSG_TRUNC) ? (int64_t)whole : result;
}

int64_t sys_lseek(struct call *call)
{
    struct descriptor *descriptor = descriptor_at(call->process, call->argument[0]);
    if (!descriptor)
        return -EBADF;
    if (!descriptor->listing)
        return HOST(call->kernel, lseek, WORD(descriptor->host), call->argument[1],
                    call->argument[2]);
    if ((int)call->argument[2] == SEEK_SET)
        descriptor->listing_position = call->argument[1];
    return (int64_t)descriptor->listing_position;
}

int64_t sys_sendfile(struct call *call)
{
    struct transfer output = {call, descriptor_at(call->process, call->argument[0]),
                              .writing = true};
    struct transfer input = {call, descriptor_at(call->process, call->argument[1]),
                             .positioned = call->argument[2] != 0};
    uint8_t bytes[KIB(64)];

    if (!output.descriptor || !input.descriptor)
        return -EBADF;
    if (input.descriptor->source != SOURCE_FILE || output.descriptor->source == SOURCE_GUEST)
        return -EINVAL;
    if (input.positioned &&
        copy_in(call, call->argument[2], &input.position, sizeof input.position) < 0)
        return -EFAULT;
    int64_t result = move_all(&input, bytes, MIN(call->argument[3], sizeof bytes));
    if (input.done > 0)
        result = move_all(&output, bytes, input.done);
    input.position += output.done;
    if (!input.positioned && output.done < input.done)
        HOST(call->kernel, lseek, WORD(input.descriptor->host), output.done - input.done, SEEK_CUR);
    if (copy_out_if_asked(call, call->argument[2], &input.position, sizeof input.position) < 0)
        return -EFAULT;
    return result < 0 && output.done == 0 ? result : (int64_t)output.done;
}
