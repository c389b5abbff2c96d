#include "cache/cache.h"
#include "cache/replay.h"
#include "cache/stitch.h"
#include "tests/unit/suites.h"

#include <math.h>
#include <string.h>

#define HEAD UINT64_C(0x400000)
#define INPUT UINT64_C(0x500000)
#define OUTPUT UINT64_C(0x600000)
#define TABLE UINT64_C(0x700000)
#define TARGET UINT64_C(0x800000)
#define COUNTER REGISTER_ADDRESS(gpr[RBX])

enum { LENGTH = 1000, CELLS = 6 };

static struct state new_state(void)
{
    struct state state = {.memory = memory_create(false, NULL)};
    registers_reset(&state.registers);
    state.registers.rip = HEAD;
    for (guest_addr page = INPUT; page <= TARGET; page += MIB(1))
        memory_map(state.memory, page_range(page), PAGE_WRITE);
    memory_freeze(state.memory);
    return state;
}

static struct entry *make_entry(const GArray *equal, const GArray *write, struct entry_parts parts)
{
    parts.header.start_rip = parts.header.end_rip = HEAD;
    parts.equal = sparse_of(equal);
    parts.write = sparse_of(write);
    return entry_create(&parts);
}

/* Reads rbx, a byte of INPUT and all of TABLE; counts rbx, writes OUTPUT, and folds into TARGET. */
static struct entry *counting_entry(const struct state *state, uint64_t counter, uint64_t steps)
{
    const struct range table = page_range(TABLE);
    const struct flow flow = {REGISTER_ADDRESS(gpr[RCX]), TARGET, 5, FLOW_ADD, 4};
    g_autoptr(GArray) equal = sparse_create();
    g_autoptr(GArray) write = sparse_create();
    sparse_set(equal, COUNTER, 8, counter);
    sparse_set(equal, INPUT + 3, 1, 0);
    sparse_set(write, COUNTER, 8, counter + steps);
    sparse_set(write, OUTPUT + 63, 2, 0x0201);
    return make_entry(equal, write,
                      (struct entry_parts){.header = {.instructions = steps * LENGTH,
                                                      .epoch = memory_epoch(state->memory)},
                                           .pages = &table,
                                           .page_count = 1,
                                           .flows = &flow,
                                           .flow_count = 1});
}

static bool apply(const struct entry *entry, struct state *state)
{
    g_autoptr(GArray) scratch = g_array_new(false, false, sizeof(uint64_t));
    return entry_apply(entry, state, scratch);
}

static enum verdict verdict_on(const struct entry *entry, const struct state *state)
{
    guest_addr where = 0;
    return entry_check(entry, state, LENGTH, &where);
}

START_TEST(an_entry_applies_its_effects)
{
    struct state state = new_state();
    struct entry *entry = counting_entry(&state, 0, 1);
    state.registers.gpr[RCX] = UINT32_MAX;
    memory_write(state.memory, INPUT + 4, "x", 1);
    ck_assert_int_eq(verdict_on(entry, &state), VERDICT_VALID);
    ck_assert(apply(entry, &state));
    ck_assert_uint_eq(state.registers.gpr[RBX], 1);
    ck_assert_uint_eq(state_value(&state, OUTPUT + 62, 4), 0x020100);
    ck_assert_uint_eq(state_value(&state, TARGET, 8), 4);
    entry_unref(entry);
    memory_destroy(state.memory);
}

START_TEST(each_broken_condition_is_refused)
{
    static const struct {
        guest_addr address;
        int permissions; /* -1 writes a byte instead */
        enum verdict verdict;
    } cases[] = {
        {COUNTER + 7, -1, VERDICT_VALUE_DIFFERS}, {INPUT + 3, -1, VERDICT_VALUE_DIFFERS},
        {TABLE + 99, -1, VERDICT_PAGE_CHANGED},   {TABLE, 0, VERDICT_PAGE_CHANGED},
        {INPUT, PAGE_READ, VERDICT_NO_ACCESS},    {OUTPUT, PAGE_READ, VERDICT_NO_ACCESS},
        {TARGET, PAGE_READ, VERDICT_NO_ACCESS},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct state state = new_state();
        struct entry *entry = counting_entry(&state, 0, 1);
        guest_addr where = 0;
        ck_assert_int_eq(entry_check(entry, &state, LENGTH - 1, &where), VERDICT_PAST_HORIZON);
        if (cases[i].permissions < 0)
            *state_writable(&state, cases[i].address, 1) = 1;
        else
            memory_protect(state.memory, page_range(cases[i].address),
                           (unsigned)cases[i].permissions);
        ck_assert_int_eq(verdict_on(entry, &state), cases[i].verdict);
        entry_unref(entry);
        memory_destroy(state.memory);
    }
}

