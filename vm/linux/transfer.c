/* vm/linux/transfer.c - reading and writing, in amounts that do not depend on timing. */
#include "vm/linux/descriptors.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_BUFFERS = 1024,
    MAX_TRANSFER_BYTES = 0x7ffff000, /* as in Linux */
    /* A writer that is silent for this long may be waiting for an answer. */
    IDLE_MILLISECONDS = 250,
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
};

static bool more_is_coming(struct transfer *transfer)
{
    struct kernel *kernel = transfer->call->kernel;
    struct pollfd input = {.fd = transfer->descriptor->host, .events = POLLIN};
    if (transfer->descriptor->source == SOURCE_FILE)
        return HOST(kernel, poll, WORD(&input), 1, 0) > 0;
    if (transfer->descriptor->source == SOURCE_PIPE &&
        HOST(kernel, poll, WORD(&input), 1, IDLE_MILLISECONDS) > 0)
        return true;
    kernel->depends_on_timing = true;
    return false;
}

static int64_t move_once(struct transfer *transfer, const uint8_t *bytes, uint64_t size)
{
    struct kernel *kernel = transfer->call->kernel;
    enum source source = transfer->descriptor->source;
    if (!transfer->writing && source == SOURCE_RANDOM) {
        kernel_random_bytes(kernel, (uint8_t *)bytes, size);
        return (int64_t)size;
    }
    if (!transfer->writing && source != SOURCE_RANDOM && transfer->done > 0 &&
        !more_is_coming(transfer))
        return 0;
    uint64_t number = transfer->positioned ? (transfer->writing ? SYS_pwrite64 : SYS_pread64)
                                           : (transfer->writing ? SYS_write : SYS_read);
    int64_t result = host_call(&kernel->host, number,
                               (const uint64_t[6]){WORD(transfer->descriptor->host), WORD(bytes),
                                                   size, transfer->position + transfer->done});
    kernel->depends_on_timing |= source != SOURCE_FILE && result == -EAGAIN;
    if (transfer->writing && result > 0 && transfer->descriptor->output_stream != 0)
        host_echo(&kernel->host, transfer->descriptor->output_stream, bytes, (size_t)result);
    if (result == -EPIPE)
        task_send_signal(transfer->call->task, SIGPIPE);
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
    } while (moved < size);
    return 1;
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

static int64_t run_transfer(struct call *call, bool writing, bool scattered)
{
    struct transfer transfer = {
        .call = call,
        .descriptor = descriptor_at(call->process, call->argument[0]),
        .writing = writing,
        .positioned = strlen(call->kinds) > 3,
        .position = call->argument[3],
    };
    struct buffer buffers[MAX_BUFFERS];
    uint64_t count = scattered ? call->argument[2] : 1;
    int64_t result = 1;

    buffers[0] = (struct buffer){call->argument[1], call->argument[2]};
    if (!transfer.descriptor)
        return -EBADF;
    if (count > MAX_BUFFERS)
        return -EINVAL;
    if (scattered && copy_in(call, call->argument[1], buffers, count * sizeof *buffers) < 0)
        return -EFAULT;
    for (uint64_t i = 0; i < count && result == 1; i++)
        if (buffers[i].size > 0 || !scattered)
            result = move_buffer(&transfer, buffers[i]);
    return result < 0 && transfer.done == 0 ? result : (int64_t)transfer.done;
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
    if (input.descriptor->source != SOURCE_FILE)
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
