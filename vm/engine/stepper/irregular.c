/* vm/engine/stepper/irregular.c - instructions whose memory accesses depend on their data. */
#include "vm/engine/stepper/stepper.h"

#include <Zydis/Mnemonic.h>
#include <signal.h>
#include <string.h>

#define M(name) ZYDIS_MNEMONIC_##name

/* A worker refuses longer string instructions, so that a wrong count cannot hold it for long. */
#define MAX_TRACKED_STRING_BYTES MIB(16)

enum string_opcode { MOVS = 0xa4, CMPS = 0xa6, STOS = 0xaa, LODS = 0xac, SCAS = 0xae };

static uint8_t opcode_of(const struct instruction *instruction)
{
    return instruction->bytes[instruction->prefix_count];
}

/* Where a pointer register leads, under the instruction's address size and, if `overridable`, its
 * segment prefix. */
static guest_addr through(const struct stepper *stepper, unsigned gpr, bool overridable)
{
    struct memory_operand operand = stepper->instruction->memory;
    operand.base = (uint8_t)gpr;
    operand.segment = overridable ? operand.segment : SEGMENT_NONE;
    return operand_address(&operand, &stepper->state->registers);
}

static void set_comparison_flags(uint8_t *flags, uint64_t left, uint64_t right, unsigned width)
{
    uint64_t mask = low_bits(UINT64_C(8) * width);
    uint64_t sign = (mask >> 1) + 1;
    uint64_t difference = (left - right) & mask;
    flags[FLAG_CF] = (left & mask) < (right & mask);
    flags[FLAG_PF] = !__builtin_parity((uint8_t)difference);
    flags[FLAG_AF] = ((left ^ right ^ difference) & 0x10) != 0;
    flags[FLAG_ZF] = difference == 0;
    flags[FLAG_SF] = (difference & sign) != 0;
    flags[FLAG_OF] = ((left ^ right) & (left ^ difference) & sign) != 0;
}

/* How many elements can be moved or stored at once, with the same result as one by one. */
static uint64_t batch_size(const struct stepper *stepper, unsigned opcode, uint64_t count)
{
    unsigned width = stepper->instruction->width;
    guest_addr target = through(stepper, RDI, false);
    guest_addr source = through(stepper, RSI, true);
    if ((opcode != MOVS && opcode != STOS) || stepper->state->registers.direction)
        return 1;
    uint64_t bytes = bytes_in_page(target, PAGE_BYTES);
    if (opcode == MOVS)
        bytes = bytes_in_page(source, target > source ? MIN(bytes, target - source) : bytes);
    return CLAMP(bytes / width, 1, count);
}

static bool run_elements(struct stepper *stepper, unsigned opcode, size_t size)
{
    struct registers *registers = &stepper->state->registers;
    unsigned width = stepper->instruction->width;
    uint64_t buffer[PAGE_BYTES / sizeof(uint64_t)];
    uint64_t other = 0;

    buffer[0] = registers->gpr[RAX];
    if (opcode != STOS && opcode != SCAS &&
        !step_load(stepper, through(stepper, RSI, true), buffer, size))
        return false;
    if (opcode == LODS) {
        step_set_gpr(registers, RAX, buffer[0], width);
        return true;
    }
    if (opcode == CMPS || opcode == SCAS) {
        if (!step_load(stepper, through(stepper, RDI, false), &other, size))
            return false;
        set_comparison_flags(registers->flags, buffer[0], other, width);
        return true;
    }
    for (size_t filled = width; opcode == STOS && filled < size; filled *= 2)
        memcpy((uint8_t *)buffer + filled, buffer, MIN(filled, size - filled));
    return step_store(stepper, through(stepper, RDI, false), buffer, size);
}

static bool step_string(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    unsigned opcode = opcode_of(instruction) & ~1U;
    unsigned pointer_width = instruction->memory.short_address ? 4 : 8;
    bool compares = opcode == CMPS || opcode == SCAS;
    uint64_t count =
        instruction->repeated ? registers->gpr[RCX] & low_bits(UINT64_C(8) * pointer_width) : 1;

    for (uint64_t total_bytes = 0; count > 0;) {
        uint64_t batch = batch_size(stepper, opcode, count);
        uint64_t size = batch * instruction->width;
        uint64_t advance = registers->direction ? -size : size;
        if (stepper->tracker && (total_bytes += size) > MAX_TRACKED_STRING_BYTES)
            return step_fault(stepper, SIGKILL, 0);
        if (!run_elements(stepper, opcode, size))
            return false;
        if (opcode != STOS && opcode != SCAS)
            step_set_gpr(registers, RSI, registers->gpr[RSI] + advance, pointer_width);
        if (opcode != LODS)
            step_set_gpr(registers, RDI, registers->gpr[RDI] + advance, pointer_width);
        count -= batch;
        if (instruction->repeated)
            registers->gpr[RCX] = count;
        if (compares && registers->flags[FLAG_ZF] == instruction->repeat_while_different)
            break;
    }
    return true;
}

/* bt and its kin, with a bit number that may lie outside the operand. */
static bool step_bit_string(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    uint64_t *number = &registers->gpr[instruction->left.number];
    const uint64_t whole = *number;
    const unsigned bits = 8U * instruction->width;
    struct memory_operand operand = instruction->memory;
    operand.displacement += (sign_extend(whole, bits) >> __builtin_ctz(bits)) * instruction->width;
    const guest_addr address = operand_address(&operand, registers);

    *number %= bits;
    const bool ran = step_with_operand(stepper, address);
    *number = whole;
    return ran;
}

