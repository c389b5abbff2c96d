#include "vm/outcome.h"

#include "loader/isa_level.h"
#include "state/failure.h"
#include "vm/code/listing.h"

#include <inttypes.h>
#include <string.h>

char *outcome_describe_fault(const struct instruction *instruction, const struct stop *fault,
                             bool may_be_freestanding)
{
    g_autofree char *listing = listing_of(instruction);
    if (may_be_freestanding && instruction->kind == KIND_FAULT)
        return g_strdup_printf(": %s; if it is not a Linux program, use --freestanding", listing);
    if (instruction->unsupported)
        return g_strdup_printf(": %s; ascvm does not run this instruction, so build the program "
                               "for x86-64-v3 or lower",
                               listing);
    if ((fault->signal == SIGSEGV || fault->signal == SIGBUS) && instruction->kind != KIND_FAULT)
        return g_strdup_printf(": %s, accessing 0x%" PRIx64, listing, fault->fault_address);
    return g_strdup_printf(": %s", listing);
}

static char *with_place(const struct vm *vm, const char *what, uint64_t instructions,
                        const char *rest)
{
    const struct space *space = vm->kernel->first_space;
    const guest_addr rip = space->state.registers.rip;
    g_autofree char *symbol = names_describe(symbols_names(space->symbols), rip);
    return g_strdup_printf("%s at 0x%" PRIx64 "%s%s%s after %" PRIu64 " instructions%s", what, rip,
                           *symbol ? " (" : "", symbol, *symbol ? ")" : "", instructions, rest);
}

static struct vm_outcome stopped(const struct vm *vm, enum vm_stop stop, const char *what,
                                 const char *remedy)
{
    return (struct vm_outcome){stop, STATUS_LIMIT,
                               with_place(vm, what, vm->kernel->instructions, remedy), 0};
}

struct vm_outcome outcome_of_instruction_limit(const struct vm *vm)
{
    return stopped(vm, VM_INSTRUCTION_LIMIT, "the program reached --max-instructions",
                   "; raise the limit to go further");
}

struct vm_outcome outcome_of_failure(const GError *error)
{
    return (struct vm_outcome){VM_FAILED, error->code, g_strdup(error->message), 0};
}

static char *describe_death(const struct vm *vm, int signal)
{
    g_autofree char *what =
        vm->pc ? g_strdup("the machine stopped")
        : sigabbrev_np(signal)
            ? g_strconcat("the program was killed by SIG", sigabbrev_np(signal), NULL)
            : g_strdup_printf("the program was killed by signal %d", signal);
    g_autofree char *rest = vm->pc ? g_strconcat(": ", pc_problem(vm->pc), NULL)
                                   : g_strdup(vm->fault_text ? vm->fault_text : "");
    return with_place(vm, what, vm->kernel->first_ended_at, rest);
}

/* The dynamic linker says only that the processor's level is too low. NULL if that was not why. */
static char *explain_failed_start(const struct vm *vm)
{
    const unsigned level = isa_level_needed(vm->kernel->first_space->state.memory);
    if (level == 3 && vm->options.speculation.engine.model == CPU_X86_64_V2)
        return g_strdup("the program needs x86-64-v3 to start; run it with --cpu x86-64-v3");
    return level > 3 ? g_strdup_printf("the program needs x86-64-v%u to start; build it for "
                                       "x86-64-v3 or lower",
                                       level)
                     : NULL;
}

struct vm_outcome outcome_of_end(const struct vm *vm)
{
    const struct kernel *kernel = vm->kernel;
    /* What the program left behind, waiting for nothing, ends with the run. */
    const struct end end =
        kernel->end.how == ENDED_BY_DEADLOCK && kernel->first_end.how != STILL_RUNNING
            ? kernel->first_end
            : kernel->end;
    const int code = end.code;
    const bool from_outside = code == kernel->last_outside_signal;
    const int own_signal = kernel->host.replay ? kernel->host.signal : from_outside ? code : 0;
    switch (end.how) {
    case ENDED_BY_SIGNAL:
        /* Like a shell, ascvm says nothing of a closed pipe or of Ctrl-C. */
        return (struct vm_outcome){
            VM_SIGNALLED, STATUS_SIGNAL_BASE + code,
            code == SIGPIPE || from_outside ? NULL : describe_death(vm, code), own_signal};
    case ENDED_BY_INTERRUPT:
        return (struct vm_outcome){VM_INTERRUPTED, STATUS_SIGNAL_BASE + code, NULL, own_signal};
    case ENDED_BY_MEMORY_LIMIT:
        return stopped(vm, VM_MEMORY_LIMIT, "the program reached --memory-limit",
                       "; raise the limit to go further");
    case ENDED_BY_HOST_MEMORY:
        return stopped(vm, VM_MEMORY_LIMIT, "the program used up this machine's memory",
                       "; give it a smaller job");
    case ENDED_BY_DEADLOCK:
        return stopped(vm, VM_DEADLOCK, "the program is in a deadlock",
                       ": each of its tasks waits for ever; --strace shows on what");
    default:
        return (struct vm_outcome){
            VM_EXITED, code, code == STATUS_NOT_FOUND && !vm->pc ? explain_failed_start(vm) : NULL,
            0};
    }
}
