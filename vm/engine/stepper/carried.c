/* vm/engine/stepper/carried.c - steps the instructions that use a carried value. */
#include "vm/engine/stepper/stepper.h"

#include "vm/code/recipe.h"

#include <signal.h>
#include <string.h>

/* Logs "`*handle` `operation` `other`" on 8 bytes, and leaves the new handle there. */
static bool log_wide(struct stepper *stepper, uint64_t *handle, enum operation operation,
                     unsigned form, uint64_t other)
{
    const struct replay_step step = {other, (uint32_t)*handle, (uint8_t)operation,
                                     (uint8_t)(form | STEP_WIDE), 0};
    return tracker_log(stepper->tracker, step, handle);
}

static bool defer_widening(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    const unsigned target =
        instruction->target.kind == OPERAND_GPR ? instruction->target.number : RAX;
    uint64_t handle = step_operand_value(stepper, flow_widened(instruction), 0);
    const bool logged = log_wide(stepper, &handle, OPERATION_SHIFT_LEFT, 0, 32) &&
                        log_wide(stepper, &handle, OPERATION_SHIFT_SIGNED, 0, 32);
    stepper->state->registers.gpr[target] = handle;
    return logged || step_fault(stepper, SIGKILL, 0);
}

bool step_deferred_store(struct stepper *stepper, unsigned cursor)
{
    const struct instruction *instruction = stepper->instruction;
    const struct registers *registers = &stepper->state->registers;
    const unsigned scale = cursor == instruction->memory.index ? instruction->memory.scale : 0;
    uint64_t offset = (uint32_t)registers->gpr[cursor];
    const guest_addr known = operand_offset(&instruction->memory, registers) - (offset << scale);

    /* The high half of a narrow handle's register is a known value. */
    bool logged = tags_are_pair(stepper->tracker->flow.gpr[cursor]) ||
                  log_wide(stepper, &offset, OPERATION_AND, 0, UINT32_MAX);
    for (size_t at = 0; at < instruction->access_bytes && logged; at += sizeof(uint64_t)) {
        uint64_t place = offset;
        logged =
            log_wide(stepper, &place, OPERATION_ADD, STEP_SWAPPED | scale, known + at) &&
            tracker_log(stepper->tracker,
                        (struct replay_step){
                            step_operand_value(stepper, instruction->right, at / sizeof(uint64_t)),
                            (uint32_t)place, OPERATION_STORE,
                            instruction->access_bytes > CELL_BYTES ? STEP_WIDE : 0, 0},
                        &place);
    }
    return logged || step_fault(stepper, SIGKILL, 0);
}

/* Logs the instruction, and gives its target the handle. */
static bool defer_arithmetic(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    struct replay_step step = flow_replay_step(instruction, stepper->effect.form);
    bool swapped = step.form & STEP_SWAPPED;
    uint64_t handles[TAGGED_WORDS] = {0};
    for (size_t word = 0; word < instruction_words(instruction); word++) {
        step.earlier = (uint32_t)step_operand_value(
            stepper, swapped ? instruction->right : instruction->left, word);
        step.other =
            step_operand_value(stepper, swapped ? instruction->left : instruction->right, word);
        if (!tracker_log(stepper->tracker, step, &handles[word]))
            return step_fault(stepper, SIGKILL, 0);
    }

    uint8_t *target = thunks_operand(stepper->thunks);
    if (instruction->target.kind == OPERAND_GPR) {
        registers->gpr[instruction->target.number] = handles[0];
    } else if (instruction->target.kind == OPERAND_VECTOR) {
        target = registers->vector[instruction->target.number];
        memmove(target, registers->vector[instruction->left.number], 16);
        if (instruction->vex)
            memset(target + 16, 0, 16);
    }
    memcpy(target, handles, (size_t)instruction_words(instruction) * instruction->width);
    return true;
}

/* The value or handle of one of the sources' `cells`, or with `wide` of the word that starts there.
 */
static bool take(struct stepper *stepper, const uint32_t *cells, unsigned cell, bool wide,
                 uint64_t *bits)
{
    if (stepper->effect.high_halves & BIT(cell)) {
        *bits = cells[cell - 1];
        return log_wide(stepper, bits, OPERATION_SHIFT_RIGHT, 0, 32);
    }
    *bits = cells[cell] | (wide ? (uint64_t)cells[cell + 1] << 32 : 0);
    return true;
}

/* Logs one element of the result. A left operand that is known is given a handle. */
static bool defer_element(struct stepper *stepper, const uint32_t *cells,
                          const struct recipe *recipe, unsigned cell, uint64_t *handle)
{
    const uint16_t handles = stepper->effect.handles;
    const bool right_is_handle = handles & BIT(recipe->right[cell]);
    uint64_t left = 0;
    uint64_t right = 0;
    bool logged = take(stepper, cells, recipe->left[cell], recipe->wide, &left) &&
                  take(stepper, cells, recipe->right[cell], recipe->wide, &right);
    if (!(handles & BIT(recipe->left[cell]))) {
        const uint64_t value = left;
        left = 0; /* the first step, since any will do */
        logged = logged && log_wide(stepper, &left, OPERATION_AND, 0, 0) &&
                 log_wide(stepper, &left, OPERATION_OR, 0, value);
    }
    const uint8_t form = (recipe->wide ? STEP_WIDE : 0) | (right_is_handle ? STEP_BOTH : 0);
    return logged &&
           tracker_log(stepper->tracker,
                       (struct replay_step){right, (uint32_t)left, recipe->operation, form, 0},
                       handle);
}

static bool defer_cells(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    uint32_t result[VECTOR_CELLS] = {0};
    uint32_t cells[ZERO_CELL + 1] = {0};
    struct recipe recipe;
    bool logged = recipe_of(instruction, &recipe);

    for (size_t word = 0; word < (size_t)2 * TAGGED_WORDS; word++) {
        const uint64_t value = step_operand_value(
            stepper, instruction->sources[word / TAGGED_WORDS], word % TAGGED_WORDS);
        memcpy(&cells[2 * word], &value, sizeof value);
    }
    for (unsigned cell = 0; cell < VECTOR_CELLS && logged; cell++) {
        uint64_t bits = cells[recipe.left[cell]];
        if (cell >= recipe.computed && !recipe_copies_word(&recipe, cell))
            logged = take(stepper, cells, recipe.left[cell], false, &bits);
        else if (cell < recipe.computed && !(recipe.wide && cell % 2 != 0))
            logged = defer_element(stepper, cells, &recipe, cell, &bits);
        result[cell] = (uint32_t)bits;
    }
    memcpy(stepper->state->registers.vector[instruction->target.number], result, sizeof result);
    return logged || step_fault(stepper, SIGKILL, 0);
}

bool step_deferred(struct stepper *stepper)
{
    switch (stepper->effect.deferred) {
    case DEFER_WIDENING:
        return defer_widening(stepper);
    case DEFER_CELLS:
        return defer_cells(stepper);
    default:
        return defer_arithmetic(stepper);
    }
}

void step_note_comparison(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    const uint64_t mask = low_bits(UINT64_C(8) * instruction->width);
    const uint64_t sides[] = {step_operand_value(stepper, instruction->left, 0) & mask,
                              step_operand_value(stepper, instruction->right, 0) & mask};
    const bool swapped = stepper->effect.form & STEP_SWAPPED;
    neighbours_add(comparisons_for(&stepper->tracker->comparisons, instruction, &stepper->effect),
                   sides[swapped], sides[!swapped]);
}
