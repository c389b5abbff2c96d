/* vm/code/assembler.h - writes the few instruction forms that the engines generate.
 *
 * Zydis's encoder would do, but guest instructions must keep their exact bytes apart from one
 * operand, and translation has to be quick enough for programs that run for milliseconds.
 */
#ifndef ASCVM_VM_CODE_ASSEMBLER_H
#define ASCVM_VM_CODE_ASSEMBLER_H

#include "vm/code/instruction.h"

struct assembler {
    uint8_t *at;
};

/* An opcode is up to three bytes, first byte highest, with these added. */
enum {
    WIDE = 1 << 24,
    PREFIX_66 = 1 << 25,
    PREFIX_F3 = 1 << 26,
    IMMEDIATE_8 = 1 << 27,
    IMMEDIATE_16 = 1 << 28,
    IMMEDIATE_32 = 1 << 29,
};

enum opcode {
    OP_STORE32 = 0x89,
    OP_LOAD32 = 0x8b,
    OP_STORE = WIDE | OP_STORE32,
    OP_LOAD = WIDE | OP_LOAD32,
    OP_COMPARE = WIDE | 0x3b,
    OP_LEA = WIDE | 0x8d,
    OP_LOAD_BYTE = 0x0fb6,
    OP_LOAD_WORD = 0x0fb7,
    OP_SET32 = IMMEDIATE_32 | 0xc7,
    OP_SET = WIDE | OP_SET32,
    OP_ARITHMETIC = WIDE | IMMEDIATE_32 | 0x81, /* the register field picks the operation */
    OP_INDIRECT = 0xff,
    OP_LOAD_VECTOR = 0x0f10,
    OP_STORE_VECTOR = 0x0f11,
};

enum { FIELD_SUBTRACT = 5, FIELD_COMPARE = 7, FIELD_JUMP = 4 };
enum condition {
    IF_BELOW = 2,
    IF_NOT_BELOW = 3,
    IF_EQUAL = 4,
    IF_DIFFERENT = 5,
    IF_NOT_ABOVE = 6,
    IF_ABOVE = 7,
    IF_LESS = 12,
    IF_NOT_LESS = 13,
    IF_NOT_GREATER = 14,
    IF_GREATER = 15,
    ALWAYS = 16
};

static inline struct memory_operand at_register(unsigned base, int64_t displacement)
{
    return (struct memory_operand){
        .base = (uint8_t)base, .index = NO_GPR, .displacement = displacement};
}

/* Host memory within 2 GiB of the code. */
enum { BASE_RIP = NO_GPR + 1 };
static inline struct memory_operand at_host(const volatile void *pointer)
{
    return at_register(BASE_RIP, (int64_t)(uintptr_t)pointer);
}

void emit_bytes(struct assembler *assembler, const void *bytes, size_t size);
#define EMIT(assembler, ...)                                                                       \
    emit_bytes(assembler, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

void emit_memory(struct assembler *assembler, unsigned opcode, unsigned field,
                 struct memory_operand operand, int64_t immediate);
void emit_registers(struct assembler *assembler, unsigned opcode, unsigned field, unsigned other,
                    int64_t immediate);
void emit_constant(struct assembler *assembler, unsigned gpr, uint64_t value);
/* Moves a whole register, as ymm or xmm, with OP_LOAD_VECTOR or OP_STORE_VECTOR. */
void emit_vector(struct assembler *assembler, unsigned opcode, unsigned vector, bool ymm,
                 struct memory_operand operand);

/* Copies a guest instruction with another memory operand, whose registers are either the
 * instruction's own or among the first eight. False, with nothing written, if that is too long. */
bool emit_relocated(struct assembler *assembler, const struct instruction *instruction,
                    struct memory_operand operand);

/* Returns the end of the jump, for `retarget_jump`. `target` may be NULL until then. */
uint8_t *emit_jump(struct assembler *assembler, unsigned condition, const uint8_t *target);
void retarget_jump(uint8_t *jump_end, const uint8_t *target);

enum { JUMP_BYTES = 5 };
void emit_jump_sized_no_op(struct assembler *assembler);

/* Pads with no-ops to a multiple of `alignment`. */
void emit_alignment(struct assembler *assembler, size_t alignment);

/* Between the arithmetic flags and ax, as `registers_packed_flags` lays them out. */
void emit_pack_flags(struct assembler *assembler);
void emit_unpack_flags(struct assembler *assembler);

/* The start and the end of a function that C calls and that uses every register. */
void emit_save_host(struct assembler *assembler, void *stack_slot);
void emit_return_to_host(struct assembler *assembler, void *stack_slot);

#endif
