#include "state/ranges.h"
#include "state/sparse.h"
#include "state/state.h"
#include "tests/unit/suites.h"

#include <string.h>

enum { UNIVERSE = 300, START = 0x100000, ABSENT = -1 };

START_TEST(ranges_agree_with_a_bitmap)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GArray) set = ranges_create();
    bool members[UNIVERSE] = {false};
    for (int round = 0; round < 2000; round++) {
        struct range range = {random_below(random, UNIVERSE - 20), 0};
        bool adding = g_rand_boolean(random);
        range.end = range.start + 1 + random_below(random, 19);
        (adding ? ranges_add : ranges_remove)(set, range);
        memset(members + range.start, adding, range.end - range.start);
        guint runs = 0;
        for (guest_addr i = 0; i < UNIVERSE; i++) {
            ck_assert(ranges_intersect(ranges_items(set), set->len, (struct range){i, i + 1}) ==
                      members[i]);
            runs += members[i] && (i == 0 || !members[i - 1]);
        }
        ck_assert_uint_eq(set->len, runs);
    }
}

static GArray *random_vector(GRand *random, int bytes[UNIVERSE])
{
    GArray *lines = sparse_create();
    for (size_t i = 0; i < UNIVERSE; i++)
        bytes[i] = ABSENT;
    for (unsigned count = random_below(random, 40); count > 0; count--) {
        unsigned at = random_below(random, UNIVERSE);
        bytes[at] = (int)random_below(random, 2);
        sparse_set(lines, at, 1, (uint64_t)bytes[at]);
    }
    return lines;
}

static int byte_at(const GArray *lines, guest_addr address)
{
    uint64_t value = 0;
    return sparse_get(sparse_of(lines), address, 1, &value) ? (int)value : ABSENT;
}

START_TEST(sparse_vectors_agree_with_arrays)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (int round = 0; round < 200; round++) {
        int a[UNIVERSE];
        int b[UNIVERSE];
        g_autoptr(GArray) first = random_vector(random, a);
        g_autoptr(GArray) second = random_vector(random, b);
        g_autoptr(GArray) overlaid = sparse_overlay(sparse_of(first), sparse_of(second));
        g_autoptr(GArray) rest = sparse_subtract(sparse_of(first), sparse_of(second));
        bool agree = true;
        bool right = true;
        for (guest_addr i = 0; i < UNIVERSE; i++) {
            right &= byte_at(overlaid, i) == (b[i] != ABSENT ? b[i] : a[i]);
            right &= byte_at(rest, i) == (b[i] != ABSENT ? ABSENT : a[i]);
            agree &= a[i] == ABSENT || b[i] == ABSENT || a[i] == b[i];
        }
        ck_assert(right);
        ck_assert(sparse_agree(sparse_of(first), sparse_of(second)) == agree);
    }
}

START_TEST(a_line_changes_exactly_its_bytes)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    for (int round = 0; round < 200; round++) {
        struct line line = {.mask = random_word(random)};
        const uint8_t zeros[LINE_BYTES] = {0};
        uint8_t target[LINE_BYTES] = {0};
        memset(line.bytes, 9, LINE_BYTES);
        line_apply(&line, target);
        ck_assert_uint_eq(line_differences(target, zeros), line.mask);
        ck_assert_uint_eq(line_find_byte(target, 9), line.mask);
    }
}

START_TEST(a_write_to_a_frozen_page_is_logged)
{
    struct memory *memory = memory_create(false, NULL);
    struct change change;
    memory_map(memory, (struct range){START, START + 8 * PAGE_BYTES}, PAGE_WRITE);
    ck_assert(!page_is_stable(memory_page_flags(memory, START)));
    memory_freeze(memory);
    uint64_t epoch = memory_epoch(memory);

    ck_assert(memory_write(memory, START + 3 * PAGE_BYTES - 1, "ab", 2));
    ck_assert(memory_next_change(memory, &epoch, &change));
    ck_assert_uint_eq(change.range.start, START + 2 * PAGE_BYTES);
    ck_assert_uint_eq(change.range.end, START + 4 * PAGE_BYTES);
    ck_assert(!memory_next_change(memory, &epoch, &change));
    ck_assert(page_is_stable(memory_page_flags(memory, START + PAGE_BYTES)));
    ck_assert(!memory_write(memory, START + 8 * PAGE_BYTES - 1, "ab", 2));
    memory_destroy(memory);
}

START_TEST(a_reader_behind_the_log_distrusts_everything)
{
    struct memory *memory = memory_create(false, NULL);
    struct change change;
    uint64_t epoch = 0;
    memory_map(memory, page_range(START), PAGE_WRITE);
    for (int i = 0; i < CHANGE_LOG_LENGTH; i++)
        memory_protect(memory, page_range(START), PAGE_WRITE);
    ck_assert(memory_next_change(memory, &epoch, &change));
    ck_assert(change.range.start == 0 && change.range.end == GUEST_LIMIT);
    memory_destroy(memory);
}

static bool hash_changed(const struct state *state, char last[STATE_HASH_DIGITS + 1])
{
    char before[STATE_HASH_DIGITS + 1];
    memcpy(before, last, sizeof before);
    state_hash(state, last);
    return strcmp(before, last) != 0;
}

START_TEST(the_hash_covers_the_state_and_nothing_else)
{
    struct state state = {.memory = memory_create(false, NULL)};
    char hash[STATE_HASH_DIGITS + 1] = "";
    memory_map(state.memory, (struct range){START, START + GIB(4)}, PAGE_WRITE);
    ck_assert(hash_changed(&state, hash));
    memory_write(state.memory, START, "\0", 1);
    memory_freeze(state.memory);
    ck_assert(!hash_changed(&state, hash));
    memory_write(state.memory, START + GIB(3), "x", 1);
    ck_assert(hash_changed(&state, hash));
    memory_protect(state.memory, page_range(START), PAGE_READ);
    ck_assert(hash_changed(&state, hash));
    state.registers.vector[15][31] = 1;
    ck_assert(hash_changed(&state, hash));
    memory_destroy(state.memory);
}

START_TEST(a_run_of_pages_ends_where_they_differ)
{
    const struct range all = {START, START + 40 * PAGE_BYTES};
    struct memory *memory = memory_create(false, NULL);
    memory_map(memory, all, PAGE_WRITE);
    for (guest_addr odd = all.start + PAGE_BYTES; odd < all.end; odd += PAGE_BYTES) {
        memory_protect(memory, page_range(odd), PAGE_READ);
        ck_assert_uint_eq(memory_run_end(memory, all, PAGE_WRITE), odd);
        ck_assert_uint_eq(memory_run_end(memory, (struct range){START, odd}, PAGE_READ), odd);
        memory_protect(memory, page_range(odd), PAGE_WRITE);
    }
    memory_destroy(memory);
}

SUITE(state, ranges_agree_with_a_bitmap, a_run_of_pages_ends_where_they_differ,
      sparse_vectors_agree_with_arrays, a_line_changes_exactly_its_bytes,
      a_write_to_a_frozen_page_is_logged, a_reader_behind_the_log_distrusts_everything,
      the_hash_covers_the_state_and_nothing_else)
