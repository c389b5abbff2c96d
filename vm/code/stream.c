#include "vm/code/stream.h"

#include <Zydis/Mnemonic.h>

enum { LARGEST_STEP = 1 << 16 };

/* False unless an iteration does nothing to the register but add constants. */
static bool step_of(const struct block *block, unsigned gpr, int64_t *step)
{
    *step = 0;
    for (uint32_t i = 0; i < block->count && gpr != NO_GPR; i++) {
        const struct instruction *instruction = &block->instructions[i];
        const struct lane_use *use = &instruction->use;
        const unsigned operation = instruction->operation;
        if (!(lanes_registers(use->written.gpr | use->maybe_written.gpr) & BIT(gpr)))
            continue;
        if (instruction->kind != KIND_PLAIN || instruction->uses_carry ||
            instruction->right.kind != OPERAND_IMMEDIATE ||
            (operation != OPERATION_ADD && operation != OPERATION_SUBTRACT))
            return false;
        *step += operation == OPERATION_ADD ? instruction->immediate : -instruction->immediate;
    }
    return *step >= 0 && *step <= LARGEST_STEP;
}

static bool counts(const struct block *block, struct operand counter, struct operand bound,
                   struct stream *stream)
{
    int64_t drift = 0;
    stream->counter = counter.number;
    stream->bound = bound;
    return counter.kind == OPERAND_GPR && step_of(block, counter.number, &stream->step) &&
           stream->step > 0 &&
           (bound.kind == OPERAND_IMMEDIATE ||
            (bound.kind == OPERAND_GPR && step_of(block, bound.number, &drift) && drift == 0));
}

bool stream_find(const struct block *block, const struct memory_operand *operand, unsigned size,
                 struct stream *stream)
{
    const struct instruction *last = block_last(block);
    int64_t base_step = 0;
    int64_t index_step = 0;
    if (last->kind != KIND_BRANCH || (guest_addr)last->immediate != block->range.start ||
        !step_of(block, operand->base, &base_step) ||
        !step_of(block, operand->index, &index_step) ||
        base_step + (index_step << operand->scale) != size)
        return false;
    const struct instruction *test = last;
    while (test > block->instructions && !(test->use.written.other & LANE_FLAGS))
        test--;
    *stream = (struct stream){.limit = test->immediate, .width = test->width};
    return test->mnemonic == ZYDIS_MNEMONIC_CMP && test->passage == PASSAGE_COMPARE &&
           (counts(block, test->left, test->right, stream) ||
            counts(block, test->right, test->left, stream));
}
