/* vm/engine/native/carried.c - the host code for instructions that use a carried value. */
#include "vm/engine/native/translator.h"

#include <string.h>

enum {
    OP_VECTOR_TO_WORD = PREFIX_66 | 0x0f7e, /* movd, or with WIDE movq */
    OP_EXTRACT = PREFIX_66 | IMMEDIATE_8 | 0x0f3a16,
    OP_INSERT = PREFIX_66 | IMMEDIATE_8 | 0x0f3a22,
    OP_LOAD_ALIGNED = 0x0f28,
};

static unsigned wide_if_needed(const struct instruction *instruction)
{
    return instruction->width == 8 ? WIDE : 0;
}

/* Words cannot be moved straight to or from the upper half of a register. */
static struct memory_operand spilled(const struct translator *translator, bool right, unsigned word)
{
    return at_host(&translator->translations->context->spilled[right][word]);
}

/* Stores one word of an operand, or with `handle` its low half. A memory one is in `value`. */
static void emit_log_operand(struct translator *translator, bool right, unsigned word,
                             unsigned value, struct memory_operand field, bool handle)
{
    struct assembler *hot = &translator->translations->hot;
    const struct instruction *instruction = translator->instruction;
    struct operand operand = right ? instruction->right : instruction->left;
    unsigned wide = handle ? 0 : WIDE;
    if (operand.kind == OPERAND_VECTOR && instruction->fills_ymm) {
        emit_memory(hot, OP_LOAD, value, spilled(translator, right, word), 0);
        operand.kind = OPERAND_MEMORY;
    }
    if (operand.kind == OPERAND_IMMEDIATE)
        emit_memory(hot, OP_SET, 0, field, instruction->immediate);
    else if (operand.kind == OPERAND_VECTOR)
        emit_memory(hot, wide | (word == 0 ? OP_VECTOR_TO_WORD : OP_EXTRACT), operand.number, field,
                    handle ? 2 : 1);
    else
        emit_memory(hot, wide | OP_STORE32, operand.kind == OPERAND_GPR ? operand.number : value,
                    field, 0);
}

/* Writes the step for one word at the log's `end`. */
static void emit_step(struct translator *translator, unsigned word, struct memory_operand memory,
                      unsigned end, unsigned value)
{
    const struct instruction *instruction = translator->instruction;
    struct assembler *hot = &translator->translations->hot;
    struct replay_step step = flow_replay_step(instruction, translator->effect.form);
    bool swapped = step.form & STEP_SWAPPED;
    int64_t at = (int64_t)(word * sizeof step);
    const struct memory_operand other = at_register(end, at);
    const struct memory_operand earlier =
        at_register(end, at + (int64_t)offsetof(struct replay_step, earlier));
    int32_t description = 0;

    memcpy(&description, &step.operation, sizeof description);
    memory.displacement += (int64_t)(word * sizeof(uint64_t));
    /* Only the right operand of a 32-byte instruction can be in memory, so that goes first. */
    if (instruction->reads_memory)
        emit_memory(hot, wide_if_needed(instruction) | OP_LOAD32, value, memory, 0);
    emit_log_operand(translator, true, word, value, swapped ? earlier : other, swapped);
    emit_log_operand(translator, false, word, value, swapped ? other : earlier, !swapped);
    emit_memory(hot, OP_SET32, 0,
                at_register(end, at + (int64_t)offsetof(struct replay_step, operation)),
                description);
}

static void emit_handle_to_target(struct translator *translator, unsigned word, unsigned handle,
                                  struct memory_operand memory)
{
    const struct instruction *instruction = translator->instruction;
    struct assembler *hot = &translator->translations->hot;
    unsigned target = instruction->target.number;
    unsigned left = instruction->left.number;
    if (instruction->target.kind == OPERAND_MEMORY) {
        emit_memory(hot, wide_if_needed(instruction) | OP_STORE32, handle, memory, 0);
    } else if (instruction->target.kind == OPERAND_GPR) {
        emit_registers(hot, OP_LOAD32, target, handle, 0);
    } else if (instruction->fills_ymm) {
        emit_memory(hot, OP_STORE, handle, spilled(translator, false, word), 0);
        if (word == TAGGED_WORDS - 1)
            emit_vector(hot, OP_LOAD_VECTOR, target, true, spilled(translator, false, 0));
    } else {
        if (instruction->vex && word == 0) /* vmovaps target, left */
            EMIT(hot, 0xc4, (uint8_t)((target < 8) << 7 | 0x40 | (left < 8) << 5 | 1), 0x78, 0x28,
                 (uint8_t)(0xc0 | (target & 7) << 3 | (left & 7)));
        emit_registers(hot, wide_if_needed(instruction) | OP_INSERT, target, handle, word);
    }
}

