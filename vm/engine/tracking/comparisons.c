#include "vm/engine/tracking/comparisons.h"

void comparisons_begin(struct comparisons *comparisons, const uint32_t source_values[MAX_SOURCES])
{
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        for (unsigned way = 0; way < WAYS_TO_COMPARE; way++) {
            uint64_t high = way & COMPARED_WIDE ? source_values[source | 1] : 0;
            comparisons->of[source][way] =
                (struct neighbours){source_values[source] | high << 32, UINT64_MAX, 0};
        }
    }
}

struct neighbours *comparisons_for(struct comparisons *comparisons,
                                   const struct instruction *instruction, unsigned source)
{
    return &comparisons->of[source][(instruction->width == 8 ? COMPARED_WIDE : 0) |
                                    (instruction->vectors != 0 ? COMPARED_AS_FLOAT : 0)];
}

void neighbours_add(struct neighbours *neighbours, uint64_t other)
{
    neighbours->least_difference = MIN(neighbours->least_difference, other - neighbours->guess);
    neighbours->greatest_difference =
        MAX(neighbours->greatest_difference, other - neighbours->guess);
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
    const uint64_t guess = neighbours->guess;
    bool met_equal = neighbours->least_difference == 0;
    if (neighbours->least_difference > neighbours->greatest_difference)
        return false;
    *guard = zone_around(guess, way);
    guard->low =
        guess - (met_equal ? 0 : MIN(guess - guard->low, ~neighbours->greatest_difference));
    guard->high =
        guess + (met_equal ? 0 : MIN(guard->high - guess, neighbours->least_difference - 1));
    return true;
}
