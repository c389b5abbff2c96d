#include "vm/code/recipe.h"

#include <Zydis/Mnemonic.h>

#define M(name) ZYDIS_MNEMONIC_##name
#define BOTH_FORMS(name)                                                                           \
    case M(name):                                                                                  \
    case M(V##name)

enum { HALF_CELLS = VECTOR_CELLS / 2, NO_CELL = UINT8_MAX };

/* For a shuffle that treats both halves of a register alike. Counts from the half's start. */
static unsigned pick_within_half(const struct instruction *instruction, unsigned cell)
{
    const unsigned control = (uint8_t)instruction->immediate;
    const unsigned at = cell % HALF_CELLS;
    const unsigned by_word = at < 2 ? FIRST_SOURCE : SECOND_SOURCE;
    const unsigned by_cell = at % 2 == 0 ? FIRST_SOURCE : SECOND_SOURCE;
    const unsigned chosen_cell = control >> 2 * at & 3;
    const unsigned chosen_word = 2 * (control >> cell / 2 & 1) + at % 2;
    const bool has_control = instruction->right.kind == OPERAND_IMMEDIATE;
    const bool in_registers = instruction->access_bytes == 0;

    switch (instruction->mnemonic) {
        BOTH_FORMS(SHUFPS) : return by_word + chosen_cell;
        BOTH_FORMS(SHUFPD) : return by_word + chosen_word;
        BOTH_FORMS(PSHUFD)
            : case M(VPERMILPS) : return has_control ? SECOND_SOURCE + chosen_cell : NO_CELL;
    case M(VPERMILPD):
        return has_control ? SECOND_SOURCE + chosen_word : NO_CELL;
        BOTH_FORMS(UNPCKLPS) : return by_cell + at / 2;
        BOTH_FORMS(UNPCKHPS) : return by_cell + 2 + at / 2;
        BOTH_FORMS(UNPCKLPD) : BOTH_FORMS(MOVLHPS) : return by_word + at % 2;
        BOTH_FORMS(UNPCKHPD) : return by_word + 2 + at % 2;
        BOTH_FORMS(MOVHLPS) : return (by_word ^ SECOND_SOURCE) + 2 + at % 2;
        BOTH_FORMS(MOVSHDUP) : return SECOND_SOURCE + (at | 1);
        BOTH_FORMS(MOVDDUP) : return SECOND_SOURCE + at % 2;
        BOTH_FORMS(BLENDPS) : return (control >> cell & 1 ? SECOND_SOURCE : FIRST_SOURCE) + at;
        BOTH_FORMS(MOVSS)
            : return in_registers ? (at < 1 ? SECOND_SOURCE : FIRST_SOURCE) + at : NO_CELL;
    case M(VMOVSD):
        return in_registers ? (at < 2 ? SECOND_SOURCE : FIRST_SOURCE) + at : NO_CELL;
        BOTH_FORMS(HADDPS) : return by_word + 2 * (at % 2);
        BOTH_FORMS(HADDPD) : return by_word + at % 2;
    default:
        return NO_CELL;
    }
}

static unsigned pick(const struct instruction *instruction, unsigned cell)
{
    const unsigned control = (uint8_t)instruction->immediate;
    const unsigned at = cell % HALF_CELLS;
    const unsigned half = cell < HALF_CELLS ? control : control >> 4;
    if (instruction->passage == PASSAGE_COMPUTE)
        return instruction->operation >= OPERATION_FLOAT_ADD ? FIRST_SOURCE + cell : NO_CELL;
    switch (instruction->mnemonic) {
    case M(VEXTRACTF128):
        return SECOND_SOURCE + (control & 1) * HALF_CELLS + at;
    case M(VPERM2F128):
        return half & 8 ? ZERO_CELL : (half & 3) * HALF_CELLS + at;
        BOTH_FORMS(PSRLDQ)
            : return control % 4 !=
                0
            ? NO_CELL
        : at + control / 4 >= HALF_CELLS
            ? ZERO_CELL
            : (instruction->vex ? SECOND_SOURCE : FIRST_SOURCE) + cell + control / 4;
    default: {
        const unsigned within = pick_within_half(instruction, cell);
        return within == NO_CELL ? NO_CELL : within + cell - at;
    }
    }
}

bool recipe_of(const struct instruction *instruction, struct recipe *recipe)
{
    const ZydisMnemonic mnemonic = instruction->mnemonic;
    const bool across_doubles = mnemonic == M(HADDPD) || mnemonic == M(VHADDPD);
    const bool across = across_doubles || mnemonic == M(HADDPS) || mnemonic == M(VHADDPS);
    const unsigned cells = instruction->fills_ymm ? VECTOR_CELLS : HALF_CELLS;

    if (instruction->target.kind != OPERAND_VECTOR || pick(instruction, 0) == NO_CELL)
        return false;
    *recipe = (struct recipe){0};
    if (across)
        *recipe = (struct recipe){.computed = (uint8_t)cells, OPERATION_FLOAT_ADD, across_doubles};
    if (instruction->passage == PASSAGE_COMPUTE)
        *recipe = (struct recipe){
            .computed = (uint8_t)(instruction->packed ? cells : instruction->width / 4U),
            instruction->operation,
            instruction->width == 8 && !instruction->halves_apart};
    for (unsigned cell = 0; cell < VECTOR_CELLS; cell++) {
        recipe->left[cell] = (uint8_t)(cell < cells       ? pick(instruction, cell)
                                       : instruction->vex ? ZERO_CELL
                                                          : FIRST_SOURCE + cell);
        recipe->right[cell] =
            (uint8_t)(across ? recipe->left[cell] + 1U + across_doubles : SECOND_SOURCE + cell);
    }
    return true;
}
