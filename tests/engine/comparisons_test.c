#include "tests/unit/suites.h"
#include "vm/engine/tracking/comparisons.h"

enum { ROUNDS = 100000, COMPARISONS = 3 };

/* Near zero, or near the change of sign. */
static uint64_t near_an_edge(GRand *random, unsigned bits)
{
    return (random_below(random, 2) * BIT(bits - 1) + random_below(random, 41) - 20) &
           low_bits(bits);
}

/* All that a guarded comparison lets a program see. */
static unsigned order_of(uint64_t left, uint64_t right, unsigned bits)
{
    const uint64_t sign = BIT(bits - 1);
    left &= low_bits(bits);
    return (left == right ? 1U : 0) | (left < right ? 2U : 0) |
           ((left ^ sign) < (right ^ sign) ? 4U : 0);
}

START_TEST(a_guard_keeps_the_order_of_every_sum)
{
    GRand *random = g_rand_new_with_seed(1);
    unsigned roomy = 0;
    unsigned broken = 0;
    for (unsigned round = 0; round < ROUNDS; round++) {
        const unsigned bits = round % 2 ? 64 : 32;
        const unsigned way = COMPARED_IN_SUM | (bits == 64 ? COMPARED_WIDE : 0);
        const unsigned count = 1 + random_below(random, COMPARISONS);
        const uint64_t guess = random_word(random) & low_bits(bits);
        uint64_t sums[COMPARISONS];
        uint64_t others[COMPARISONS];
        struct comparisons comparisons;
        struct guard guard;
        comparisons_begin(&comparisons, (uint32_t[]){(uint32_t)guess, (uint32_t)(guess >> 32)}, 2);
        for (unsigned i = 0; i < count; i++) {
            sums[i] = near_an_edge(random, bits);
            others[i] = near_an_edge(random, bits);
            neighbours_add(&comparisons.of[0][way], sums[i], others[i]);
        }
        broken += !comparisons_guard(&comparisons, 0, way, &guard);
        roomy += guard.low < guess && guess < guard.high;
        for (unsigned i = 0; i < count; i++) {
            const unsigned order = order_of(sums[i], others[i], bits);
            broken += order_of(sums[i] + guard.low - guess, others[i], bits) != order;
            broken += order_of(sums[i] + guard.high - guess, others[i], bits) != order;
        }
    }
    g_rand_free(random);
    ck_assert_uint_eq(broken, 0);
    ck_assert_uint_gt(roomy, ROUNDS / 4);
}

SUITE(comparisons, a_guard_keeps_the_order_of_every_sum)
