/* vm/linux/signal_frame.c - the stack frame of a signal handler, as Linux lays it out. */
#include "vm/engine/stepper/thunks.h"
#include "vm/linux/calls.h"

#include <string.h>

enum { RED_ZONE = 128, HAS_RESTORER = 0x04000000, HALF_VECTOR = 16 };
enum { PAGE_FAULT = 14, PROTECTION_FAULT = 13 };
#define AUTODISARM (1U << 31)

struct context {
    uint64_t flags;
    guest_addr link;
    stack_t stack;
    uint64_t words[NGREG];
    guest_addr image;
    uint64_t reserved[8];
    uint64_t mask;
};

struct frame {
    guest_addr return_address;
    struct context context;
    siginfo_t info;
};

/* An xsave image, with the marks that tell a handler how long it is. */
struct image {
    struct x87 x87;
    uint8_t xmm[VECTOR_COUNT][HALF_VECTOR];
    uint8_t unused[48];
    uint32_t first_mark, size_with_mark;
    uint64_t components;
    uint32_t size, padding[7];
    uint64_t header[8];
    uint8_t upper_halves[VECTOR_COUNT][HALF_VECTOR];
    uint32_t last_mark;
};

static const uint8_t slot_of[GPR_COUNT] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                           REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                           REG_R12, REG_R13, REG_R14, REG_R15};

static uint8_t *mxcsr_in(struct image *image)
{
    return (uint8_t *)image + 24;
}

static void fill_image(struct image *image, const struct registers *registers)
{
    const uint32_t mxcsr[] = {registers->mxcsr, UINT16_MAX};
    memset(image, 0, sizeof *image);
    image->x87 = registers->x87;
    memcpy(mxcsr_in(image), mxcsr, sizeof mxcsr);
    for (size_t i = 0; i < VECTOR_COUNT; i++) {
        memcpy(image->xmm[i], registers->vector[i], HALF_VECTOR);
        memcpy(image->upper_halves[i], registers->vector[i] + HALF_VECTOR, HALF_VECTOR);
    }
    image->first_mark = FP_XSTATE_MAGIC1;
    image->last_mark = FP_XSTATE_MAGIC2;
    image->size = offsetof(struct image, last_mark);
    image->size_with_mark = image->size + sizeof image->last_mark;
    image->components = image->header[0] = 7;
}

static void take_image(struct registers *registers, struct image *image)
{
    memcpy(&registers->mxcsr, mxcsr_in(image), sizeof registers->mxcsr);
    registers->mxcsr &= UINT16_MAX;
    x87_load(&image->x87);
    x87_save(&registers->x87);
    for (size_t i = 0; i < VECTOR_COUNT; i++) {
        memcpy(registers->vector[i], image->xmm[i], HALF_VECTOR);
        memcpy(registers->vector[i] + HALF_VECTOR, image->upper_halves[i], HALF_VECTOR);
    }
}

static void reset_floating_point(struct registers *registers)
{
    struct registers initial;
    registers_reset(&initial);
    registers->mxcsr = initial.mxcsr;
    registers->x87 = initial.x87;
    memset(registers->vector, 0, sizeof registers->vector);
}

bool task_is_on_signal_stack(const struct task *task)
{
    return task_registers(task)->gpr[RSP] - 1 - (guest_addr)task->signal_stack.ss_sp <
           task->signal_stack.ss_size;
}

