/* vm/engine/stepper/carried.c - steps the instructions that use a carried value. */
#include "vm/engine/stepper/stepper.h"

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
    for (size_t word = 0; word <= instruction->packed; word++) {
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
    memcpy(target, handles, instruction->packed ? sizeof handles : instruction->width);
    return true;
}

bool step_deferred(struct stepper *stepper)
{
    return stepper->effect.deferred == DEFER_WIDENING ? defer_widening(stepper)
                                                      : defer_arithmetic(stepper);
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
