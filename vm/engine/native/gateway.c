/* vm/engine/native/gateway.c - swaps the host's registers for the guest's, and back. */
#include "vm/engine/native/context.h"
#include "vm/engine/stepper/thunks.h"

#include <string.h>
#include <xmmintrin.h>

enum { OP_CONTROL = 0x0fae, FIELD_LOAD_MXCSR = 2, FIELD_STORE_MXCSR = 3, FIELD_WRITE_FS = 2 };

static struct memory_operand in_registers(size_t offset)
{
    return at_register(RAX, (int64_t)offset);
}

/* Jumps if a flag of the context is clear. */
static uint8_t *emit_unless(struct assembler *assembler, struct memory_operand flag)
{
    emit_memory(assembler, IMMEDIATE_8 | 0x80, FIELD_COMPARE, flag, 0);
    return emit_jump(assembler, IF_EQUAL, NULL);
}

/* Loading whole ymm registers needlessly would slow every SSE instruction on some processors. */
static void emit_vectors(struct assembler *assembler, unsigned opcode, const bool *whole)
{
    uint8_t *jump = emit_unless(assembler, at_host(whole));
    for (int ymm = 1; ymm >= 0; ymm--) {
        for (unsigned i = 0; i < VECTOR_COUNT; i++)
            emit_vector(
                assembler, opcode, i, ymm,
                in_registers(offsetof(struct registers, vector) + (size_t)i * VECTOR_BYTES));
        if (ymm && opcode == OP_STORE_VECTOR)
            EMIT(assembler, 0xc5, 0xf8, 0x77); /* vzeroupper */
        uint8_t *past_the_other = ymm ? emit_jump(assembler, ALWAYS, NULL) : NULL;
        retarget_jump(jump, assembler->at);
        jump = past_the_other;
    }
}

static void emit_write_fs(struct assembler *assembler)
{
    emit_registers(assembler, PREFIX_F3 | WIDE | OP_CONTROL, FIELD_WRITE_FS, RCX, 0);
}

static void emit_enter(struct assembler *assembler, struct context *context, bool tracked)
{
    emit_save_host(assembler, &context->host_stack);
    emit_memory(assembler, OP_LOAD, RAX, at_host(&context->registers), 0);
    emit_vectors(assembler, OP_LOAD_VECTOR, &context->upper_halves_set);
    emit_memory(assembler, OP_CONTROL, FIELD_LOAD_MXCSR,
                in_registers(offsetof(struct registers, mxcsr)), 0);
    uint8_t *forwards = emit_unless(assembler, in_registers(offsetof(struct registers, direction)));
    EMIT(assembler, 0xfd); /* std */
    retarget_jump(forwards, assembler->at);
    if (tracked) {
        emit_memory(assembler, OP_LOAD, RCX, at_host(&context->shadow_fs), 0);
        emit_write_fs(assembler);
    }
    emit_memory(assembler, OP_LOAD_WORD, RAX, at_host(&context->flags), 0);
    emit_unpack_flags(assembler);
    for (unsigned gpr = 0; gpr < GPR_COUNT; gpr++)
        emit_memory(assembler, OP_LOAD, gpr, at_host(&context->live[gpr]), 0);
    emit_memory(assembler, OP_INDIRECT, FIELD_JUMP, at_host(&context->resume_at), 0);
}

static void emit_leave(struct assembler *assembler, struct context *context, bool tracked)
{
    for (unsigned gpr = 0; gpr < GPR_COUNT; gpr++)
        emit_memory(assembler, OP_STORE, gpr, at_host(&context->live[gpr]), 0);
    emit_pack_flags(assembler);
    emit_memory(assembler, PREFIX_66 | OP_STORE32, RAX, at_host(&context->flags), 0);
    EMIT(assembler, 0xfc); /* cld */
    if (tracked) {
        emit_memory(assembler, OP_LOAD, RCX, at_host(&context->host_fs), 0);
        emit_write_fs(assembler);
    }
    emit_memory(assembler, OP_LOAD, RAX, at_host(&context->registers), 0);
    emit_memory(assembler, OP_CONTROL, FIELD_STORE_MXCSR,
                in_registers(offsetof(struct registers, mxcsr)), 0);
    emit_vectors(assembler, OP_STORE_VECTOR, &context->uses_avx);
    emit_return_to_host(assembler, &context->host_stack);
}

struct gateway gateway_build(struct assembler *assembler, struct context *context, bool tracked)
{
    struct gateway gateway = {.enter = (void (*)(void))assembler->at};
    emit_enter(assembler, context, tracked);
    gateway.leave = assembler->at;
    emit_leave(assembler, context, tracked);
    return gateway;
}

static bool any_upper_half_set(const struct registers *registers)
{
    static const uint8_t zeros[VECTOR_BYTES / 2];
    for (size_t i = 0; i < VECTOR_COUNT; i++)
        if (memcmp(registers->vector[i] + sizeof zeros, zeros, sizeof zeros) != 0)
            return true;
    return false;
}

void gateway_run(struct gateway gateway, struct context *context, const uint8_t *code)
{
    struct registers *registers = context->registers;
    context->resume_at = code;
    context->upper_halves_set = context->uses_avx && any_upper_half_set(registers);
    if (context->uses_avx)
        __asm__ volatile("vzeroupper");
    if (context->uses_x87)
        x87_load(&registers->x87);
    gateway.enter();
    if ((registers->mxcsr & ~MXCSR_STICKY) != MXCSR_DEFAULT)
        _mm_setcsr(MXCSR_DEFAULT);
    if (context->uses_x87)
        x87_save(&registers->x87);
}
