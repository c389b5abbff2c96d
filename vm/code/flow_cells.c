/* vm/code/flow_cells.c - follows deferred values through shuffles and uneven vector arithmetic. */
#include "vm/code/flow.h"
#include "vm/code/recipe.h"

enum { XMM_CELLS = 0xf, IN_BOTH_SOURCES = 1 | 1 << SECOND_SOURCE };

/* The cells of both sources. */
struct inputs {
    uint8_t tags[ZERO_CELL + 2];
    uint32_t deferred; /* a mask */
};

static struct inputs inputs_of(const struct flow_state *state,
                               const struct instruction *instruction, struct memory_tags loaded)
{
    struct inputs inputs = {{NO_TAG}, 0};
    for (size_t i = 0; i < 2; i++) {
        const struct operand source = instruction->sources[i];
        const struct memory_tags tags = source.kind == OPERAND_VECTOR
                                            ? flow_vector_tags(state, source.number)
                                        : source.kind == OPERAND_MEMORY ? loaded
                                                                        : NO_MEMORY_TAGS;
        memcpy(&inputs.tags[i * VECTOR_CELLS], tags.cells, VECTOR_CELLS);
        for (size_t cell = 0; cell < VECTOR_CELLS && any_tags(tags); cell++)
            inputs.deferred |= (uint32_t)tag_is_deferred(tags.cells[cell])
                               << (i * VECTOR_CELLS + cell);
    }
    return inputs;
}

static bool is_in_pair(const struct inputs *inputs, unsigned cell)
{
    return tags_are_pair((struct tags){inputs->tags[cell & ~1U], inputs->tags[cell | 1]});
}

/* True if every word of the source is a deferred one, or none has a tag. */
static bool is_even(const struct inputs *inputs, unsigned source, unsigned words)
{
    const bool deferred = inputs->deferred & BIT(source);
    for (unsigned cell = source; cell < source + 2 * words; cell++)
        if (deferred ? !(inputs->deferred & BIT(cell)) || !is_in_pair(inputs, cell)
                     : inputs->tags[cell] != NO_TAG)
            return false;
    return true;
}

/* True if its passage does all that is needed. That way is much faster in the native engine. */
static bool passage_suffices(const struct instruction *instruction, const struct inputs *inputs)
{
    const uint32_t beyond =
        (XMM_CELLS & ~(uint32_t)low_bits(instruction->width / CELL_BYTES)) * IN_BOTH_SOURCES;
    if (instruction->passage == PASSAGE_NONE)
        return false;
    if (instruction->packed)
        return is_even(inputs, FIRST_SOURCE, instruction_words(instruction)) &&
               is_even(inputs, SECOND_SOURCE, instruction_words(instruction));
    if (instruction->vex)
        return !(inputs->deferred & beyond) &&
               (instruction->width == 8 ||
                instruction->sources[0].number == instruction->target.number);
    return instruction->width == 8 || !tag_is_wide(inputs->tags[FIRST_SOURCE]);
}

/* Notes that a cell is used apart from its word. Returns its tag then. */
static uint8_t take_cell(const struct inputs *inputs, unsigned cell, struct flow_effect *effect)
{
    const uint8_t tag = inputs->tags[cell];
    const bool is_high = tag_is_wide(tag) && tag_source(tag) % 2 != 0;
    if (!tag_is_deferred(tag) || (is_high && !is_in_pair(inputs, cell))) {
        effect->escaped |= tag_sources(tag);
        return NO_TAG;
    }
    effect->handles |= (uint16_t)BIT(cell);
    effect->high_halves |= (uint16_t)(is_high ? BIT(cell) : 0);
    return make_tag(RELATION_DEFERRED32, tag_source(tag) & ~1U);
}

/* Returns the tag of some deferred operand, if there is any. All results are then deferred. */
static uint8_t take_operands(const struct inputs *inputs, const struct recipe *recipe,
                             struct flow_effect *effect)
{
    uint8_t found = NO_TAG;
    for (unsigned i = 0; i < 2U * recipe->computed; i++) {
        const unsigned cell = (i % 2 ? recipe->right : recipe->left)[i / 2];
        const uint8_t tag = take_cell(inputs, cell, effect);
        if (recipe->wide && !is_in_pair(inputs, cell))
            effect->escaped |= tag_sources(tag);
        found = tag != NO_TAG ? tag : found;
    }
    return found;
}

bool flow_step_cells(struct flow_state *state, const struct instruction *instruction,
                     struct memory_tags loaded, struct flow_effect *effect)
{
    const struct inputs inputs = inputs_of(state, instruction, loaded);
    struct memory_tags result = NO_MEMORY_TAGS;
    struct recipe recipe;
    if (inputs.deferred == 0 || passage_suffices(instruction, &inputs) ||
        !recipe_of(instruction, &recipe))
        return false;

    const uint8_t operand = take_operands(&inputs, &recipe, effect);
    for (unsigned cell = 0; cell < recipe.computed && operand != NO_TAG; cell++)
        result.cells[cell] =
            recipe.wide ? make_tag(RELATION_DEFERRED64, tag_source(operand) + cell % 2) : operand;
    for (unsigned cell = recipe.computed; cell < VECTOR_CELLS; cell++)
        result.cells[cell] = recipe_copies_word(&recipe, cell)
                                 ? inputs.tags[recipe.left[cell]]
                                 : take_cell(&inputs, recipe.left[cell], effect);
    /* Otherwise the instruction itself moves the handles. */
    if (operand != NO_TAG || effect->high_halves != 0)
        effect->deferred = DEFER_CELLS;
    for (size_t word = 0; word < TAGGED_WORDS; word++)
        state->vector[word][instruction->target.number] = result.words[word];
    return true;
}