static void fill_context(struct context *context, const struct task *task, const siginfo_t *info)
{
    const struct registers *registers = task_registers(task);
    const uint64_t user_selectors = UINT64_C(0x2b) << 48 | 0x33;
    context->flags = 1; /* the image is an xsave one */
    context->stack.ss_sp = task->signal_stack.ss_sp;
    context->stack.ss_size = task->signal_stack.ss_size;
    context->stack.ss_flags =
        task->signal_stack.ss_size == 0 ? SS_DISABLE : task->signal_stack.ss_flags;
    for (size_t i = 0; i < GPR_COUNT; i++)
        context->words[slot_of[i]] = registers->gpr[i];
    context->words[REG_RIP] = registers->rip;
    context->words[REG_EFL] = registers_rflags(registers);
    context->words[REG_CSGSFS] = user_selectors;
    if (info->si_signo != SIGSEGV || info->si_code <= 0)
        return;
    context->words[REG_TRAPNO] = info->si_code == SI_KERNEL ? PROTECTION_FAULT : PAGE_FAULT;
    context->words[REG_ERR] =
        info->si_code == SI_KERNEL
            ? 0
            : 4U | (unsigned)task->fault_was_write << 1 | (info->si_code == SEGV_ACCERR);
    context->words[REG_CR2] = (guest_addr)info->si_addr;
}

bool task_enter_handler(struct task *task, const siginfo_t *info,
                        const struct signal_action *action, uint64_t mask_to_restore)
{
    struct registers *registers = task_registers(task);
    struct memory *memory = task->process->memory;
    const guest_addr stack_base = (guest_addr)task->signal_stack.ss_sp;
    const bool nested = task_is_on_signal_stack(task);
    const bool switches = (action->flags & SA_ONSTACK) && task->signal_stack.ss_size > 0 && !nested;
    const guest_addr top =
        switches ? stack_base + task->signal_stack.ss_size : registers->gpr[RSP] - RED_ZONE;
    const guest_addr image_at = (top - sizeof(struct image)) & ~UINT64_C(63);
    const guest_addr frame_at =
        ((image_at - sizeof(struct frame)) & ~UINT64_C(15)) - sizeof(guest_addr);
    struct image image;
    struct frame frame;

    memset(&frame, 0, sizeof frame);
    fill_image(&image, registers);
    fill_context(&frame.context, task, info);
    frame.return_address = action->restorer;
    frame.context.image = image_at;
    frame.context.mask = mask_to_restore;
    memcpy(&frame.info, info, sizeof *info);
    if (!(action->flags & HAS_RESTORER) || ((switches || nested) && frame_at < stack_base) ||
        !memory_write(memory, image_at, &image, sizeof image) ||
        !memory_write(memory, frame_at, &frame, sizeof frame))
        return false;

    if (switches && ((unsigned)task->signal_stack.ss_flags & AUTODISARM))
        task->signal_stack = (stack_t){0};
    reset_floating_point(registers);
    registers->direction = 0;
    registers->rip = action->handler;
    registers->gpr[RSP] = frame_at;
    registers->gpr[RDI] = (uint64_t)info->si_signo;
    registers->gpr[RSI] = frame_at + offsetof(struct frame, info);
    registers->gpr[RDX] = frame_at + offsetof(struct frame, context);
    registers->gpr[RAX] = 0;
    return true;
}

int64_t sys_sigreturn(struct call *call)
{
    struct task *task = call->task;
    struct registers *registers = task_registers(task);
    struct context context;
    struct image image;
    if (copy_in(call, registers->gpr[RSP], &context, sizeof context) < 0 ||
        (context.image != 0 &&
         copy_in(call, context.image, &image, offsetof(struct image, last_mark)) < 0)) {
        process_end(call->process, (struct end){ENDED_BY_SIGNAL, SIGSEGV});
        return 0;
    }
    for (size_t i = 0; i < GPR_COUNT; i++)
        registers->gpr[i] = context.words[slot_of[i]];
    registers->rip = context.words[REG_RIP];
    registers_set_rflags(registers, context.words[REG_EFL]);
    if (context.image != 0)
        take_image(registers, &image);
    else
        reset_floating_point(registers);
    task->blocked_signals = context.mask & ~UNBLOCKABLE;
    if ((unsigned)context.stack.ss_flags & AUTODISARM)
        task->signal_stack = context.stack;
    return (int64_t)registers->gpr[RAX];
}
