/* vm/pc/segments.c - descriptors: flat segments, and the gates of the IDT. */
#include "vm/pc/parts.h"

#define DESCRIPTOR_PRESENT BIT(47)
#define DESCRIPTOR_CODE (BIT(44) | BIT(43))
#define DESCRIPTOR_LONG BIT(53)
#define DESCRIPTOR_32_BIT BIT(54)

enum { FIRST_INTERRUPT_STACK = 36, TRAP_GATE = 0xf, INTERRUPT_GATE = 0xe };

static bool is_long(const struct pc *pc)
{
    return pc->system.efer & EFER_LONG_ACTIVE;
}

static uint64_t base_of(uint64_t descriptor)
{
    return (descriptor >> 16 & 0xffffff) | (descriptor >> 56) << 24;
}

static bool read_descriptor(struct pc *pc, uint64_t selector, uint64_t *descriptor, size_t size)
{
    const uint64_t offset = selector & 0xfffc;
    if (offset == 0 || (offset & 4) || offset + size - 1 > pc->system.gdt.limit)
        return pc_raise(pc, PROTECTION_FAULT, offset);
    return pc_load(pc, pc->system.gdt.base + offset, descriptor, size) &&
           ((*descriptor & DESCRIPTOR_PRESENT) || pc_raise(pc, NOT_PRESENT, offset));
}

static bool load_code_segment(struct pc *pc, uint64_t selector, uint64_t descriptor)
{
    const bool to_64_bits = is_long(pc) && (descriptor & DESCRIPTOR_LONG);
    if ((descriptor & DESCRIPTOR_CODE) != DESCRIPTOR_CODE)
        return pc_raise(pc, PROTECTION_FAULT, selector & 0xfffc);
    if ((selector & 3) != 0 || (!to_64_bits && !(descriptor & DESCRIPTOR_32_BIT)))
        return pc_stop(pc, SIGILL, "ascvm runs only 32-bit and 64-bit code in ring 0");
    pc->registers->mode_bits = to_64_bits ? 64 : 32;
    return true;
}

bool pc_load_segment(struct pc *pc, enum segment_register which, uint64_t selector)
{
    uint64_t descriptor = 0;
    /* Until the guest has a GDT, the loader's flat segments stay. */
    const bool has_descriptor =
        pc->system.gdt.limit != 0 && (which == CS || (selector & 0xfffc) != 0);
    if (has_descriptor && (!read_descriptor(pc, selector, &descriptor, sizeof descriptor) ||
                           (which == CS && !load_code_segment(pc, selector, descriptor))))
        return false;
    if (which >= FS)
        *(which == FS ? &pc->registers->fs_base : &pc->registers->gs_base) = base_of(descriptor);
    else if (base_of(descriptor) != 0 && pc->registers->mode_bits == 32)
        return pc_stop(pc, SIGILL, "only fs and gs may have a base other than 0 in ascvm");
    pc->system.selectors[which] = (uint16_t)selector;
    return true;
}

bool pc_load_task_register(struct pc *pc, uint64_t selector)
{
    uint64_t descriptor[2] = {0};
    if (!read_descriptor(pc, selector, descriptor, is_long(pc) ? 16 : 8))
        return false;
    pc->system.task_base = base_of(descriptor[0]) | descriptor[1] << 32;
    pc->system.task_selector = (uint16_t)selector;
    return true;
}

uint64_t pc_rflags(const struct pc *pc)
{
    return registers_rflags(pc->registers) &
           ~(pc->system.interrupts_enabled ? 0 : RFLAGS_INTERRUPTS);
}

void pc_set_rflags(struct pc *pc, uint64_t rflags)
{
    registers_set_rflags(pc->registers, rflags);
    pc->system.interrupts_enabled = (rflags & RFLAGS_INTERRUPTS) != 0;
}

static bool switch_stack(struct pc *pc, uint64_t stack_number)
{
    uint64_t *rsp = &pc->registers->gpr[RSP];
    const uint64_t old = *rsp;
    if (stack_number != 0 &&
        !pc_load(pc, pc->system.task_base + FIRST_INTERRUPT_STACK + 8 * (stack_number - 1), rsp,
                 sizeof *rsp))
        return false;
    *rsp &= ~UINT64_C(15);
    return pc_push(pc, pc->system.selectors[SS], 8) && pc_push(pc, old, 8);
}

bool pc_enter_gate(struct pc *pc, unsigned vector, const uint64_t *code)
{
    const size_t word = is_long(pc) ? 8 : 4;
    const uint64_t offset = 2 * word * vector;
    const uint64_t in_the_idt = 8U * vector + 2;
    uint64_t gate[2] = {0};
    if (offset + 2 * word - 1 > pc->system.idt.limit)
        return pc_raise(pc, PROTECTION_FAULT, in_the_idt);
    if (!pc_load(pc, pc->system.idt.base + offset, gate, 2 * word))
        return false;
    const uint64_t type = gate[0] >> 40 & 0x1f;
    if (type != INTERRUPT_GATE && type != TRAP_GATE)
        return pc_raise(pc, PROTECTION_FAULT, in_the_idt);
    if (!(gate[0] & DESCRIPTOR_PRESENT))
        return pc_raise(pc, NOT_PRESENT, in_the_idt);
    if ((is_long(pc) && !switch_stack(pc, gate[0] >> 32 & 7)) ||
        !pc_push(pc, pc_rflags(pc), word) || !pc_push(pc, pc->system.selectors[CS], word) ||
        !pc_push(pc, pc->registers->rip, word) || (code && !pc_push(pc, *code, word)) ||
        !pc_load_segment(pc, CS, gate[0] >> 16 & 0xfffc))
        return false;
    pc->registers->rip = (gate[0] & 0xffff) | (gate[0] >> 48) << 16 | gate[1] << 32;
    pc->system.interrupts_enabled &= type == TRAP_GATE;
    return true;
}

bool pc_return_from_gate(struct pc *pc, size_t width)
{
    const size_t count = pc->registers->mode_bits == 64 ? 5 : 3;
    uint64_t frame[5] = {0}; /* rip, cs, rflags, rsp and ss */
    for (size_t i = 0; i < count; i++)
        if (!pc_pop(pc, &frame[i], width))
            return false;
    if (!pc_load_segment(pc, CS, frame[1]) || (count == 5 && !pc_load_segment(pc, SS, frame[4])))
        return false;
    pc->registers->rip = frame[0];
    pc_set_rflags(pc, frame[2]);
    if (count == 5)
        pc->registers->gpr[RSP] = frame[3];
    return true;
}