static uint64_t bits_of(double number)
{
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

/* Replays rax = rax + first + second, and says whether that was accepted. */
static bool replay_sum(struct state *state, double start, double first, double second,
                       uint64_t quiet)
{
    const guest_addr rax = REGISTER_ADDRESS(gpr[RAX]);
    const struct replay_step steps[] = {
        {rax, 0, OPERATION_LOAD, STEP_WIDE, 0},
        {bits_of(first), 0, OPERATION_FLOAT_ADD, STEP_WIDE, 0},
        {bits_of(second), sizeof *steps, OPERATION_FLOAT_ADD, STEP_WIDE, 0}};
    const struct flow flow = {rax, rax, 2 * sizeof *steps, FLOW_REPLAY, 8};
    struct entry *entry = entry_create(&(struct entry_parts){.header.quiet_exceptions = quiet,
                                                             .flows = &flow,
                                                             .flow_count = 1,
                                                             .steps = steps,
                                                             .step_count = 3});
    state->registers.gpr[RAX] = bits_of(start);
    bool applied = apply(entry, state);
    entry_unref(entry);
    return applied;
}

START_TEST(a_replay_keeps_order_rounding_and_flags)
{
    const uint64_t inexact = 0x20;
    const uint32_t upward = 0x4000;
    struct state state = new_state();
    ck_assert(replay_sum(&state, 1e16, 1, 1, inexact) && state.registers.gpr[RAX] == bits_of(1e16));
    ck_assert(replay_sum(&state, -0.0, -0.0, -0.0, 0) && state.registers.gpr[RAX] == bits_of(-0.0));
    ck_assert(!replay_sum(&state, 1e308, 1e308, 1, inexact) &&
              state.registers.gpr[RAX] == bits_of(1e308));
    ck_assert(!replay_sum(&state, NAN, 1, -NAN, MXCSR_STICKY));
    state.registers.mxcsr |= upward;
    ck_assert(replay_sum(&state, 1e16, 1, 1, inexact) &&
              state.registers.gpr[RAX] == bits_of(1e16 + 4));
    const uint32_t overflow_mask = 0x400;
    state.registers.mxcsr &= ~overflow_mask;
    ck_assert(!replay_sum(&state, 1, 1, 1, MXCSR_STICKY));
    memory_destroy(state.memory);
}

/* Of an entry that reads TABLE whole, and stores 8 bytes wherever rax points. */
static bool replay_store(struct state *state, guest_addr place)
{
    const struct range table = page_range(TABLE);
    const struct replay_step steps[] = {
        {REGISTER_ADDRESS(gpr[RAX]), 0, OPERATION_LOAD, STEP_WIDE, 0},
        {UINT64_MAX, 0, OPERATION_STORE, STEP_WIDE, 0}};
    struct entry *entry = entry_create(
        &(struct entry_parts){.pages = &table, .page_count = 1, .steps = steps, .step_count = 2});
    state->registers.gpr[RAX] = place;
    const bool applied = apply(entry, state);
    entry_unref(entry);
    return applied;
}

START_TEST(a_replayed_store_lands_only_where_it_may)
{
    struct state state = new_state();
    memory_map(state.memory, page_range(HEAD), PAGE_READ);
    memory_map(state.memory, page_range(TABLE - 1), PAGE_WRITE);
    ck_assert(replay_store(&state, TABLE - 8) && state_value(&state, TABLE - 8, 8) == UINT64_MAX);
    const guest_addr refused[] = {TABLE - 7, TABLE + 64, OUTPUT + PAGE_BYTES - 7, HEAD,
                                  0,         COUNTER,    UINT64_MAX - 3};
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        ck_assert_msg(!replay_store(&state, refused[i]), "store %zu was made", i);
    ck_assert_uint_eq(state_value(&state, TABLE, 1) + state.registers.gpr[RBX], 0);
    memory_destroy(state.memory);
}

START_TEST(the_low_half_of_a_maximum_is_no_maximum)
{
    const struct replay_step steps[] = {{COUNTER, 0, OPERATION_LOAD, STEP_WIDE, 0},
                                        {BIT(32), 0, OPERATION_MAX, STEP_WIDE, 0}};
    struct flow whole = {COUNTER, OUTPUT, sizeof *steps, FLOW_REPLAY, 8};
    struct flow half = {COUNTER, OUTPUT, sizeof *steps, FLOW_REPLAY, 4};
    replay_fold_extreme(&whole, steps);
    replay_fold_extreme(&half, steps);
    ck_assert_uint_eq(whole.kind, FLOW_MAX);
    ck_assert_uint_eq(half.kind, FLOW_REPLAY);
}

/* Over a few cells with tiny values, so that conditions often hold. */
static struct entry *random_entry(GRand *random)
{
    g_autoptr(GArray) equal = sparse_create();
    g_autoptr(GArray) write = sparse_create();
    struct flow flows[CELLS];
    struct guard guards[CELLS];
    size_t guard_count = 0;
    size_t flow_count = 0;
    for (guest_addr cell = INPUT; cell < INPUT + CELLS * sizeof(uint32_t);
         cell += sizeof(uint32_t)) {
        static const uint32_t kinds[] = {FLOW_COPY, FLOW_ADD, FLOW_XOR, FLOW_MAX};
        unsigned effect = random_below(random, 8);
        if (random_below(random, 8) == 0)
            guards[guard_count++] =
                (struct guard){cell, random_below(random, 2), 1 + random_below(random, 2), 4};
        if (random_below(random, 4) == 0)
            sparse_set(equal, cell, 4, random_below(random, 2));
        if (effect < G_N_ELEMENTS(kinds))
            flows[flow_count++] =
                (struct flow){INPUT + sizeof(uint32_t) * random_below(random, CELLS), cell,
                              effect == FLOW_COPY ? 0 : random_below(random, 4), kinds[effect], 4};
        else if (effect == 4)
            sparse_set(write, cell, 1 + 3 * random_below(random, 2), random_below(random, 2));
    }
    return make_entry(equal, write,
                      (struct entry_parts){.header.instructions = 1,
                                           .guards = guards,
                                           .guard_count = guard_count,
                                           .flows = flows,
                                           .flow_count = flow_count});
}

START_TEST(a_stitched_entry_equals_its_parts)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(4);
    struct state state = new_state();
    uint32_t *cells = (uint32_t *)state_writable(&state, INPUT, CELLS * sizeof *cells);
    int compared = 0;
    for (int round = 0; round < 40000; round++) {
        struct entry *first = random_entry(random);
        struct entry *second = random_entry(random);
        struct entry *joined = entry_stitch(first, second);
        uint32_t start[CELLS];
        uint32_t expected[CELLS];
        for (size_t i = 0; i < CELLS; i++)
            cells[i] = start[i] = random_below(random, 2);
        bool valid = verdict_on(first, &state) == VERDICT_VALID && apply(first, &state) &&
                     verdict_on(second, &state) == VERDICT_VALID && apply(second, &state);
        memcpy(expected, cells, sizeof expected);
        memcpy(cells, start, sizeof start);
        if (joined)
            ck_assert((verdict_on(joined, &state) == VERDICT_VALID) == valid);
        if (joined && valid) {
            ck_assert(apply(joined, &state) && joined->header.instructions == 2);
            ck_assert_mem_eq(cells, expected, sizeof expected);
            compared++;
        }
        entry_unref(first);
        entry_unref(second);
        entry_unref(joined);
    }
    ck_assert_int_gt(compared, 100);
    memory_destroy(state.memory);
}

