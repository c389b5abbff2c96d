/* state/operation.h - arithmetic that a worker logs instead of doing, for the commit to replay. */
#ifndef ASCVM_STATE_OPERATION_H
#define ASCVM_STATE_OPERATION_H

#include "state/address.h"

enum operation {
    OPERATION_NONE,
    OPERATION_LOAD,  /* what the state held at address `other` when the segment began */
    OPERATION_STORE, /* of the value `other`, at the address that `earlier` gives, which is its
                        result */
    OPERATION_ADD,   /* left + (right << scale) + displacement */
    OPERATION_SUBTRACT,
    OPERATION_XOR,
    OPERATION_AND,
    OPERATION_OR,
    OPERATION_MULTIPLY,
    OPERATION_SHIFT_LEFT,
    OPERATION_SHIFT_RIGHT,
    OPERATION_SHIFT_SIGNED,
    OPERATION_ROTATE_LEFT,
    OPERATION_ROTATE_RIGHT,
    OPERATION_MIN,
    OPERATION_MAX,
    OPERATION_MIN_UNSIGNED,
    OPERATION_MAX_UNSIGNED,
    OPERATION_FLOAT_ADD,
    OPERATION_FLOAT_SUBTRACT,
    OPERATION_FLOAT_MULTIPLY,
    OPERATION_FLOAT_DIVIDE,
    OPERATION_FLOAT_MIN,
    OPERATION_FLOAT_MAX,
};

static inline bool operation_is_extreme(unsigned operation)
{
    return operation >= OPERATION_MIN && operation <= OPERATION_MAX_UNSIGNED;
}

/* The result of such an operation on integers of `width` bytes. */
static inline uint64_t extreme_of(unsigned operation, unsigned width, uint64_t left, uint64_t right)
{
    uint64_t mask = low_bits(UINT64_C(8) * width);
    uint64_t sign = operation < OPERATION_MIN_UNSIGNED ? BIT(8 * width - 1) : 0;
    bool less = ((left ^ sign) & mask) < ((right ^ sign) & mask);
    bool wants_less = operation == OPERATION_MIN || operation == OPERATION_MIN_UNSIGNED;
    return (less == wants_less ? left : right) & mask;
}

enum step_form {
    STEP_SCALE = 3,
    STEP_WIDE = 4,    /* 8 bytes, not 4 */
    STEP_SWAPPED = 8, /* `earlier` is the right operand */
    STEP_BOTH = 16,   /* `other` is a handle too */
    STEP_PAIR = 32,   /* with STEP_WIDE: two floats side by side */
};

/* One logged operation. A *handle* is the byte offset of a step in its log, and stands for that
 * step's result. */
struct replay_step {
    uint64_t other;
    uint32_t earlier; /* a handle */
    uint8_t operation;
    uint8_t form;
    int16_t displacement;
};

#endif
