#include "cache/replay.h"

#include <emmintrin.h>

enum { MXCSR_MASKS = 0x1f80 };

static uint64_t integer_result(const struct replay_step *step, uint64_t left, uint64_t right)
{
    unsigned bits = step->form & STEP_WIDE ? 64 : 32;
    unsigned count = (unsigned)right & (bits - 1);
    uint64_t value = left & low_bits(bits);
    switch (step->operation) {
    case OPERATION_STORE:
        return left;
    case OPERATION_ADD:
        return left + (right << (step->form & STEP_SCALE)) + (uint64_t)(int64_t)step->displacement;
    case OPERATION_SUBTRACT:
        return left - right;
    case OPERATION_XOR:
        return left ^ right;
    case OPERATION_AND:
        return left & right;
    case OPERATION_OR:
        return left | right;
    case OPERATION_MULTIPLY:
        return left * right;
    case OPERATION_SHIFT_LEFT:
        return left << count;
    case OPERATION_SHIFT_RIGHT:
        return value >> count;
    case OPERATION_SHIFT_SIGNED:
        return (uint64_t)(sign_extend(left, bits) >> count);
    case OPERATION_ROTATE_LEFT:
        return value << count | value >> (-count & (bits - 1));
    case OPERATION_ROTATE_RIGHT:
        return value >> count | value << (-count & (bits - 1));
    default:
        return extreme_of(step->operation, bits / 8, left, right);
    }
}

/* Written as assembly so that the compiler neither reorders it nor moves it across MXCSR. */
#define COMPUTE(name)                                                                              \
    if (step->form & STEP_PAIR)                                                                    \
        __asm__ volatile(name "ps %1, %0" : "+x"(left) : "x"(right));                              \
    else if (step->form & STEP_WIDE)                                                               \
        __asm__ volatile(name "sd %1, %0" : "+x"(left) : "x"(right));                              \
    else                                                                                           \
        __asm__ volatile(name "ss %1, %0" : "+x"(left) : "x"(right));                              \
    return left

static __m128i float_result(const struct replay_step *step, __m128i left, __m128i right)
{
    switch (step->operation) {
    case OPERATION_FLOAT_ADD:
        COMPUTE("add");
    case OPERATION_FLOAT_SUBTRACT:
        COMPUTE("sub");
    case OPERATION_FLOAT_MULTIPLY:
        COMPUTE("mul");
    case OPERATION_FLOAT_DIVIDE:
        COMPUTE("div");
    case OPERATION_FLOAT_MIN:
        COMPUTE("min");
    default:
        COMPUTE("max");
    }
}

static bool is_nan(bool wide, uint64_t bits)
{
    return wide ? bits << 1 > UINT64_C(0xffe0000000000000)
                : (uint32_t)(bits << 1) > UINT32_C(0xff000000);
}

static bool are_different_nans(bool wide, uint64_t left, uint64_t right)
{
    return is_nan(wide, left) && is_nan(wide, right) &&
           (wide ? left != right : (uint32_t)left != (uint32_t)right);
}

/* In both words, so that the idle one raises no exception of its own. */
static __m128i to_vector(uint64_t bits)
{
    return _mm_set1_epi64x((long long)bits);
}

/* A plain running sum is the common case, and this keeps it in a register. Returns the index of
 * the first step that is not part of it. */
static size_t run_sum(const struct replay_step *steps, size_t index, size_t count,
                      uint64_t *results)
{
    __m128i sum = to_vector(results[index - 1]);
    for (; index < count; index++) {
        const struct replay_step *step = &steps[index];
        if (step->operation != OPERATION_FLOAT_ADD || (step->form & ~STEP_SWAPPED) != STEP_WIDE ||
            step->earlier != (index - 1) * sizeof *step || is_nan(true, step->other))
            break;
        __asm__ volatile("addsd %1, %0" : "+x"(sum) : "m"(step->other));
        _mm_storel_epi64((__m128i *)&results[index], sum);
    }
    return index;
}

