#include "vm/engine/unicorn/spans.h"

#include "vm/engine/unicorn/suspects.h"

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

struct span *span_create(struct engine *engine, struct range range)
{
    struct span *span = g_new0(struct span, 1);
    struct cursor cursor = cursor_at(engine->code, range.start);
    const struct instruction *instruction = NULL;
    const bool exact = !engine->stepper.like_unicorn;
    /* Where the manuals leave a flag undefined, Unicorn's is not the processor's. */
    uint64_t undefined = 0;

    span->range = range;
    span->stepped.gprs = BIT(RSP);
    span->is_one_batch = range.start >= GUEST_FLOOR; /* a slice must be noted as it runs */
    for (uint32_t i = 0; i < cursor.block->count; i++) {
        instruction = &cursor.block->instructions[i];
        span->is_one_batch &= thunks_can_batch(instruction);
        span->stepped.gprs |= instruction->gprs;
        span->stepped.vectors |= instruction->vectors;
        span->stepped.bases |= instruction->kind == KIND_EMULATED;
    }
    do {
        instruction = next(&cursor);
        const struct lane_use *use = &instruction->use;
        span->count++;
        span->suspect |=
            unicorn_cannot_run(instruction) ||
            (exact && (unicorn_may_miss_fault(instruction) || (use->read.other & undefined)));
        undefined = (undefined & ~use->written.other) | (use->maybe_written.other & LANE_FLAGS);
        lane_use_append(&span->use, use);
    } while (instruction_end(instruction) < range.end && !instruction_ends_block(instruction));
    /* The two decoders disagree, so trust only the stepper. */
    span->suspect |= instruction_end(instruction) != range.end;
    if (exact && undefined != 0 && !span->suspect) {
        const guest_addr onward =
            instruction_ends_block(instruction) ? instruction->address : range.end;
        span->suspect = (undefined & ~code_dead_flags(engine->code, onward)) != 0;
        span->trusts_later_code = !span->suspect;
    }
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
        next(&cursor);
        if (!stepper_advance_flow(&engine->stepper, cursor.block, cursor.index - 1, flow, escaped))
            return false;
    }
    return true;
}
