#include "vm/code/assembler.h"

#include <glib.h>
#include <string.h>

enum { REX = 0x40, REX_W = 8, REX_R = 4, REX_X = 2, REX_B = 1, VEX3 = 0xc4 };

void emit_bytes(struct assembler *assembler, const void *bytes, size_t size)
{
    assembler->at = mempcpy(assembler->at, bytes, size);
}

static void emit_byte(struct assembler *assembler, unsigned byte)
{
    *assembler->at++ = (uint8_t)byte;
}

static bool is_extended(unsigned gpr)
{
    return gpr >= R8 && gpr <= R15;
}

static unsigned rex_bits_of(struct memory_operand operand)
{
    return (is_extended(operand.base) ? REX_B : 0U) | (is_extended(operand.index) ? REX_X : 0U);
}

static size_t immediate_bytes(unsigned opcode)
{
    return opcode & IMMEDIATE_8 ? 1 : opcode & IMMEDIATE_16 ? 2 : opcode & IMMEDIATE_32 ? 4 : 0;
}

static void emit_address_prefixes(struct assembler *assembler, struct memory_operand operand)
{
    if (operand.segment != SEGMENT_NONE)
        emit_byte(assembler, operand.segment == SEGMENT_FS ? 0x64 : 0x65);
    if (operand.short_address)
        emit_byte(assembler, 0x67);
}

/* `trailing` bytes of the instruction follow, which matters to a rip-relative address. */
static void emit_address(struct assembler *assembler, unsigned field, struct memory_operand operand,
                         size_t trailing)
{
    int64_t displacement = operand.displacement;
    unsigned base = operand.base & 7U;
    unsigned index = operand.index == NO_GPR ? 4U : operand.index & 7U;
    size_t size = 4;

    field = (field & 7) << 3;
    if (operand.base == BASE_RIP) {
        emit_byte(assembler, field | 5);
        displacement -= (int64_t)(uintptr_t)(assembler->at + 4 + trailing);
    } else if (operand.base == NO_GPR) {
        emit_byte(assembler, field | 4);
        emit_byte(assembler, (unsigned)operand.scale << 6 | index << 3 | 5);
    } else {
        size = displacement == 0 && base != RBP ? 0 : displacement == (int8_t)displacement ? 1 : 4;
        bool indexed = operand.index != NO_GPR || base == RSP;
        emit_byte(assembler,
                  (size == 4 ? 0x80U : (unsigned)size << 6) | field | (indexed ? 4 : base));
        if (indexed)
            emit_byte(assembler, (unsigned)operand.scale << 6 | index << 3 | base);
    }
    emit_bytes(assembler, &displacement, size);
}

static void emit_opcode(struct assembler *assembler, unsigned opcode, unsigned rex)
{
    if (opcode & (PREFIX_66 | PREFIX_F3))
        emit_byte(assembler, opcode & PREFIX_66 ? 0x66 : 0xf3);
    rex |= opcode & WIDE ? REX_W : 0;
    if (rex != 0)
        emit_byte(assembler, REX | rex);
    for (int shift = 16; shift > 0; shift -= 8)
        if ((opcode & 0xffffff) >> shift != 0)
            emit_byte(assembler, opcode >> shift);
    emit_byte(assembler, opcode);
}

void emit_memory(struct assembler *assembler, unsigned opcode, unsigned field,
                 struct memory_operand operand, int64_t immediate)
{
    emit_address_prefixes(assembler, operand);
    emit_opcode(assembler, opcode, rex_bits_of(operand) | (is_extended(field) ? REX_R : 0));
    emit_address(assembler, field, operand, immediate_bytes(opcode));
    emit_bytes(assembler, &immediate, immediate_bytes(opcode));
}

void emit_registers(struct assembler *assembler, unsigned opcode, unsigned field, unsigned other,
                    int64_t immediate)
{
    emit_opcode(assembler, opcode,
                (is_extended(field) ? REX_R : 0U) | (is_extended(other) ? REX_B : 0U));
    emit_byte(assembler, 0xc0 | (field & 7) << 3 | (other & 7));
    emit_bytes(assembler, &immediate, immediate_bytes(opcode));
}

void emit_constant(struct assembler *assembler, unsigned gpr, uint64_t value)
{
    bool wide = value > UINT32_MAX;
    emit_opcode(assembler, (wide ? WIDE : 0U) | 0xb8 | (gpr & 7), is_extended(gpr) ? REX_B : 0);
    emit_bytes(assembler, &value, wide ? 8 : 4);
}

