/* What the exactness of segments in place rests on: areas, trip counts and claims. */
#include "tests/unit/suites.h"
#include "vm/code/counted_loop.h"
#include "vm/speculate/in_place/plan.h"

#include <string.h>
#include <sys/mman.h>

#define START UINT64_C(0x400000)
#define CODE(text) (text), sizeof(text) - 1

enum { SPACE = 192, CASES = 20000, ROW = 4096, ROWS = 64 };

static bool has(struct area area, guest_addr address)
{
    return address >= area.hull.start && address < area.hull.end &&
           (area.period == 0 || (address + area.period - area.origin) % area.period < area.width);
}

static struct area random_area(GRand *random)
{
    static const uint64_t periods[] = {0, 4, 8, 12, 16, 24, 48};
    const uint64_t period = periods[random_below(random, G_N_ELEMENTS(periods))];
    const guest_addr start = random_below(random, SPACE / 2);
    const struct range hull = {start, start + 1 + random_below(random, SPACE / 2)};
    return area_striped(hull, period, random_below(random, SPACE),
                        1 + random_below(random, period / 2 + 1));
}

static bool truly_overlap(struct area a, struct area b)
{
    for (guest_addr address = 0; address < SPACE; address++)
        if (has(a, address) && has(b, address))
            return true;
    return false;
}

static bool truly_holds(struct area whole, struct area part, int64_t shift)
{
    for (guest_addr address = 0; address < SPACE; address++)
        if (has(part, address) && !has(whole, address + (uint64_t)shift))
            return false;
    return true;
}

START_TEST(areas_err_only_on_the_safe_side)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    unsigned interleaved = 0;
    unsigned held = 0;
    for (unsigned i = 0; i < CASES; i++) {
        const struct area a = random_area(random);
        const struct area b = random_area(random);
        struct slack slack;
        ck_assert(areas_overlap(a, b) || !truly_overlap(a, b));
        interleaved += ranges_overlap(a.hull, b.hull) && !areas_overlap(a, b);
        if (!area_holds(a, b, &slack))
            continue;
        held++;
        for (int64_t shift = -(int64_t)slack.below; shift <= (int64_t)slack.above; shift++)
            ck_assert(truly_holds(a, b, shift));
    }
    ck_assert(interleaved > CASES / 100 && held > CASES / 100);
}

START_TEST(an_area_that_avoids_another_only_shrinks)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (unsigned i = 0; i < CASES; i++) {
        const struct area whole = i % 2 ? random_area(random) : area_of((struct range){0, SPACE});
        const struct area other = random_area(random);
        const struct area kept = random_area(random);
        struct area left = whole;
        if (!area_holds(whole, kept, &(struct slack){0, 0}) || areas_overlap(kept, other))
            continue;
        area_avoid(&left, other, kept);
        ck_assert(!truly_overlap(left, other) && truly_holds(left, kept, 0) &&
                  truly_holds(whole, left, 0));
    }
}

START_TEST(the_pieces_of_an_area_are_all_of_it)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    for (unsigned i = 0; i < CASES / 10; i++) {
        const struct area area = random_area(random);
        bool is_met[SPACE] = {false};
        for (struct range piece = {0, 0}; area_next_piece(area, &piece);)
            memset(is_met + piece.start, true, range_size(piece));
        for (guest_addr address = 0; address < SPACE; address++)
            ck_assert(is_met[address] == has(area, address));
    }
}

static const uint8_t *fetch_first_page(void *page, guest_addr address)
{
    return address == START ? page : NULL;
}

/* The most iterations for these values of rax and rdx, or 0 if it cannot tell. */
static uint64_t trips_of(const char *text, size_t size, uint64_t rax, uint64_t rdx)
{
    uint8_t page[PAGE_BYTES] = {0};
    const uint64_t gprs[GPR_COUNT] = {[RAX] = rax, [RDX] = rdx};
    struct trip_count trips = {0};
    memcpy(page, text, size);
    struct code *code = code_create((struct code_source){page, fetch_first_page, NULL});
    struct counted_loop *loop = counted_loop_read(code, START);
    const bool ends = loop && counted_loop_trips(loop, gprs, 0, &trips);
    if (loop)
        counted_loop_free(loop);
    code_destroy(code);
    return ends ? trips.most : 0;
}

#define UNTIL_EQUAL                                                                                \
    CODE("\x48\x83\xc0\x08\x48\x39\xd0\x75\xf7\xc3")        /* add rax, 8; cmp rax, rdx; jne */
#define WHILE_LESS CODE("\x83\xc0\x03\x39\xd0\x7c\xf9\xc3") /* add eax, 3; cmp eax, edx; jl */
#define ALONG_A_LIST                                                                               \
    CODE("\x48\x8b\x00\x48\x39\xd0\x75\xf8\xc3") /* mov rax, [rax]; cmp rax, rdx; jne */

