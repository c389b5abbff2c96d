#include "state/registers.h"

#include <glib.h>
#include <string.h>

enum { RFLAGS_ALWAYS_SET = 0x202, RFLAGS_DF = 10, RFLAGS_ID = 21 };

static const uint8_t rflags_bit[FLAG_COUNT] = {0, 2, 4, 6, 7, 11};

void lane_use_append(struct lane_use *use, const struct lane_use *next)
{
    use->read.gpr |= next->read.gpr & ~use->written.gpr;
    use->read.vector |= next->read.vector & ~use->written.vector;
    use->read.other |= next->read.other & ~use->written.other;
    use->written.gpr |= next->written.gpr;
    use->written.vector |= next->written.vector;
    use->written.other |= next->written.other;
    use->maybe_written.gpr |= next->maybe_written.gpr;
    use->maybe_written.vector |= next->maybe_written.vector;
    use->maybe_written.other |= next->maybe_written.other;
}

uint16_t lanes_registers(uint64_t lanes)
{
    uint64_t registers = 0;
    for (unsigned i = 0; lanes != 0; i++, lanes >>= 4)
        registers |= (lanes & 0xf) != 0 ? BIT(i) : 0;
    return (uint16_t)registers;
}

static void mark_bytes(uint64_t *masks, size_t start, size_t end)
{
    for (size_t byte = start; byte < end; byte++)
        masks[byte / 64] |= BIT(byte % 64);
}

void lanes_to_byte_masks(struct lanes lanes, uint64_t masks[REGISTER_LINES])
{
    static const uint64_t gpr_bytes[] = {0x01, 0x02, 0x0c, 0xf0};
    static const uint64_t vector_bytes[] = {0x000f, 0x00f0, 0xff00, 0xffff0000};
    const size_t flags = offsetof(struct registers, flags);
    const size_t x87 = offsetof(struct registers, x87);

    memset(masks, 0, REGISTER_LINES * sizeof *masks);
    FOR_EACH_BIT(lane, lanes.gpr) {
        size_t offset = lane / 4 * sizeof(uint64_t);
        masks[offset / 64] |= gpr_bytes[lane % 4] << offset % 64;
    }
    FOR_EACH_BIT(lane, lanes.vector) {
        size_t offset = offsetof(struct registers, vector) + lane / 4 * VECTOR_BYTES;
        masks[offset / 64] |= vector_bytes[lane % 4] << offset % 64;
    }
    mark_bytes(masks, offsetof(struct registers, rip), flags);
    masks[flags / 64] |= (lanes.other & LANE_FLAGS) << flags % 64;
    if (lanes.other & LANE_X87)
        mark_bytes(masks, x87, x87 + sizeof(struct x87));
}

void registers_reset(struct registers *registers)
{
    *registers = (struct registers){.mxcsr = MXCSR_DEFAULT, .mode_bits = 64, .x87.control = 0x37f};
}

uint64_t registers_rflags(const struct registers *registers)
{
    uint64_t rflags = RFLAGS_ALWAYS_SET | (uint64_t)registers->direction << RFLAGS_DF |
                      (uint64_t)registers->id_flag << RFLAGS_ID;
    for (int flag = 0; flag < FLAG_COUNT; flag++)
        rflags |= (uint64_t)registers->flags[flag] << rflags_bit[flag];
    return rflags;
}

void registers_set_rflags(struct registers *registers, uint64_t rflags)
{
    for (int flag = 0; flag < FLAG_COUNT; flag++)
        registers->flags[flag] = rflags >> rflags_bit[flag] & 1;
    registers->direction = rflags >> RFLAGS_DF & 1;
    registers->id_flag = rflags >> RFLAGS_ID & 1;
}

uint16_t registers_packed_flags(const struct registers *registers)
{
    unsigned packed = registers->flags[FLAG_OF];
    for (int flag = 0; flag < FLAG_OF; flag++)
        packed |= (unsigned)registers->flags[flag] << (rflags_bit[flag] + 8);
    return (uint16_t)packed;
}

void registers_unpack_flags(struct registers *registers, uint16_t packed)
{
    registers->flags[FLAG_OF] = packed & 1;
    for (int flag = 0; flag < FLAG_OF; flag++)
        registers->flags[flag] = packed >> (rflags_bit[flag] + 8) & 1;
}

char *registers_name(size_t offset)
{
    static const char *const words[] = {"rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi",
                                        "rdi", "r8",  "r9",  "r10", "r11", "r12", "r13",
                                        "r14", "r15", "rip", "fs",  "gs",  "mxcsr"};
    const size_t vectors = offsetof(struct registers, vector);

    if (offset / 8 < G_N_ELEMENTS(words))
        return g_strdup(words[offset / 8]);
    if (offset < vectors)
        return g_strdup("flags");
    if (offset < offsetof(struct registers, x87))
        return g_strdup_printf("xmm%zu", (offset - vectors) / VECTOR_BYTES);
    return g_strdup("x87");
}
