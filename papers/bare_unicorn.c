/* papers/bare_unicorn.c - runs a program on Unicorn with an empty block hook and nothing else: the
 * yardstick for --plain. It counts nothing and checks nothing, so it suits the kernels only. */
#include "vm/engine/cpu_model.h"
#include "vm/engine/unicorn/machine.h"
#include "vm/linux/kernel.h"

#include <stdio.h>

static const struct register_set all_registers = {UINT16_MAX, UINT16_MAX, true, true};

static void on_block(uc_engine *uc, uint64_t address, uint32_t size, void *context)
{
    (void)uc, (void)address, (void)size, (void)context;
}

static void on_syscall(uc_engine *uc, void *context)
{
    static const uint8_t bytes[] = {0x0f, 0x05};
    const struct machine machine = {.uc = uc};
    struct kernel *kernel = context;
    struct registers *registers = &kernel->first_space->state.registers;
    struct instruction instruction;

    instruction_decode(&instruction, LINUX_MODE, 0, bytes, sizeof bytes);
    machine_read_registers(&machine, registers, all_registers);
    kernel_run_system_instruction(kernel, &instruction);
    machine_write_registers(&machine, registers, all_registers);
    if (!kernel_next(kernel))
        UNICORN(uc_emu_stop)(uc);
}

/* With ascvm's processor, so that the C library picks the same routines. */
static int on_cpuid(uc_engine *uc, void *context)
{
    const struct machine machine = {.uc = uc};
    struct registers *registers = context;
    machine_read_registers(&machine, registers, all_registers);
    cpu_model_identify(CPU_X86_64_V2, registers);
    machine_write_registers(&machine, registers, all_registers);
    return true;
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    struct kernel *kernel = kernel_create(
        (struct kernel_options){.memory_limit = UINT64_MAX, .stack_bytes = USUAL_STACK_BYTES});

    struct machine machine = {0};
    uc_hook hook = 0;
    if (argc < 2 || !kernel_open(kernel, &error) ||
        !kernel_start(kernel, argv[1], argv + 1, argv + argc, &error)) {
        (void)fprintf(stderr, "bare-unicorn: %s\n", error ? error->message : "name a program");
        return 1;
    }

    struct registers *registers = &kernel_next(kernel)->state.registers;
    UNICORN(uc_open)(UC_ARCH_X86, UC_MODE_64, &machine.uc);
    UNICORN(uc_mem_map_ptr)
    (machine.uc, 0, GUEST_LIMIT, UC_PROT_ALL, memory_host(kernel->first_space->state.memory, 0));
    UNICORN(uc_reg_write)(machine.uc, UC_X86_REG_CR4, &(uint64_t){0x600});
    UNICORN(uc_hook_add)(machine.uc, &hook, UC_HOOK_BLOCK, on_block, NULL, 1, 0);
    UNICORN(uc_hook_add)
    (machine.uc, &hook, UC_HOOK_INSN, on_syscall, kernel, 1, 0, UC_X86_INS_SYSCALL);
    UNICORN(uc_hook_add)
    (machine.uc, &hook, UC_HOOK_INSN, on_cpuid, registers, 1, 0, UC_X86_INS_CPUID);
    machine_write_registers(&machine, registers, all_registers);
    UNICORN(uc_emu_start)(machine.uc, registers->rip, 0, 0, 0);
    return kernel->end.how == ENDED_BY_EXIT ? kernel->end.code : 1;
}
