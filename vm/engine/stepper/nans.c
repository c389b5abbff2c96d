/* vm/engine/stepper/nans.c - Unicorn's choice between two NaN operands.
 *
 * SSE arithmetic keeps the first. Unicorn keeps a quiet NaN over a signalling one, then the larger
 * payload, then the positive sign. Version 1 recordings of the default engine were made that way.
 */
#include "vm/engine/stepper/stepper.h"

#include <Zydis/Mnemonic.h>
#include <string.h>

#define M(name) ZYDIS_MNEMONIC_##name

struct shape {
    size_t element; /* bytes */
    size_t total;
};

static struct shape shape_of(ZydisMnemonic mnemonic)
{
    switch (mnemonic) {
    case M(ADDSS):
    case M(SUBSS):
    case M(MULSS):
    case M(DIVSS):
        return (struct shape){4, 4};
    case M(ADDSD):
    case M(SUBSD):
    case M(MULSD):
    case M(DIVSD):
        return (struct shape){8, 8};
    case M(ADDPS):
    case M(SUBPS):
    case M(MULPS):
    case M(DIVPS):
        return (struct shape){4, 16};
    case M(ADDPD):
    case M(SUBPD):
    case M(MULPD):
    case M(DIVPD):
        return (struct shape){8, 16};
    default:
        return (struct shape){0, 0};
    }
}

/* Replaces `result` if both operands are NaNs and the second is the one to keep. */
static void choose(const uint8_t *first, const uint8_t *second, size_t size, uint8_t *result)
{
    const uint64_t magnitude = low_bits(8 * size - 1);
    const uint64_t quiet = size == 8 ? BIT(51) : BIT(22);
    const uint64_t infinity = magnitude & ~(2 * quiet - 1);
    uint64_t a = 0;
    uint64_t b = 0;
    memcpy(&a, first, size);
    memcpy(&b, second, size);
    if ((a & magnitude) <= infinity || (b & magnitude) <= infinity)
        return;
    if ((b & magnitude) > (a & magnitude) || ((b & magnitude) == (a & magnitude) && b < a)) {
        b |= quiet;
        memcpy(result, &b, size);
    }
}

bool step_with_unicorn_nans(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    struct shape shape = shape_of(instruction->mnemonic);
    if (shape.total == 0)
        return step_on_host(stepper);

    struct registers *registers = &stepper->state->registers;
    uint8_t *target = registers->vector[instruction->target.number];
    struct operand source =
        instruction->passage == PASSAGE_COMPUTE ? instruction->right : instruction->left;
    uint8_t first[16];
    uint8_t second[16];
    memcpy(first, target, sizeof first);
    memcpy(second,
           source.kind == OPERAND_MEMORY ? thunks_operand(stepper->thunks)
                                         : registers->vector[source.number],
           sizeof second);
    if (!step_on_host(stepper))
        return false;
    for (size_t at = 0; at < shape.total; at += shape.element)
        choose(first + at, second + at, shape.element, target + at);
    return true;
}