void lower_deferred(struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    struct assembler *hot = &translator->translations->hot;
    struct memory_operand log = at_host(&translator->translations->context->replay_log);
    struct memory_operand memory =
        instruction->reads_memory ? lower_operand(translator) : instruction->memory;
    const unsigned words = instruction_words(instruction);
    unsigned end = lower_borrow(translator);
    unsigned value = lower_borrow(translator);

    if (instruction->reads_memory)
        memory = check_access(translator, memory, instruction->access_bytes,
                              instruction->writes_memory ? ACCESS_UPDATE : ACCESS_LOAD);
    for (size_t i = 0; i < 2 && instruction->fills_ymm; i++)
        if (instruction->sources[i].kind == OPERAND_VECTOR)
            emit_vector(hot, OP_STORE_VECTOR, instruction->sources[i].number, true,
                        spilled(translator, i == 1, 0));
    emit_memory(hot, OP_LOAD, end, log, 0);
    for (unsigned word = 0; word < words; word++)
        emit_step(translator, word, memory, end, value);
    /* This faults where the instruction would. The handles overwrite what it loads. */
    if (instruction->packed && instruction->reads_memory && instruction->needs_alignment)
        emit_memory(hot, OP_LOAD_ALIGNED, instruction->target.number, memory, 0);

    for (unsigned word = 0; word < words; word++) {
        emit_memory(hot, OP_LOAD, value,
                    at_host(&translator->translations->context->minus_replay_log), 0);
        emit_memory(hot, OP_LEA & ~WIDE, value,
                    (struct memory_operand){.base = (uint8_t)end, .index = (uint8_t)value}, 0);
        emit_memory(hot, OP_LEA, end, at_register(end, sizeof(struct replay_step)), 0);
        emit_handle_to_target(translator, word, value, memory);
    }
    emit_memory(hot, OP_STORE, end, log, 0);
}

static void emit_keep_unless(struct assembler *hot, unsigned condition, unsigned value,
                             struct memory_operand extreme)
{
    emit_memory(hot, OP_COMPARE, value, extreme, 0);
    uint8_t *past = emit_jump(hot, condition, NULL);
    emit_memory(hot, OP_STORE, value, extreme, 0);
    retarget_jump(past, hot->at);
}

/* `extremes` is an offset from the register `neighbours`. */
static void emit_widen(struct assembler *hot, unsigned neighbours, int64_t extremes, unsigned value)
{
    emit_keep_unless(hot, IF_NOT_BELOW, value,
                     at_register(neighbours, extremes + (int64_t)offsetof(struct extremes, least)));
    emit_keep_unless(
        hot, IF_BELOW, value,
        at_register(neighbours, extremes + (int64_t)offsetof(struct extremes, greatest)));
}

/* Loads one side of a comparison, zero-extended. */
static void emit_side(struct translator *translator, struct operand side,
                      struct memory_operand memory, unsigned value)
{
    const struct instruction *instruction = translator->instruction;
    struct assembler *hot = &translator->translations->hot;
    const unsigned wide = wide_if_needed(instruction);
    if (side.kind == OPERAND_MEMORY)
        emit_memory(hot, wide | OP_LOAD32, value, memory, 0);
    else if (side.kind == OPERAND_GPR)
        emit_registers(hot, wide | OP_LOAD32, value, side.number, 0);
    else if (side.kind == OPERAND_VECTOR)
        emit_registers(hot, wide | OP_VECTOR_TO_WORD, side.number, value, 0);
    else
        emit_constant(hot, value,
                      (uint64_t)instruction->immediate &
                          low_bits(UINT64_C(8) * instruction->width));
}

/* The comparison overwrites all flags, so they are free until then. */
void lower_guarded(struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    struct assembler *hot = &translator->translations->hot;
    const struct operand sides[] = {instruction->left, instruction->right};
    const bool swapped = translator->effect.form & STEP_SWAPPED;
    struct memory_operand memory =
        instruction->reads_memory ? lower_operand(translator) : instruction->memory;
    unsigned value = lower_borrow(translator);
    unsigned neighbours = lower_borrow(translator);
    const struct memory_operand own = at_register(neighbours, offsetof(struct neighbours, own));

    if (instruction->reads_memory)
        memory = check_access(translator, memory, instruction->access_bytes, ACCESS_LOAD);
    emit_constant(hot, neighbours,
                  (uintptr_t)comparisons_for(&translator->engine->tracker->comparisons, instruction,
                                             &translator->effect));
    if (translator->effect.compares_sum) {
        emit_side(translator, sides[swapped], memory, value);
        emit_memory(hot, OP_STORE, value, own, 0);
        emit_widen(hot, neighbours, offsetof(struct neighbours, sums), value);
    }
    emit_side(translator, sides[!swapped], memory, value);
    emit_memory(hot, WIDE | 0x2b /* sub */, value, own, 0);
    emit_widen(hot, neighbours, offsetof(struct neighbours, differences), value);

    if (instruction->reads_memory)
        emit_relocated(hot, instruction, memory);
    else
        emit_bytes(hot, instruction->bytes, instruction->length);
}
