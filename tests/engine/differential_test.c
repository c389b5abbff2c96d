/* Random instruction sequences on the processor, the stepper and both engines, tracked and not.
 * SEQUENCES in the environment asks for more of them. */
#include "tests/engine/runners.h"
#include "tests/unit/suites.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_SEQUENCES = 6000, MAX_REPORTS = 12 };

static unsigned differences;

static uint32_t sequence_count(void)
{
    const char *asked = getenv("SEQUENCES");
    return asked ? (uint32_t)strtoul(asked, NULL, 10) : USUAL_SEQUENCES;
}

static void report(uint32_t seed, const char *what)
{
    static struct sequence sequence;
    if (differences++ >= MAX_REPORTS)
        return;
    sequence_generate(&sequence, seed);
    g_autofree char *listing = sequence_listing(&sequence);
    (void)fprintf(stderr, "seed %u differs in %s: %s\n", seed, what, listing);
}

static void compare(uint32_t seed, const struct ending *expected, const struct ending *found)
{
    const uint8_t *a = (const uint8_t *)&expected->registers;
    const uint8_t *b = (const uint8_t *)&found->registers;
    size_t offset = 0;
    while (offset < sizeof expected->registers && a[offset] == b[offset])
        offset++;
    g_autofree char *name = registers_name(offset);
    if (expected->signal != found->signal)
        report(seed, "the signal");
    else if (expected->instructions != 0 && expected->instructions != found->instructions)
        report(seed, "the instruction count");
    else if (offset < sizeof expected->registers)
        report(seed, name);
    else if (expected->data_hash != found->data_hash)
        report(seed, "memory");
}

static void compare_runners(enum runner oracle, enum runner tested, enum course course)
{
    const uint32_t count = sequence_count() / (course == TO_THE_END ? 1 : 4);
    const struct outcome *expected = run_sequences(oracle, course, count);
    const struct outcome *found = run_sequences(tested, course, count);
    uint32_t faults = 0;
    for (uint32_t seed = 0; seed < count; seed++) {
        compare(seed, &expected[seed].ending, &found[seed].ending);
        faults += expected[seed].ending.signal != 0;
    }
    ck_assert_uint_eq(differences, 0);
    ck_assert_uint_gt(faults, 0);
    ck_assert_uint_lt(faults, count / 3);
}

START_TEST(the_stepper_matches_the_processor)
{
    compare_runners(ON_HARDWARE, ON_STEPPER, TO_THE_END);
}

START_TEST(batches_match_the_stepper)
{
    compare_runners(ON_STEPPER, ON_STEPPER_IN_BATCHES, TO_THE_END);
}

START_TEST(the_native_engine_matches_the_stepper)
{
    compare_runners(ON_STEPPER, ON_NATIVE, TO_THE_END);
    compare_runners(ON_STEPPER, ON_NATIVE, TO_AN_EXACT_STOP);
}

START_TEST(unicorn_matches_the_stepper)
{
    compare_runners(ON_STEPPER, ON_UNICORN, TO_THE_END);
    compare_runners(ON_STEPPER, ON_UNICORN, TO_AN_EXACT_STOP);
}

static const struct outcome *check_entries(enum runner runner)
{
    const struct outcome *outcomes = run_sequences(runner, TO_THE_END, sequence_count());
    uint32_t entries = 0;
    uint32_t with_flows = 0;
    uint32_t with_replays = 0;
    uint32_t with_guards = 0;
    uint32_t with_extremes = 0;
    uint32_t with_vector_replays = 0;
    uint32_t with_stores = 0;
    uint32_t with_upper_halves = 0;
    uint32_t with_pairs = 0;
    uint32_t reductions = 0;
    for (uint32_t seed = 0; seed < sequence_count(); seed++) {
        if (!outcomes[seed].has_entry)
            continue;
        compare(seed, &outcomes[seed].expected, &outcomes[seed].ending);
        entries++;
        with_flows += outcomes[seed].flow_count > 0;
        with_replays += outcomes[seed].step_count > 4;
        with_guards += outcomes[seed].guard_count > 0;
        with_extremes += outcomes[seed].folds_extreme;
        with_vector_replays += outcomes[seed].replays_vector;
        with_upper_halves += outcomes[seed].replays_upper_half;
        with_pairs += outcomes[seed].replays_pairs;
        reductions += sequence_is_reduction(seed) && outcomes[seed].step_count > 4;
        with_stores += outcomes[seed].replays_store;
    }
    ck_assert_uint_eq(differences, 0);
    ck_assert_uint_gt(entries, sequence_count() / 2);
    ck_assert_uint_gt(with_flows, sequence_count() / 20);
    ck_assert_uint_gt(with_replays, sequence_count() / 200);
    ck_assert_uint_gt(with_guards, sequence_count() / 100);
    ck_assert_uint_gt(with_extremes, 0);
    ck_assert_uint_gt(with_vector_replays, 0);
    ck_assert_uint_gt(with_stores, sequence_count() / 200);
    ck_assert(with_upper_halves > sequence_count() / 400 || !__builtin_cpu_supports("avx2"));
    ck_assert_uint_gt(with_pairs, sequence_count() / 400);
    ck_assert_uint_gt(reductions, sequence_count() / 80);
    return outcomes;
}

static void compare_sets(const struct outcome *native, const struct outcome *unicorn)
{
    for (uint32_t seed = 0; seed < sequence_count(); seed += 2) {
        if (!native[seed].has_entry || !unicorn[seed].has_entry)
            continue;
        if (native[seed].read_set_hash != unicorn[seed].read_set_hash)
            report(seed, "the read set");
        /* Bytes written back as they were read may be left out. */
        else if (native[seed].write_set_hash != unicorn[seed].write_set_hash)
            report(seed, "the write set");
    }
    ck_assert_uint_eq(differences, 0);
}

START_TEST(entries_hold_for_every_state_that_they_accept)
{
    const struct outcome *native = check_entries(TRACKED_NATIVE);
    compare_sets(native, check_entries(TRACKED_NATIVE_POLLING));
    compare_sets(native, check_entries(TRACKED_UNICORN));
    compare_sets(native, check_entries(TRACKED_UNICORN_WITH_HOOKS));
}

SUITE(differential, the_stepper_matches_the_processor, batches_match_the_stepper,
      the_native_engine_matches_the_stepper, unicorn_matches_the_stepper,
      entries_hold_for_every_state_that_they_accept)