/* xlat, and mov with a 64-bit address. */
static bool step_accumulator(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    struct memory_operand operand = instruction->memory;
    unsigned width = instruction->access_bytes;
    uint64_t value = registers->gpr[RAX];
    if (instruction->mnemonic == M(XLAT)) {
        operand.base = RBX;
        operand.displacement = (uint8_t)value;
        width = 1;
    }
    guest_addr address = operand_address(&operand, registers);
    if (instruction->writes_memory)
        return step_store(stepper, address, &value, width);
    if (!step_load(stepper, address, &value, width))
        return false;
    step_set_gpr(registers, RAX, value, width);
    return true;
}

static bool is_chosen(const uint8_t *mask, size_t index, size_t element)
{
    return mask[(index + 1) * element - 1] & 0x80;
}

static bool store_chosen(struct stepper *stepper, guest_addr address, const uint8_t *data,
                         const uint8_t *mask, size_t size, size_t element)
{
    for (size_t i = 0; i < size / element; i++)
        if (is_chosen(mask, i, element) &&
            !step_store(stepper, address + i * element, data + i * element, element))
            return false;
    return true;
}

static bool step_byte_masked_store(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    guest_addr address = through(stepper, RDI, true);
    if (instruction->mnemonic != M(MASKMOVQ))
        return store_chosen(stepper, address, registers->vector[instruction->target.number],
                            registers->vector[instruction->left.number], 16, 1);

    /* The image lists the MMX registers from the top of the x87 stack, which now becomes 0. */
    struct x87 before = registers->x87;
    unsigned modrm = instruction->bytes[instruction->modrm_offset];
    for (unsigned i = 0; i < 8; i++)
        memcpy(registers->x87.stack[(i + (before.status >> 11U)) % 8], before.stack[i], 16);
    registers->x87.status &= (uint16_t)~0x3800U;
    registers->x87.tags = 0xff;
    return store_chosen(stepper, address, registers->x87.stack[modrm >> 3 & 7],
                        registers->x87.stack[modrm & 7], 8, 1);
}

/* The byte of a three-byte VEX prefix that holds W and L. */
static uint8_t vex_fields(const struct instruction *instruction)
{
    return instruction->bytes[instruction->prefix_count + 2];
}

static bool step_masked_move(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    guest_addr address = operand_address(&instruction->memory, registers);
    const uint8_t *mask = registers->vector[instruction->left.number];
    size_t size = vex_fields(instruction) & 4 ? 32 : 16;
    size_t element =
        instruction->mnemonic == M(VMASKMOVPD) || instruction->mnemonic == M(VPMASKMOVQ) ? 8 : 4;
    uint8_t result[VECTOR_BYTES] = {0};

    if (instruction->target.kind == OPERAND_MEMORY)
        return store_chosen(stepper, address, registers->vector[instruction->right.number], mask,
                            size, element);
    for (size_t i = 0; i < size / element; i++)
        if (is_chosen(mask, i, element) &&
            !step_load(stepper, address + i * element, result + i * element, element))
            return false;
    memcpy(registers->vector[instruction->target.number], result, sizeof result);
    return true;
}

static bool step_gather(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    uint8_t *target = registers->vector[instruction->target.number];
    uint8_t *mask = registers->vector[instruction->right.number];
    const uint8_t *indices = registers->vector[instruction->memory.index];
    size_t element = vex_fields(instruction) & 0x80 ? 8 : 4;
    size_t index_size = instruction->bytes[instruction->modrm_offset - 1] & 1 ? 8 : 4;
    size_t count = (vex_fields(instruction) & 4 ? 32 : 16) / MAX(element, index_size);

    for (size_t i = 0; i < count; i++) {
        struct memory_operand operand = instruction->memory;
        uint64_t index = 0;
        memcpy(&index, indices + i * index_size, index_size);
        index = (uint64_t)sign_extend(index, 8 * (unsigned)index_size) << operand.scale;
        operand.index = NO_GPR;
        operand.displacement = (int64_t)((uint64_t)operand.displacement + index);
        if (is_chosen(mask, i, element) && !step_load(stepper, operand_address(&operand, registers),
                                                      target + i * element, element))
            return false;
        memset(mask + i * element, 0, element);
    }
    memset(target + count * element, 0, VECTOR_BYTES - count * element);
    memset(mask, 0, VECTOR_BYTES);
    return true;
}

bool step_irregular(struct stepper *stepper)
{
    switch (stepper->instruction->mnemonic) {
    case M(BT):
    case M(BTS):
    case M(BTR):
    case M(BTC):
        return step_bit_string(stepper);
    case M(MOV):
    case M(XLAT):
        return step_accumulator(stepper);
    case M(MASKMOVQ):
    case M(MASKMOVDQU):
    case M(VMASKMOVDQU):
        return step_byte_masked_store(stepper);
    case M(VMASKMOVPS):
    case M(VMASKMOVPD):
    case M(VPMASKMOVD):
    case M(VPMASKMOVQ):
        return step_masked_move(stepper);
    default:
        return stepper->instruction->vex ? step_gather(stepper) : step_string(stepper);
    }
}
