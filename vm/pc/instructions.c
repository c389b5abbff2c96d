/* vm/pc/instructions.c - the instructions that only ring 0 may run, or that show its state. */
#include "vm/code/decoding.h"
#include "vm/engine/stepper/stepper.h"
#include "vm/pc/parts.h"

#define MSR_EFER 0xc0000080U
#define MSR_FS_BASE 0xc0000100U

struct context {
    struct pc *pc;
    const struct instruction *instruction;
    struct decoding decoding;
};

static bool unsupported(const struct context *now)
{
    return pc_stop(now->pc, SIGILL, "ascvm does not run this form of %s",
                   ZydisMnemonicGetString(now->decoding.info.mnemonic));
}

static guest_addr address_of(const struct context *now)
{
    return operand_address(&now->instruction->memory, now->pc->registers);
}

/* Its number within `class`, or -1. */
static int register_in(const ZydisDecodedOperand *operand, ZydisRegisterClass class)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
                   ZydisRegisterGetClass(operand->reg.value) == class
               ? ZydisRegisterGetId(operand->reg.value)
               : -1;
}

static bool read_operand(const struct context *now, size_t index, uint64_t *value)
{
    const ZydisDecodedOperand *operand = &now->decoding.operands[index];
    const struct system *system = &now->pc->system;
    const int segment = register_in(operand, ZYDIS_REGCLASS_SEGMENT);
    const int control = register_in(operand, ZYDIS_REGCLASS_CONTROL);
    *value = 0;
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
        return pc_load(now->pc, address_of(now), value, MIN(operand->size / 8U, sizeof *value));
    if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
        *value = operand->imm.value.u;
    else if (segment >= 0)
        *value = system->selectors[segment];
    else if (control >= 0)
        *value = system->cr[MIN(control, 8)];
    else if (decoding_register(operand->reg.value).kind == OPERAND_GPR)
        *value = now->pc->registers->gpr[decoding_register(operand->reg.value).number] &
                 low_bits(operand->size);
    return true;
}

/* Long mode has no page tables but PAE's. */
static bool write_system_register(struct pc *pc, uint64_t *target, uint64_t value)
{
    const struct system *system = &pc->system;
    const uint64_t old = *target;
    *target = value;
    if ((system->cr[0] & CR0_PAGING) && (system->efer & EFER_LONG_ENABLED) &&
        !(system->cr[4] & CR4_PAE)) {
        *target = old;
        return pc_raise(pc, PROTECTION_FAULT, 0);
    }
    pc_follow_control_registers(pc);
    return true;
}

static bool write_control(struct pc *pc, int number, uint64_t value)
{
    if (number == 0 && !(value & CR0_PROTECTED))
        return pc_stop(pc, SIGILL, "ascvm has no real mode");
    return write_system_register(pc, &pc->system.cr[MIN(number, 8)], value);
}

/* Debug registers read as 0, and ignore what is written. */
static bool write_target(const struct context *now, uint64_t value)
{
    const ZydisDecodedOperand *operand = &now->decoding.operands[0];
    const int segment = register_in(operand, ZYDIS_REGCLASS_SEGMENT);
    const int control = register_in(operand, ZYDIS_REGCLASS_CONTROL);
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
        return pc_store(now->pc, address_of(now), &value, MIN(operand->size / 8U, sizeof value));
    if (segment == SS)
        now->pc->system.interrupts_held_until = now->pc->kernel->instructions + 1;
    if (segment >= 0)
        return pc_load_segment(now->pc, (enum segment_register)segment, value);
    if (control >= 0)
        return write_control(now->pc, control, value);
    if (decoding_register(operand->reg.value).kind == OPERAND_GPR)
        step_set_gpr(now->pc->registers, decoding_register(operand->reg.value).number, value,
                     operand->size / 8U);
    return true;
}

static bool move_table_register(const struct context *now, struct table_register *table,
                                bool loading)
{
    const size_t word = now->instruction->word;
    struct table_register next = {0, 0};
    if (!loading)
        return pc_store(now->pc, address_of(now), &table->limit, 2) &&
               pc_store(now->pc, address_of(now) + 2, &table->base, word);
    if (!pc_load(now->pc, address_of(now), &next.limit, 2) ||
        !pc_load(now->pc, address_of(now) + 2, &next.base, word))
        return false;
    *table = next;
    return true;
}

