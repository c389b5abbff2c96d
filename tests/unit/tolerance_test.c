#include "tests/unit/suites.h"
#include "traces/tolerance.h"

#include <math.h>
#include <string.h>

static double difference(const char *one, const char *other)
{
    g_autoptr(GBytes) first = g_bytes_new(one, strlen(one));
    g_autoptr(GBytes) second = g_bytes_new(other, strlen(other));
    return output_difference(first, second);
}

START_TEST(numbers_are_compared_by_value)
{
    ck_assert_double_eq(difference("sum 1.50\n", "sum 15e-1\n"), 0);
    ck_assert_double_eq_tol(difference("1 -200, 7", "1 -198, 7"), 0.01, 1e-12);
    ck_assert_double_eq_tol(difference("x =  9.9999", "x = 10.0000"), 1e-5, 1e-12);
    ck_assert_double_gt(difference("12345678901234567890", "12345678901234567891"), 0);
}
END_TEST

START_TEST(everything_else_must_be_equal)
{
    ck_assert(isinf(difference("sum 1", "total 1")));
    ck_assert(isinf(difference("1 2", "1 2 3")));
    ck_assert(isinf(difference("1.0", "nan")));
    ck_assert(isinf(difference("ab12345678", "ab12345679")));
    ck_assert(isinf(difference("12345678ab", "12345679ab")));
}
END_TEST

SUITE(tolerance, numbers_are_compared_by_value, everything_else_must_be_equal)
