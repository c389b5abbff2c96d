/* vm/code/recipe.h - where each 4-byte cell of a vector instruction's result comes from.
 *
 * A vectorised sum ends with shuffles and sums across its register. With this, a carried value can
 * be followed through them.
 */
#ifndef ASCVM_VM_CODE_RECIPE_H
#define ASCVM_VM_CODE_RECIPE_H

#include "vm/code/instruction.h"

enum { VECTOR_CELLS = VECTOR_BYTES / 4 };

/* The cells of `instruction->sources` are numbered in a row. */
enum { FIRST_SOURCE = 0, SECOND_SOURCE = VECTOR_CELLS, ZERO_CELL = 2 * VECTOR_CELLS };

struct recipe {
    uint8_t left[VECTOR_CELLS];
    uint8_t right[VECTOR_CELLS];
    uint8_t computed; /* so many cells are left `operation` right, and the rest are just left */
    uint8_t operation;
    bool wide; /* it computes on pairs of cells */
};

/* False unless it is floating-point arithmetic or a common shuffle, with a register as target. */
bool recipe_of(const struct instruction *instruction, struct recipe *recipe);

/* True if the word that holds `cell` is a copy of one word of a source. */
static inline bool recipe_copies_word(const struct recipe *recipe, unsigned cell)
{
    const uint8_t *word = &recipe->left[cell & ~1U];
    return (cell & ~1U) >= recipe->computed && word[0] % 2 == 0 && word[1] == word[0] + 1;
}

#endif
