#include "loader/image.h"
#include "state/failure.h"
#include "vm/linux/calls.h"
#include "vm/pc/parts.h"

#include <Zydis/Mnemonic.h>
#include <fcntl.h>
#include <string.h>

#define USUAL_RAM_BYTES MIB(128)
#define SYSTEM_PAGE (GUEST_LIMIT - PAGE_BYTES)

bool pc_recognizes(struct kernel *kernel, const char *path)
{
    uint8_t bytes[MULTIBOOT_SEARCH_BYTES];
    const int64_t file = HOST(kernel, openat, WORD(AT_FDCWD), WORD(path),
                              O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0)
        return false;
    const int64_t size = HOST(kernel, pread64, WORD(file), WORD(bytes), sizeof bytes, 0);
    HOST(kernel, close, WORD(file));
    return size > 0 && image_is_multiboot(bytes, (size_t)size);
}

static void mirror_system(struct pc *pc)
{
    if (memcmp(&pc->mirrored, &pc->system, sizeof pc->system) != 0)
        memory_write(pc->space->state.memory, SYSTEM_PAGE, &pc->system, sizeof pc->system);
    pc->mirrored = pc->system;
}

static void reset_system(struct pc *pc)
{
    const uint64_t with_x87 = 0x10;
    const uint64_t with_sse = 0x600;
    struct system *system = &pc->system;
    for (size_t i = 0; i < SEGMENT_REGISTERS; i++)
        system->selectors[i] = i == CS ? 0x08 : 0x10;
    system->cr[0] = CR0_PROTECTED | with_x87;
    if (pc->registers->mode_bits == 64) {
        system->cr[0] |= CR0_PAGING;
        system->cr[4] = CR4_PAE | with_sse;
        system->efer = EFER_LONG_ENABLED | EFER_LONG_ACTIVE;
        system->has_built_in_map = true;
    }
    pc_reset_devices(pc);
    memory_map(pc->space->state.memory, page_range(SYSTEM_PAGE), PAGE_WRITE);
    mirror_system(pc);
}

struct pc *pc_create(struct kernel *kernel, const char *path, char *const *arguments,
                     GError **error)
{
    struct space *space = kernel->first_space;
    const uint64_t limit = kernel->options.memory_limit;
    g_autofree char *command_line = g_strjoinv(" ", (char **)arguments);
    g_autoptr(GBytes) contents = kernel_read_program(kernel, path, &space->executable, error);
    struct range extent;
    if (!contents ||
        !image_load(&space->state, path, contents,
                    limit == UNLIMITED ? USUAL_RAM_BYTES : page_floor(CLAMP(limit, MIB(2), GIB(3))),
                    command_line, &extent, error))
        return NULL;
    hash_to_text(XXH3_128bits(g_bytes_get_data(contents, NULL), g_bytes_get_size(contents)),
                 space->hash);
    symbols_add_mapping(space->symbols, space->executable, extent, FIRST_SEGMENT);
    space->entry = space->state.registers.rip;

    struct pc *pc = g_new0(struct pc, 1);
    pc->kernel = kernel;
    pc->space = space;
    pc->registers = &space->state.registers;
    pc->refetched_at = NEVER;
    reset_system(pc);
    return pc;
}

void pc_destroy(struct pc *pc)
{
    g_free(pc->problem);
    g_free(pc);
}

void pc_attach(struct pc *pc, struct engine *engine)
{
    pc->engine = engine;
    engine_set_paging(engine, (struct paging){pc, pc_translate});
}

const char *pc_problem(const struct pc *pc)
{
    return pc->problem;
}

static void end_run(struct pc *pc, struct end end)
{
    pc->kernel->end = end;
    pc->kernel->first_ended_at = pc->kernel->instructions;
}

void pc_exit(struct pc *pc, int status)
{
    end_run(pc, (struct end){ENDED_BY_EXIT, (uint8_t)status});
}

bool pc_stop(struct pc *pc, int signal, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!pc->problem) {
        pc->problem = g_strdup_vprintf(format, arguments);
        end_run(pc, (struct end){ENDED_BY_SIGNAL, signal});
    }
    va_end(arguments);
    return false;
}

bool pc_raise(struct pc *pc, enum vector vector, uint64_t code)
{
    pc->exception = (struct exception){true, vector, code};
    return false;
}

/* A gate that cannot be entered leaves the registers as they were. */
static bool try_gate(struct pc *pc, unsigned vector, const uint64_t *code)
{
    const struct registers before = *pc->registers;
    pc->exception.pending = false;
    if (pc_enter_gate(pc, vector, code))
        return true;
    *pc->registers = before;
    return pc->problem != NULL;
}