static bool move_model_register(struct pc *pc, bool writing)
{
    uint64_t *gpr = pc->registers->gpr;
    uint64_t *const bases[] = {&pc->registers->fs_base, &pc->registers->gs_base,
                               &pc->system.kernel_gs_base};
    const uint32_t number = (uint32_t)gpr[RCX];
    uint64_t *value = number == MSR_EFER                           ? &pc->system.efer
                      : number - MSR_FS_BASE < G_N_ELEMENTS(bases) ? bases[number - MSR_FS_BASE]
                                                                   : NULL;
    if (!value)
        return pc_raise(pc, PROTECTION_FAULT, 0);
    if (writing)
        return write_system_register(pc, value, gpr[RDX] << 32 | (uint32_t)gpr[RAX]);
    gpr[RAX] = (uint32_t)*value;
    gpr[RDX] = *value >> 32;
    return true;
}

static uint64_t read_ports(struct pc *pc, uint64_t port, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value |= (uint64_t)pc_read_port(pc, (uint16_t)(port + i)) << 8 * i;
    return value;
}

/* One element at a time, so that interrupts and limits come in between. */
static bool move_port_string(const struct context *now, bool writing)
{
    struct pc *pc = now->pc;
    uint64_t *gpr = pc->registers->gpr;
    const size_t size = now->instruction->width;
    const enum gpr pointer = writing ? RSI : RDI;
    uint64_t value = 0;
    if (now->instruction->repeated && gpr[RCX] == 0)
        return true;
    if (writing ? !pc_load(pc, gpr[pointer], &value, size)
                : !pc_store(pc, gpr[pointer], &(uint64_t){read_ports(pc, gpr[RDX], size)}, size))
        return false;
    if (writing)
        pc_write_port(pc, (uint16_t)gpr[RDX], (uint32_t)value);
    gpr[pointer] += pc->registers->direction ? -size : size;
    if (now->instruction->repeated && --gpr[RCX] != 0)
        pc->registers->rip = now->instruction->address;
    return true;
}

static bool transfer_far(const struct context *now)
{
    struct pc *pc = now->pc;
    const ZydisDecodedOperand *operand = &now->decoding.operands[0];
    const size_t width = now->instruction->width;
    uint64_t target = operand->ptr.offset;
    uint64_t selector = operand->ptr.segment;
    if (now->decoding.info.meta.branch_type != ZYDIS_BRANCH_TYPE_FAR || width < 4)
        return unsupported(now);
    if (now->instruction->mnemonic == M(RET)) {
        if (!pc_pop(pc, &target, width) || !pc_pop(pc, &selector, width))
            return false;
        pc->registers->gpr[RSP] += (uint16_t)now->instruction->immediate;
    } else if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
        target = selector = 0;
        if (!pc_load(pc, address_of(now), &target, width) ||
            !pc_load(pc, address_of(now) + width, &selector, 2))
            return false;
    }
    if (now->instruction->mnemonic == M(CALL) &&
        !(pc_push(pc, pc->system.selectors[CS], width) && pc_push(pc, pc->registers->rip, width)))
        return false;
    pc->registers->rip = target;
    return pc_load_segment(pc, CS, selector);
}

static bool move_all_registers(struct pc *pc, bool pushing)
{
    uint64_t *gpr = pc->registers->gpr;
    uint64_t old_stack = gpr[RSP];
    bool moved = true;
    for (unsigned i = 0; i <= RDI && moved; i++) {
        const unsigned number = pushing ? i : RDI - i;
        uint64_t *place = number == RSP ? &old_stack : &gpr[number];
        moved = pushing ? pc_push(pc, *place, 4) : pc_pop(pc, place, 4);
    }
    return moved;
}