static void insert(struct cache *cache, struct entry *entry)
{
    cache_insert(cache, entry, NULL, 0);
    entry_unref(entry);
}

START_TEST(the_cache_finds_the_longest_and_evicts_the_stalest)
{
    const uint64_t limit = KIB(64);
    struct state state = new_state();
    struct cache *cache = cache_create(limit);
    insert(cache, counting_entry(&state, 0, 3));
    insert(cache, counting_entry(&state, 0, 1));
    for (uint64_t counter = 1; counter < 1000; counter++) {
        insert(cache, counting_entry(&state, counter, 1));
        ck_assert_uint_le(cache_size_bytes(cache), limit);
        ck_assert_uint_eq(cache_lookup(cache, &state, UINT64_MAX)->header.instructions,
                          UINT64_C(3) * LENGTH);
        ck_assert_uint_eq(cache_lookup(cache, &state, UINT64_C(2) * LENGTH)->header.instructions,
                          LENGTH);
    }
    state.registers.gpr[RBX] = 1;
    ck_assert_ptr_null(cache_lookup(cache, &state, UINT64_MAX));
    state.registers.gpr[RBX] = 999;
    ck_assert_ptr_nonnull(cache_lookup(cache, &state, UINT64_MAX));
    state.registers.rip++;
    ck_assert_ptr_null(cache_lookup(cache, &state, UINT64_MAX));
    cache_destroy(cache);
    memory_destroy(state.memory);
}

SUITE(cache, an_entry_applies_its_effects, each_broken_condition_is_refused,
      a_replay_keeps_order_rounding_and_flags, a_replayed_store_lands_only_where_it_may,
      the_low_half_of_a_maximum_is_no_maximum, a_stitched_entry_equals_its_parts,
      the_cache_finds_the_longest_and_evicts_the_stalest)