static void deliver_exception(struct pc *pc)
{
    const struct exception first = pc->exception;
    const bool has_code = first.vector >= DOUBLE_FAULT && first.vector <= PAGE_FAULT;
    const bool is_benign = !has_code && first.vector != DIVIDE_ERROR;
    if (!first.pending || try_gate(pc, first.vector, has_code ? &first.code : NULL))
        return;
    const struct exception second = pc->exception;
    if (!(is_benign && try_gate(pc, second.vector, &second.code)) &&
        !try_gate(pc, DOUBLE_FAULT, &(uint64_t){0}))
        pc_stop(pc, SIGSEGV, "a triple fault: its IDT has no working gate for exception %d",
                first.vector);
    pc->exception.pending = false;
}

/* In nanoseconds from now, or NEVER. */
static uint64_t time_to_interrupt(struct pc *pc)
{
    const struct kernel *kernel = pc->kernel;
    const uint64_t due = pc->system.interrupts_enabled ? pc_next_interrupt(pc) : NEVER;
    const uint64_t now = kernel_nanoseconds(pc->kernel);
    const uint64_t held = pc->system.interrupts_held_until;
    return due == NEVER ? NEVER : MAX(due - MIN(due, now), held - MIN(held, kernel->instructions));
}

struct space *pc_next(struct pc *pc)
{
    struct kernel *kernel = pc->kernel;
    if (kernel->end.how == STILL_RUNNING)
        kernel_attend(kernel);
    if (kernel->end.how != STILL_RUNNING || kernel->host.failure)
        return NULL;
    const uint64_t span = time_to_interrupt(pc);
    if (pc->halted && span == NEVER) {
        pc_exit(pc, 0);
    } else if (pc->halted || span == 0) {
        kernel->slept_nanoseconds += span;
        pc->halted = false;
        if (!try_gate(pc, pc_acknowledge_interrupt(pc), NULL))
            deliver_exception(pc);
        mirror_system(pc);
    }
    return kernel->end.how == STILL_RUNNING ? pc->space : NULL;
}

uint64_t pc_horizon(struct pc *pc)
{
    const uint64_t span = MAX(time_to_interrupt(pc), 1);
    return MIN(span, kernel_horizon(pc->kernel));
}

/* Brings the timer up to date first, so that the copy never depends on when it was last looked at.
 */
static void settle(struct pc *pc)
{
    deliver_exception(pc);
    pc_next_interrupt(pc);
    mirror_system(pc);
}

void pc_run_system_instruction(struct pc *pc, const struct instruction *instruction)
{
    const struct registers before = *pc->registers;
    pc->exception.pending = false;
    pc->registers->rip = instruction_end(instruction);
    if (!pc_execute(pc, instruction))
        *pc->registers = before;
    settle(pc);
}

/* Workers cannot write to executable pages, so a page becomes one only when it is run. */
static void refetch(struct pc *pc, guest_addr address)
{
    struct memory *memory = pc->space->state.memory;
    if (pc->refetched_at == pc->kernel->instructions) {
        pc_no_memory(pc, address);
        return;
    }
    pc->refetched_at = pc->kernel->instructions;
    if (!(pc->registers->privilege & WITH_PAGING) && memory_page_flags(memory, address))
        memory_protect(memory, page_range(address), PAGE_PERMISSIONS);
    engine_forget_code(pc->engine);
}

void pc_fault(struct pc *pc, const struct instruction *instruction, struct fault fault)
{
    const bool fetching = instruction->mnemonic == ZYDIS_MNEMONIC_INVALID;
    const bool misaligned =
        instruction->needs_alignment && fault.address % instruction->access_bytes != 0;
    if (fault.signal == SIGILL)
        pc_raise(pc, INVALID_OPCODE, 0);
    else if (fault.signal == SIGFPE)
        pc_raise(pc,
                 instruction_uses_x87(instruction) ? X87_ERROR
                 : instruction->vectors != 0       ? SIMD_ERROR
                                                   : DIVIDE_ERROR,
                 0);
    else if (!pc->exception.pending && fetching)
        refetch(pc, instruction_end(instruction));
    else if (!pc->exception.pending && (misaligned || instruction->kind == KIND_EMULATED ||
                                        fault.address != (uint64_t)sign_extend(fault.address, 48)))
        pc_raise(pc, PROTECTION_FAULT, 0);
    else if (!pc->exception.pending)
        pc_no_memory(pc, fault.address);
    settle(pc);
}