START_TEST(a_loop_that_may_miss_its_bound_is_not_counted)
{
    ck_assert_uint_eq(trips_of(UNTIL_EQUAL, 16, 96), 10);
    ck_assert_uint_eq(trips_of(UNTIL_EQUAL, 16, 97), 0);
    ck_assert_uint_eq(trips_of(UNTIL_EQUAL, 96, 96), 0);
    ck_assert_uint_eq(trips_of(WHILE_LESS, 0, 10), 4);
    ck_assert_uint_eq(trips_of(WHILE_LESS, (uint32_t)-5, 1), 2);
    ck_assert_uint_eq(trips_of(WHILE_LESS, INT32_MAX - 8, INT32_MAX), 0);
    ck_assert_uint_eq(trips_of(ALONG_A_LIST, 16, 96), 0);
}

static struct area row(uint64_t index)
{
    return area_of((struct range){START + index * ROW, START + (index + 1) * ROW});
}

static struct area column(uint64_t index)
{
    struct area area;
    ck_assert(area_of_walk(START + 8 * index, 8, ROW, ROWS, &area));
    return area;
}

/* Each of two iterations, from `first` on, reads one area and then writes another. */
static bool plan_for(struct plan *plan, struct area (*written)(uint64_t), uint64_t first,
                     struct area first_read, struct area second_read)
{
    g_autoptr(GArray) one = g_array_new(false, false, sizeof(struct need));
    g_autoptr(GArray) two = g_array_new(false, false, sizeof(struct need));
    GArray *const samples[] = {one, two};
    for (uint64_t i = 0; i < G_N_ELEMENTS(samples); i++) {
        const struct need needs[] = {
            {.area = i == 0 ? first_read : second_read, .reads = true, .site = 1},
            {.area = written(first + i), .writes = true, .site = 2}};
        g_array_append_vals(samples[i], needs, G_N_ELEMENTS(needs));
    }
    return plan_from_samples(plan, samples);
}

START_TEST(plans_follow_rows_and_columns_up_to_a_pivot)
{
    g_autofree struct plan *plan = g_new(struct plan, 1);
    ck_assert(plan_for(plan, row, 3, row(20), row(20)) && plan->barrier == 17 &&
              plan->swept_bytes == ROW);
    ck_assert(plan_for(plan, column, 3, column(0), column(0)));
    const struct area columns = sweep_area(&plan->grants.sweeps[0], 10, 20);
    ck_assert(!areas_overlap(columns, column(12)) && !areas_overlap(columns, column(23)));
    ck_assert(area_holds(columns, column(13), &(struct slack){0, 0}) &&
              area_holds(columns, column(22), &(struct slack){0, 0}));
    ck_assert(!plan_for(plan, row, 3, row(2), row(3)) && plan->carried_bytes == ROW);
}

static enum admission ask(struct claims *claims, struct area area, bool writes)
{
    return claims_admit(claims, &(struct claim_site){0},
                        &(struct need){.area = area, .writes = writes}, &(struct area){0});
}

START_TEST(nobody_touches_the_rows_of_another)
{
    g_autofree struct claims *claims = g_new0(struct claims, 1);
    g_autofree struct undo_log *log = g_malloc0(UNDO_LOG_BYTES);
    const struct grants grants = {.count = 1, .sweeps = {{row(0), ROW, ROW, 0, false}}};
    struct memory *memory = memory_create(false, NULL);
    memory_map(memory, (struct range){START, row(ROWS).hull.start}, PAGE_READ | PAGE_WRITE);
    /* A worker has the guest's memory at its own addresses. */
    uint8_t *own_view = mmap((void *)START, (size_t)ROWS * ROW, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    ck_assert(own_view != MAP_FAILED);
    own_view[(size_t)10 * ROW] = 7;
    claims->memory = memory;
    claims->log = log;

    ck_assert(claims_begin_share(claims, CLAIMS_MAIN, &grants, (struct share){0, 0, 10, 30}));
    ck_assert(ask(claims, row(9), true) == ADMITTED && ask(claims, row(10), false) == REFUSED);
    ck_assert(ask(claims, row(40), true) == ADMITTED && claims->strays.count == 1);

    ck_assert(claims_begin_share(claims, CLAIMS_WORKER, &grants, (struct share){0, 10, 20, 30}));
    ck_assert(ask(claims, row(9), false) == REFUSED && ask(claims, row(20), true) == REFUSED);
    ck_assert(ask(claims, row(50), true) == ADMITTED_PRIVATELY && log->size == 0);
    ck_assert(ask(claims, row(10), true) == ADMITTED && log->size >= ROW);
    ck_assert(claims_allow_commit(claims, log));
    /* The main run has written this row meanwhile. */
    ck_assert(ask(claims, row(40), false) == ADMITTED && !claims_allow_commit(claims, log));

    uint8_t *cell = memory_host(memory, row(10).hull.start);
    *cell = 1;
    undo_log_play_back(log, memory);
    ck_assert_uint_eq(*cell, 7);
    munmap(own_view, (size_t)ROWS * ROW);
    memory_destroy(memory);
}

SUITE(in_place, areas_err_only_on_the_safe_side, an_area_that_avoids_another_only_shrinks,
      the_pieces_of_an_area_are_all_of_it, a_loop_that_may_miss_its_bound_is_not_counted,
      plans_follow_rows_and_columns_up_to_a_pivot, nobody_touches_the_rows_of_another)
