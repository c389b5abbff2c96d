#include "vm/engine/tracking/comparisons.h"

void comparisons_begin(struct comparisons *comparisons, const uint32_t *source_values,
                       unsigned source_count)
{
    const struct extremes none = {UINT64_MAX, 0};
    for (unsigned source = 0; source < source_count; source++) {
        for (unsigned way = 0; way < WAYS_TO_COMPARE; way++) {
            const uint64_t high = way & COMPARED_WIDE ? source_values[source | 1] : 0;
            const uint64_t guess = source_values[source] | high << 32;
            comparisons->of[source][way] = (struct neighbours){guess, guess, none, none};
        }
    }
}

struct neighbours *comparisons_for(struct comparisons *comparisons,
                                   const struct instruction *instruction,
                                   const struct flow_effect *effect)
{
    return &comparisons->of[effect->source][(instruction->width == 8 ? COMPARED_WIDE : 0) |
                                            (instruction->vectors != 0 ? COMPARED_AS_FLOAT : 0) |
                                            (effect->compares_sum ? COMPARED_IN_SUM : 0)];
}

static void widen(struct extremes *extremes, uint64_t value)
{
    *extremes = (struct extremes){MIN(extremes->least, value), MAX(extremes->greatest, value)};
}

void neighbours_add(struct neighbours *neighbours, uint64_t own, uint64_t other)
{
    widen(&neighbours->differences, other - own);
    widen(&neighbours->sums, own);
}

/* The bit patterns around `guess` whose order is that of their values, and which all compare alike
 * with any value outside: integers of its sign, or normal and infinite floats of its sign. */
static struct guard zone_around(uint64_t guess, unsigned way)
{
    const unsigned width = way & COMPARED_WIDE ? 8 : 4;
    const uint64_t magnitudes = low_bits(8 * width - 1);
    const uint64_t least_normal = BIT(width == 8 ? 52 : 23);
    uint64_t sign = guess & ~magnitudes;
    struct guard zone = {.low = sign, .high = sign | magnitudes, .width = width};
    if (way & COMPARED_AS_FLOAT) {
        zone.low |= least_normal;
        zone.high &= ~(least_normal - 1);
    }
    if (guess < zone.low || guess > zone.high)
        zone.low = zone.high = guess;
    return zone;
}

bool comparisons_guard(const struct comparisons *comparisons, unsigned source, unsigned way,
                       struct guard *guard)
{
    const struct neighbours *neighbours = &comparisons->of[source][way];
    const struct extremes differences = neighbours->differences;
    const uint64_t guess = neighbours->guess;
    if (differences.least > differences.greatest)
        return false;
    *guard = zone_around(guess, way);
    uint64_t fall = MIN(guess - guard->low, ~differences.greatest);
    uint64_t rise = MIN(guard->high - guess, differences.least - 1);
    bool is_fixed = differences.least == 0;
    /* Sums move with the source, and must not change their sign either. */
    if (way & COMPARED_IN_SUM) {
        const struct guard zone = zone_around(neighbours->sums.least, way);
        is_fixed |= neighbours->sums.greatest > zone.high;
        fall = MIN(fall, neighbours->sums.least - zone.low);
        rise = MIN(rise, zone.high - neighbours->sums.greatest);
    }
    guard->low = guess - (is_fixed ? 0 : fall);
    guard->high = guess + (is_fixed ? 0 : rise);
    return true;
}
