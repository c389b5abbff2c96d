/* vm/linux/transfer.c - reading and writing, in amounts that do not depend on timing. */
#include "vm/linux/descriptors.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_BUFFERS = 1024,
    MAX_TRANSFER_BYTES = 0x7ffff000, /* as in Linux */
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
    uint64_t done;
    int flags; /* of send and recv */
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

static int64_t move_once(struct transfer *transfer, const uint8_t *bytes, uint64_t size)
{
    struct call *call = transfer->call;
    struct kernel *kernel = call->kernel;
    const struct descriptor *descriptor = transfer->descriptor;
    if (!transfer->writing && descriptor->source == SOURCE_RANDOM) {
        kernel_random_bytes(kernel, (uint8_t *)bytes, size);
        return (int64_t)size;
    }
    if (!transfer->writing && transfer->done > 0 && !more_is_coming(transfer))
        return 0;
    uint64_t number = transfer->positioned ? (transfer->writing ? SYS_pwrite64 : SYS_pread64)
                                           : (transfer->writing ? SYS_write : SYS_read);
    int64_t result =
        number == SYS_write && descriptor->source == SOURCE_GUEST
            ? write_own_stream(call, descriptor, bytes, size, !(transfer->flags & MSG_DONTWAIT))
            : host_call(&kernel->host, number,
                        (const uint64_t[6]){WORD(descriptor->host), WORD(bytes), size,
                                            transfer->position + transfer->done});
    kernel->depends_on_timing |= descriptor_is_outside(descriptor) && result == -EAGAIN;
    if (transfer->writing && result > 0 && descriptor->output_stream != 0)
        host_echo(&kernel->host, descriptor->output_stream, bytes, (size_t)result);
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

static int64_t move_buffer(struct transfer *transfer, struct buffer buffer)
{
    struct memory *memory = transfer->call->process->memory;
    uint64_t wanted = MIN(buffer.size, MAX_TRANSFER_BYTES - transfer->done);
    uint64_t size =
        memory_span(memory, buffer.address, wanted, transfer->writing ? PAGE_READ : PAGE_WRITE);
    if (size == 0 && wanted > 0)
        return -EFAULT;
    int64_t result = move_all(transfer,
                              transfer->writing ? memory_readable(memory, buffer.address, size)
                                                : memory_writable(memory, buffer.address, size),
                              size);
    return result == 1 ? size == buffer.size : result;
}

/* A write that blocked goes on where it stopped. */
static int64_t move_buffers(struct transfer *transfer, const struct buffer *buffers, uint64_t count)
{
    struct call *call = transfer->call;
    uint64_t skipped = transfer->done = call->progress;
    int64_t result = 1;
    for (uint64_t i = 0; i < count && result == 1; i++) {
        uint64_t part = MIN(skipped, buffers[i].size);
        skipped -= part;
        if (part < buffers[i].size || count == 1)
            result = move_buffer(
                transfer, (struct buffer){buffers[i].address + part, buffers[i].size - part});
    }
    call->progress = transfer->done;
    return result == CALL_BLOCKS || (result < 0 && transfer->done == 0) ? result
                                                                        : (int64_t)transfer->done;
}

static int64_t run_transfer(struct call *call, bool writing, bool scattered)
{
    const bool on_socket = call->number == SYS_sendto || call->number == SYS_recvfrom;
    struct transfer transfer = {
        .call = call,
        .descriptor = descriptor_at(call->process, call->argument[0]),
        .writing = writing,
        .positioned = !on_socket && strlen(call->kinds) > 3,
        .position = call->argument[3],
        .flags = on_socket ? (int)call->argument[3] : 0,
    };
    struct buffer buffers[MAX_BUFFERS];
    uint64_t count = scattered ? call->argument[2] : 1;

    buffers[0] = (struct buffer){call->argument[1], call->argument[2]};
    if (!transfer.descriptor)
        return -EBADF;
    if (count > MAX_BUFFERS)
        return -EINVAL;
    if (transfer.flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL))
        return -EOPNOTSUPP;
    if (scattered && copy_in(call, call->argument[1], buffers, count * sizeof *buffers) < 0)
        return -EFAULT;
    int64_t result = writing || transfer.positioned || call->argument[2] == 0
                         ? 0
                         : await_input(call, call->argument[0], !(transfer.flags & MSG_DONTWAIT));
    return result < 0 ? result : move_buffers(&transfer, buffers, count);
}

int64_t sys_read(struct call *call)
{
    return run_transfer(call, false, call->number == SYS_readv || call->number == SYS_preadv);
}

int64_t sys_write(struct call *call)
{
    return run_transfer(call, true, call->number == SYS_writev || call->number == SYS_pwritev);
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
