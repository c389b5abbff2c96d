#include "vm/linux/outgoing.h"

#include "vm/linux/descriptors.h"
#include "vm/linux/replayer.h"

bool kernel_call_is_output(const struct kernel *kernel)
{
    const struct descriptor *descriptor =
        descriptor_at(kernel->current->process, task_registers(kernel->current)->gpr[RDI]);
    return kernel->replayer ? replayer_call_is_output(kernel->replayer)
                            : descriptor && descriptor->output_stream != 0;
}

void kernel_show_outgoing(const struct kernel *kernel,
                          void (*show)(void *context, const uint8_t *bytes, size_t size),
                          void *context)
{
    const struct process *process = kernel->current->process;
    const uint64_t *gpr = task_registers(kernel->current)->gpr;
    const bool scattered = gpr[RAX] == SYS_writev;
    const uint64_t count = scattered ? gpr[RDX] : gpr[RAX] == SYS_write;
    if (!kernel_call_is_output(kernel) || count > IOV_MAX)
        return;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t buffer[] = {gpr[RSI], gpr[RDX]};
        if (scattered &&
            !memory_read(process->memory, gpr[RSI] + i * sizeof buffer, buffer, sizeof buffer))
            return;
        const uint8_t *bytes = memory_readable(process->memory, buffer[0], buffer[1]);
        if (bytes && buffer[1] > 0)
            show(context, bytes, buffer[1]);
    }
}
