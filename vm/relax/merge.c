#include "vm/relax/merge.h"

#include "state/sparse.h"

#include <string.h>

/* By the exponent in its last byte, which no count or small sum has. */
static bool looks_like_float(const uint8_t *word)
{
    const unsigned top = word[sizeof(uint64_t) - 1] & 0x7fU;
    return top >= 0x30 && top < 0x60;
}

static double float_at(const uint8_t *bytes, unsigned size)
{
    float narrow = 0;
    double wide = 0;
    memcpy(size == sizeof narrow ? (void *)&narrow : &wide, bytes, size);
    return size == sizeof narrow ? narrow : wide;
}

static void reduce_floats(const struct relaxed_item *item, const uint8_t *before,
                          const uint8_t *after, uint8_t *merged)
{
    const double earlier = float_at(merged, item->bytes);
    const double later = float_at(after, item->bytes);
    const double start = float_at(before, item->bytes);
    const double wide = item->operation == OPERATION_FLOAT_ADD ? earlier + (later - start)
                        : later < start                        ? MIN(earlier, later)
                                                               : MAX(earlier, later);
    const float narrow = (float)wide;
    memcpy(merged, item->bytes == sizeof narrow ? (const void *)&narrow : &wide, item->bytes);
}

static void reduce_integers(const struct relaxed_item *item, const uint8_t *before,
                            const uint8_t *after, uint8_t *merged)
{
    uint64_t start = 0;
    uint64_t later = 0;
    uint64_t value = 0;
    memcpy(&start, before, item->bytes);
    memcpy(&later, after, item->bytes);
    memcpy(&value, merged, item->bytes);
    /* Whether an extreme is a minimum or a maximum shows in which way it has moved. */
    const unsigned least =
        item->operation >= OPERATION_MIN_UNSIGNED ? OPERATION_MIN_UNSIGNED : OPERATION_MIN;
    const unsigned extreme = least + (extreme_of(least, item->bytes, start, later) == start);
    value = item->operation == OPERATION_ADD   ? value + later - start
            : item->operation == OPERATION_XOR ? value ^ later ^ start
            : item->operation == OPERATION_AND ? value & later
            : item->operation == OPERATION_OR  ? value | later
                                               : extreme_of(extreme, item->bytes, value, later);
    memcpy(merged, &value, item->bytes);
}

/* For a word that both chunks have changed. Parts of two values would not make a whole, so it is
 * taken apart no further than the stores at that place are wide. */
static bool merge_word(const struct relaxed_plan *plan, guest_addr address, const uint8_t *before,
                       const uint8_t *after, uint8_t *merged)
{
    for (size_t at = 0, size = 0; at < sizeof(uint64_t); at += size) {
        const struct relaxed_item *item =
            relaxed_plan_item(plan, address + at, looks_like_float(after));
        size = item ? item->bytes : plan->narrowest_store;
        size = at % size == 0 ? size : 1;
        if (memcmp(before + at, after + at, size) == 0)
            continue;
        if (memcmp(before + at, merged + at, size) == 0 || (item && item->kind != ITEM_REDUCTION))
            memcpy(merged + at, after + at, size);
        else if (!item || size != item->bytes)
            return false;
        else if (item->operation >= OPERATION_FLOAT_ADD)
            reduce_floats(item, before + at, after + at, merged + at);
        else
            reduce_integers(item, before + at, after + at, merged + at);
    }
    return true;
}

bool relaxed_merge(const struct relaxed_plan *plan, guest_addr address, size_t size,
                   const uint8_t *before, const uint8_t *after, uint8_t *merged)
{
    const size_t word = sizeof(uint64_t);
    for (size_t at = 0; at < size; at += word) {
        if (memcmp(before + at, after + at, word) == 0)
            continue;
        if (memcmp(before + at, merged + at, word) == 0)
            memcpy(merged + at, after + at, word);
        else if (!merge_word(plan, address + at, before + at, after + at, merged + at))
            return false;
    }
    return true;
}

/* A carry flag or a value on the x87 stack is never taken for a reduction. */
static bool hands_on_other_state(const struct relaxed_plan *plan, const struct registers *before,
                                 const struct registers *after)
{
    return ((plan->needed & BIT(IN_FLAGS)) &&
            memcmp(before->flags, after->flags, sizeof before->flags) != 0) ||
           (before->x87.tags != 0 &&
            memcmp(before->x87.stack, after->x87.stack,
                   (size_t)__builtin_popcount(before->x87.tags) * sizeof *before->x87.stack) != 0);
}

bool relaxed_merge_registers(const struct relaxed_plan *plan, const struct registers *before,
                             const struct registers *after, struct registers *merged)
{
    const struct registers earlier = *merged;
    if (hands_on_other_state(plan, before, &earlier))
        return false;
    *merged = *after;
    merged->mxcsr |= earlier.mxcsr & MXCSR_STICKY;
    for (unsigned place = 0; place < IN_FLAGS; place++) {
        const guest_addr address = place_address(place);
        const size_t offset = address - REGISTER_PAGE;
        const size_t size = place < GPR_COUNT ? sizeof(uint64_t) : VECTOR_BYTES;
        const struct relaxed_item *item = relaxed_plan_item(plan, address, false);
        const uint8_t *start = (const uint8_t *)before + offset;
        const uint8_t *first = (const uint8_t *)&earlier + offset;
        const uint8_t *second = (const uint8_t *)after + offset;
        uint8_t *target = (uint8_t *)merged + offset;
        if (memcmp(start, first, size) == 0 || (item && item->kind == ITEM_INDUCTION))
            continue;
        if (!item && (plan->needed & BIT(place)))
            return false;
        if (item || (!(plan->overwritten & BIT(place)) && memcmp(start, second, size) == 0))
            memcpy(target, first, size);
        if (item && !relaxed_merge(plan, address, size, start, second, target))
            return false;
    }
    return true;
}

bool relaxed_differs(const struct relaxed_plan *plan, guest_addr address, size_t size,
                     const uint8_t *one, const uint8_t *other)
{
    for (size_t at = 0; at < size; at += LINE_BYTES)
        FOR_EACH_BIT(byte, line_differences(one + at, other + at))
            if (!relaxed_plan_item(plan, address + at + byte, false))
                return true;
    return false;
}