static bool run_transfer(const struct context *now)
{
    struct pc *pc = now->pc;
    const size_t width = now->instruction->width;
    uint64_t value = 0;
    switch (now->instruction->mnemonic) {
    case M(MOV):
        return read_operand(now, 1, &value) && write_target(now, value);
    case M(PUSH):
        return read_operand(now, 0, &value) && pc_push(pc, value, width);
    case M(POP):
        return pc_pop(pc, &value, width) && write_target(now, value);
    case M(PUSHF):
    case M(PUSHFD):
    case M(PUSHFQ):
        return pc_push(pc, pc_rflags(pc), width);
    case M(POPF):
    case M(POPFD):
    case M(POPFQ):
        if (!pc_pop(pc, &value, width))
            return false;
        pc_set_rflags(pc, value);
        return true;
    case M(PUSHAD):
    case M(POPAD):
        return move_all_registers(pc, now->instruction->mnemonic == M(PUSHAD));
    case M(JMP):
    case M(CALL):
    case M(RET):
        return transfer_far(now);
    case M(IRETD):
    case M(IRETQ):
        return pc_return_from_gate(pc, width);
    case M(INT):
        return pc_enter_gate(pc, (uint8_t)now->instruction->immediate, NULL);
    case M(INT3):
        return pc_enter_gate(pc, BREAKPOINT, NULL);
    case M(INTO):
        return !pc->registers->flags[FLAG_OF] || pc_enter_gate(pc, OVERFLOW, NULL);
    case M(UD0):
    case M(UD1):
    case M(UD2):
    case M(SYSCALL):
        return pc_raise(pc, INVALID_OPCODE, 0);
    default:
        return unsupported(now);
    }
}

static bool run_control(const struct context *now)
{
    struct pc *pc = now->pc;
    struct system *system = &pc->system;
    const ZydisMnemonic mnemonic = now->instruction->mnemonic;
    uint64_t value = pc->registers->gs_base;
    uint64_t port = 0;
    switch (mnemonic) {
    case M(CLI):
    case M(STI):
        if (!system->interrupts_enabled)
            system->interrupts_held_until = pc->kernel->instructions + 1;
        system->interrupts_enabled = mnemonic == M(STI);
        return true;
    case M(HLT):
        return pc->halted = true;
    case M(IN):
        return read_operand(now, 1, &port) &&
               write_target(now, read_ports(pc, port, now->decoding.operands[0].size / 8U));
    case M(OUT):
        read_operand(now, 0, &port);
        read_operand(now, 1, &value);
        pc_write_port(pc, (uint16_t)port, (uint32_t)value);
        return true;
    case M(LGDT):
    case M(SGDT):
        return move_table_register(now, &system->gdt, mnemonic == M(LGDT));
    case M(LIDT):
    case M(SIDT):
        return move_table_register(now, &system->idt, mnemonic == M(LIDT));
    case M(LTR):
        return read_operand(now, 0, &value) && pc_load_task_register(pc, value);
    case M(STR):
        return write_target(now, system->task_selector);
    case M(SMSW):
        return write_target(now, system->cr[0]);
    case M(RDMSR):
    case M(WRMSR):
        return move_model_register(pc, mnemonic == M(WRMSR));
    case M(SWAPGS):
        pc->registers->gs_base = system->kernel_gs_base;
        system->kernel_gs_base = value;
        return true;
    case M(CLTS):
        return write_control(pc, 0, system->cr[0] & ~BIT(3));
    case M(INVLPG):
    case M(WBINVD):
    case M(XSETBV):
        pc_follow_control_registers(pc);
        return true;
    case M(RDTSC):
    case M(RDTSCP):
    case M(RDRAND):
    case M(RDSEED):
        kernel_run_query(pc->kernel, pc->registers, now->instruction);
        return true;
    default:
        return run_transfer(now);
    }
}

bool pc_execute(struct pc *pc, const struct instruction *instruction)
{
    struct context now = {.pc = pc, .instruction = instruction};
    decoding_run(&now.decoding, mode_of(pc->registers), instruction->bytes, instruction->length);
    if (now.decoding.info.address_width == 16)
        return unsupported(&now);
    if (now.decoding.info.meta.category == ZYDIS_CATEGORY_IOSTRINGOP)
        return move_port_string(&now, instruction->bytes[instruction->prefix_count] & 2);
    return run_control(&now);
}
