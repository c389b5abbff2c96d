#include "tests/unit/suites.h"
#include "vm/analysis/nests/affine.h"

enum { CASES = 300, MOST_TRIPS = 7, ELEMENT = 4 };

START_TEST(fit_finds_slopes_and_notices_a_stray_point)
{
    struct point points[12];
    struct affine function;
    for (int64_t i = 0; i < 12; i++)
        points[i] = (struct point){{i / 3 * 5, i % 3}, 100 + 64 * (i / 3 * 5) - 8 * (i % 3)};
    ck_assert(affine_fit(points, 12, 2, &function));
    ck_assert_int_eq(function.constant, 100);
    ck_assert_int_eq(function.slopes[0], 64);
    ck_assert_int_eq(function.slopes[1], -8);
    points[11].value++;
    ck_assert(!affine_fit(points, 12, 2, &function));
}
END_TEST

static int64_t address_at(const struct affine_access *access, int64_t time, int64_t inner_trips)
{
    return access->address.constant + access->address.slopes[0] * (time / inner_trips) +
           access->address.slopes[1] * (time % inner_trips);
}

/* Runs a nest that reads and then writes. `least` is 0 if the outer loop carries no flow. */
static struct span distances_by_running(const struct affine_access *read,
                                        const struct affine_access *write)
{
    const int64_t inner = read->trips[1].constant;
    struct span span = {0, 0};
    for (int64_t time = 0; time < read->trips[0].constant * inner; time++) {
        int64_t source = time - 1;
        while (source >= 0 && address_at(write, source, inner) != address_at(read, time, inner))
            source--;
        if (source >= 0 && source / inner < time / inner)
            span_widen(&span, time / inner - source / inner, span.least == 0);
    }
    return span;
}

START_TEST(derived_distances_are_those_of_a_run)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    unsigned carried = 0;
    for (int i = 0; i < CASES; i++) {
        g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct affine_dependence));
        struct affine_access accesses[2] = {{.depth = 2, .bytes = ELEMENT}};
        struct span derived = {0, 0};
        for (size_t level = 0; level < 2; level++)
            accesses[0].trips[level].constant = 2 + random_below(random, MOST_TRIPS);
        accesses[1] = accesses[0];
        accesses[1].writes = true;
        for (size_t j = 0; j < 2; j++)
            accesses[j].address =
                (struct affine){ELEMENT * (int64_t)random_below(random, 16),
                                {ELEMENT * ((int64_t)random_below(random, 12) - 3),
                                 ELEMENT * ((int64_t)random_below(random, 5) - 2)}};
        ck_assert(affine_dependences(accesses, 2, &(uint64_t){UINT64_MAX}, found));
        for (guint j = 0; j < found->len; j++)
            if (g_array_index(found, struct affine_dependence, j).kind == DEPENDENCE_FLOW)
                derived = g_array_index(found, struct affine_dependence, j).distance[0];
        const struct span real = distances_by_running(&accesses[0], &accesses[1]);
        ck_assert_int_eq(derived.least, real.least);
        ck_assert_int_eq(derived.most, real.most);
        carried += real.least > 0;
    }
    ck_assert(carried > CASES / 10 && carried < CASES);
}
END_TEST

SUITE(affine, fit_finds_slopes_and_notices_a_stray_point, derived_distances_are_those_of_a_run)