static bool run_step(const struct replay_step *step, const struct state *state,
                     const uint64_t *results, uint64_t *result)
{
    if (step->operation == OPERATION_LOAD) {
        unsigned size = replay_step_width(step);
        *result = state_value(state, step->other, size);
        return state_bytes(state, step->other, size, PAGE_READ) != NULL;
    }
    uint64_t earlier = results[step->earlier / sizeof *step];
    uint64_t other =
        step->form & STEP_BOTH ? results[(uint32_t)step->other / sizeof *step] : step->other;
    uint64_t left = step->form & STEP_SWAPPED ? other : earlier;
    uint64_t right = step->form & STEP_SWAPPED ? earlier : other;
    if (step->operation < OPERATION_FLOAT_ADD) {
        *result = integer_result(step, left, right);
        return true;
    }
    *result = (uint64_t)_mm_cvtsi128_si64(float_result(step, to_vector(left), to_vector(right)));
    if (step->form & STEP_PAIR)
        return !are_different_nans(false, left, right) &&
               !are_different_nans(false, left >> 32, right >> 32);
    return !are_different_nans(step->form & STEP_WIDE, left, right);
}

enum replay_outcome replay_run(const struct replay_step *steps, size_t count,
                               const struct state *state, uint64_t quiet_exceptions,
                               uint64_t *results)
{
    if (count == 0)
        return REPLAY_DONE;
    if ((state->registers.mxcsr & MXCSR_MASKS) != MXCSR_MASKS)
        return REPLAY_REFUSED;

    unsigned host_mxcsr = _mm_getcsr();
    bool exact = true;
    bool stores = false;
    _mm_setcsr(state->registers.mxcsr & ~MXCSR_STICKY);
    for (size_t i = 0; i < count && exact; i = run_sum(steps, i + 1, count, results)) {
        exact = run_step(&steps[i], state, results, &results[i]);
        stores |= steps[i].operation == OPERATION_STORE;
    }
    unsigned raised = _mm_getcsr() & MXCSR_STICKY;
    _mm_setcsr(host_mxcsr);
    if (!exact || (raised & ~quiet_exceptions) != 0)
        return REPLAY_REFUSED;
    return stores ? REPLAY_LEAVES_STORES : REPLAY_DONE;
}

void replay_fold_extreme(struct flow *flow, const struct replay_step *steps)
{
    const struct replay_step *step = &steps[flow->operand / sizeof *step];
    const unsigned operation = step->operation;
    uint64_t operand = step->other;
    if (!operation_is_extreme(operation) && operation != OPERATION_LOAD)
        return;
    for (; step->operation != OPERATION_LOAD; step = &steps[step->earlier / sizeof *step]) {
        if (step->operation != operation || (step->form & STEP_BOTH) ||
            replay_step_width(step) != flow->width)
            return;
        operand = extreme_of(operation, flow->width, operand, step->other);
    }
    flow->kind = operation == OPERATION_LOAD ? FLOW_COPY : operation - OPERATION_MIN + FLOW_MIN;
    flow->source = step->other;
    flow->operand = operation == OPERATION_LOAD ? 0 : operand;
}

static bool is_source(const struct entry_parts *parts, guest_addr address)
{
    for (size_t i = 0; i < parts->flow_count; i++)
        if (parts->flows[i].source == address)
            return true;
    return false;
}

bool replay_is_needed(const struct entry_parts *parts)
{
    for (size_t i = 0; i < parts->flow_count; i++)
        if (parts->flows[i].kind == FLOW_REPLAY)
            return true;
    for (const struct replay_step *step = parts->steps; step < parts->steps + parts->step_count;
         step++)
        if (step->operation >= OPERATION_FLOAT_ADD || step->operation == OPERATION_STORE ||
            (step->operation == OPERATION_LOAD && !is_register_address(step->other) &&
             !is_source(parts, step->other)))
            return true;
    return false;
}
