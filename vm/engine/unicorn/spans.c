#include "vm/engine/unicorn/spans.h"

#include "vm/engine/unicorn/suspects.h"

#include <Zydis/Mnemonic.h>

/* Walks instructions in a straight line, across blocks. */
struct cursor {
    struct code *code;
    const struct block *block;
    uint32_t index;
};

static struct cursor cursor_at(struct code *code, guest_addr address)
{
    return (struct cursor){code, code_block(code, address), 0};
}

static const struct instruction *next(struct cursor *cursor)
{
    if (cursor->index == cursor->block->count)
        *cursor = cursor_at(cursor->code, cursor->block->range.end);
    return &cursor->block->instructions[cursor->index++];
}

struct span *span_create(struct code *code, struct range range)
{
    struct span *span = g_new0(struct span, 1);
    struct cursor cursor = cursor_at(code, range.start);
    const struct instruction *instruction = NULL;

    span->range = range;
    for (uint32_t i = 0; i < cursor.block->count; i++) {
        instruction = &cursor.block->instructions[i];
        span->stepped.gprs |= instruction->gprs;
        span->stepped.vectors |= instruction->vectors;
        span->stepped.controls |= instruction->kind == KIND_EMULATED ||
                                  instruction->mnemonic == ZYDIS_MNEMONIC_STMXCSR ||
                                  instruction->mnemonic == ZYDIS_MNEMONIC_VSTMXCSR;
    }
    do {
        instruction = next(&cursor);
        span->count++;
        span->suspect |= unicorn_cannot_run(instruction);
        span->rounds_quietly |= unicorn_overstates_inexact(instruction);
        span->uses_vectors |= instruction->vectors != 0;
        lane_use_append(&span->use, &instruction->use);
    } while (instruction_end(instruction) < range.end && !instruction_ends_block(instruction));
    /* The two decoders disagree, so trust only the stepper. */
    span->suspect |= instruction_end(instruction) != range.end;
    return span;
}

uint32_t span_count_before(struct code *code, const struct span *span, guest_addr address)
{
    struct cursor cursor = cursor_at(code, span->range.start);
    uint32_t count = 0;
    while (count < span->count && next(&cursor)->address < address)
        count++;
    return count;
}

bool span_advance_flow(struct engine *engine, const struct span *span, uint32_t count,
                       struct flow_state *flow, uint32_t *escaped)
{
    const struct carry_plan *plan = &engine->tracker->plan;
    struct cursor cursor = cursor_at(engine->code, span->range.start);
    for (uint32_t i = 0; i < count && (plan->word_count > 0 || plan->fold_counters); i++) {
        const struct instruction *instruction = next(&cursor);
        if (stepper_folds_counter(&engine->stepper, flow, cursor.block, cursor.index - 1))
            return false;
        struct flow_effect effect = flow_step(flow, instruction, NO_MEMORY_TAGS);
        if (effect.deferred || effect.guarded || any_tags(effect.stored))
            return false;
        *escaped |= effect.escaped;
    }
    return true;
}
