/* tests/unit/suites.h - every test file defines its suites with SUITE; main.c runs them all. */
#ifndef ASCVM_TESTS_UNIT_SUITES_H
#define ASCVM_TESTS_UNIT_SUITES_H

#include <check.h>
#include <glib.h>

void add_suite(const char *name, const TTest *const *tests, size_t count);

#define SUITE(name, ...)                                                                           \
    __attribute__((constructor)) static void add_##name##_suite(void)                              \
    {                                                                                              \
        const TTest *const tests[] = {__VA_ARGS__};                                                \
        add_suite(#name, tests, G_N_ELEMENTS(tests));                                              \
    }

static inline guint64 random_word(GRand *random)
{
    return (guint64)g_rand_int(random) << 32 | g_rand_int(random);
}

static inline unsigned random_below(GRand *random, size_t limit)
{
    return (unsigned)g_rand_int_range(random, 0, (gint32)limit);
}

static inline void random_fill(GRand *random, void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((guint8 *)bytes)[i] = (guint8)g_rand_int(random);
}

#endif