void emit_vector(struct assembler *assembler, unsigned opcode, unsigned vector, bool ymm,
                 struct memory_operand operand)
{
    if (!ymm) {
        emit_memory(assembler, opcode, vector, operand, 0);
        return;
    }
    unsigned rex = rex_bits_of(operand) | (is_extended(vector) ? REX_R : 0);
    EMIT(assembler, VEX3, (uint8_t)(~rex << 5 | 1), 0x7c, (uint8_t)opcode);
    emit_address(assembler, vector, operand, 0);
}

/* Copies all that precedes ModRM, without the old address's prefixes and extension bits. */
static void emit_head(struct assembler *assembler, const struct instruction *instruction,
                      unsigned rex)
{
    const uint8_t *bytes = instruction->bytes;
    size_t count = instruction->prefix_count;
    for (size_t i = 0; i < count; i++) {
        if (bytes[i] == 0x66 || bytes[i] >= 0xf0)
            emit_byte(assembler, bytes[i]);
        else if (i == count - 1 && (bytes[i] & 0xf0) == REX)
            emit_byte(assembler, (bytes[i] & ~(unsigned)(REX_X | REX_B)) | rex);
    }
    uint8_t *opcode = assembler->at;
    emit_bytes(assembler, bytes + count, instruction->modrm_offset - count);
    if (instruction->vex && opcode[0] == VEX3)
        opcode[1] = (uint8_t)((opcode[1] | (REX_X | REX_B) << 5) ^ rex << 5);
}

bool emit_relocated(struct assembler *assembler, const struct instruction *instruction,
                    struct memory_operand operand)
{
    uint8_t *start = assembler->at;
    size_t trailing = (size_t)(instruction->length - instruction->tail_offset);
    emit_address_prefixes(assembler, operand);
    emit_head(assembler, instruction, rex_bits_of(operand));
    emit_address(assembler, instruction->bytes[instruction->modrm_offset] >> 3U, operand, trailing);
    emit_bytes(assembler, instruction->bytes + instruction->tail_offset, trailing);
    if (assembler->at - start <= MAX_INSTRUCTION_BYTES)
        return true;
    assembler->at = start;
    return false;
}

uint8_t *emit_jump(struct assembler *assembler, unsigned condition, const uint8_t *target)
{
    if (condition == ALWAYS)
        emit_byte(assembler, 0xe9);
    else
        EMIT(assembler, 0x0f, (uint8_t)(0x80 | condition));
    assembler->at += 4;
    retarget_jump(assembler->at, target ? target : assembler->at);
    return assembler->at;
}

void retarget_jump(uint8_t *jump_end, const uint8_t *target)
{
    int32_t distance = (int32_t)(target - jump_end);
    memcpy(jump_end - sizeof distance, &distance, sizeof distance);
}

void emit_jump_sized_no_op(struct assembler *assembler)
{
    EMIT(assembler, 0x0f, 0x1f, 0x44, 0x00, 0x00);
}

void emit_alignment(struct assembler *assembler, size_t alignment)
{
    static const uint8_t no_ops[][8] = {
        {0x90},
        {0x66, 0x90},
        {0x0f, 0x1f, 0x00},
        {0x0f, 0x1f, 0x40, 0x00},
        {0x0f, 0x1f, 0x44, 0x00, 0x00},
        {0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00},
        {0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00},
        {0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00},
    };
    while ((uintptr_t)assembler->at % alignment != 0) {
        size_t size = MIN(alignment - (uintptr_t)assembler->at % alignment, sizeof no_ops[0]);
        emit_bytes(assembler, no_ops[size - 1], size);
    }
}

void emit_pack_flags(struct assembler *assembler)
{
    EMIT(assembler, 0x9f, 0x0f, 0x90, 0xc0); /* lahf; seto al */
}

void emit_unpack_flags(struct assembler *assembler)
{
    EMIT(assembler, 0x04, 0x7f, 0x9e); /* add al, 127; sahf */
}

void emit_save_host(struct assembler *assembler, void *stack_slot)
{
    EMIT(assembler, 0x53, 0x55, 0x41, 0x54, 0x41, 0x55, 0x41, 0x56, 0x41, 0x57); /* push rbx.. */
    emit_memory(assembler, OP_STORE, RSP, at_host(stack_slot), 0);
}

void emit_return_to_host(struct assembler *assembler, void *stack_slot)
{
    emit_memory(assembler, OP_LOAD, RSP, at_host(stack_slot), 0);
    EMIT(assembler, 0x41, 0x5f, 0x41, 0x5e, 0x41, 0x5d, 0x41, 0x5c, 0x5d, 0x5b,
         0xc3); /* pop; ret */
}
