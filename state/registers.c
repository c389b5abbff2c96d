#include "state/registers.h"

#include <glib.h>
#include <string.h>

enum { RFLAGS_ALWAYS_SET = 0x202, RFLAGS_DF = 10, RFLAGS_AC = 18, AC_AND_ID = 0x9 };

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
    FOR_EACH_BIT(lane, first_lanes(lanes))
        registers |= BIT(lane / LANES_PER_REGISTER);
    return (uint16_t)registers;
}

/* Adds the bytes [start, end) of the registers, joined to the last range if they follow it. */
static size_t add_range(struct range *ranges, size_t count, size_t start, size_t end)
{
    if (count == 0 || ranges[count - 1].end != REGISTER_PAGE + start)
        ranges[count++].start = REGISTER_PAGE + start;
    ranges[count - 1].end = REGISTER_PAGE + end;
    return count;
}

size_t lanes_to_ranges(struct lanes lanes, struct range ranges[MAX_LANE_RANGES])
{
    static const size_t gpr_edges[] = {0, 1, 2, 4, 8};
    static const size_t vector_edges[] = {0, 4, 8, 16, VECTOR_BYTES};
    const size_t flags = offsetof(struct registers, flags);
    const size_t x87 = offsetof(struct registers, x87);
    size_t count = 0;

    FOR_EACH_BIT(lane, lanes.gpr) {
        size_t start = lane / 4 * sizeof(uint64_t);
        count =
            add_range(ranges, count, start + gpr_edges[lane % 4], start + gpr_edges[lane % 4 + 1]);
    }
    FOR_EACH_BIT(flag, lanes.other & LANE_FLAGS)
        count = add_range(ranges, count, flags + flag, flags + flag + 1);
    FOR_EACH_BIT(lane, lanes.vector) {
        size_t start = offsetof(struct registers, vector) + lane / 4 * VECTOR_BYTES;
        count = add_range(ranges, count, start + vector_edges[lane % 4],
                          start + vector_edges[lane % 4 + 1]);
    }
    return lanes.other & LANE_X87 ? add_range(ranges, count, x87, x87 + sizeof(struct x87)) : count;
}

static void lanes_to_byte_masks(struct lanes lanes, uint64_t masks[REGISTER_LINES])
{
    struct range ranges[MAX_LANE_RANGES + 1];
    size_t count = lanes_to_ranges(lanes, ranges);
    ranges[count++] = (struct range){REGISTER_ADDRESS(rip), REGISTER_ADDRESS(flags)};
    memset(masks, 0, REGISTER_LINES * sizeof *masks);
    for (size_t i = 0; i < count; i++)
        for (guest_addr at = ranges[i].start; at < ranges[i].end; at += 64 - at % 64)
            masks[(at - REGISTER_PAGE) / 64] |= low_bits(ranges[i].end - at) << at % 64;
}

/* A lane that may have kept its value is both read and written. */
void lane_use_to_byte_masks(const struct lane_use *use, uint64_t read[REGISTER_LINES],
                            uint64_t written[REGISTER_LINES])
{
    struct lane_use whole = *use;
    lane_use_append(&whole,
                    &(struct lane_use){.read = use->maybe_written, .written = use->maybe_written});
    lanes_to_byte_masks(whole.read, read);
    lanes_to_byte_masks(whole.written, written);
}

void registers_reset(struct registers *registers)
{
    *registers = (struct registers){.mxcsr = MXCSR_DEFAULT, .mode_bits = 64, .x87.control = 0x37f};
}

uint64_t registers_rflags(const struct registers *registers)
{
    uint64_t rflags = RFLAGS_ALWAYS_SET | (uint64_t)registers->direction << RFLAGS_DF |
                      (uint64_t)registers->inert_flags << RFLAGS_AC;
    for (int flag = 0; flag < FLAG_COUNT; flag++)
        rflags |= (uint64_t)registers->flags[flag] << rflags_bit[flag];
    return rflags;
}

void registers_set_rflags(struct registers *registers, uint64_t rflags)
{
    for (int flag = 0; flag < FLAG_COUNT; flag++)
        registers->flags[flag] = rflags >> rflags_bit[flag] & 1;
    registers->direction = rflags >> RFLAGS_DF & 1;
    registers->inert_flags = rflags >> RFLAGS_AC & AC_AND_ID;
}

char *registers_name(size_t offset)
{
    static const char *const words[] = {"rax", "rcx", "rdx", "rbx", "rsp", "rbp",  "rsi",
                                        "rdi", "r8",  "r9",  "r10", "r11", "r12",  "r13",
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
