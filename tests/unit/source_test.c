/* The program under test is this one, which is built with debug information. */
#include "loader/source.h"
#include "tests/unit/suites.h"

#include <sys/auxv.h>

static volatile struct {
    int id;
    double place[3];
} bodies[4][5];

static struct source *open_self(void)
{
    return source_open_program("/proc/self/exe", getauxval(AT_ENTRY));
}

enum { LINE_OF_MARK = __LINE__ + 1 };
// clang-format off
static void mark(void) {}
// clang-format on

START_TEST(finds_a_line)
{
    struct source *source = open_self();
    const char *file = NULL;
    unsigned line = 0;
    ck_assert(source_line(source, (guest_addr)mark, &file, &line));
    ck_assert(g_str_has_suffix(file, "source_test.c"));
    ck_assert_uint_eq(line, LINE_OF_MARK + 1);
    ck_assert(!source_line(source, 1, &file, &line));
    source_close(source);
}
END_TEST

START_TEST(names_a_part_of_a_variable)
{
    struct source *source = open_self();
    const struct registers registers = {.rip = (guest_addr)mark, .mode_bits = 64};
    /* Such addresses lie above the guest's, where registers are numbered, so it is moved down. */
    const guest_addr shift = getauxval(AT_PHDR) - GUEST_FLOOR;
    struct source *moved = source_open_program("/proc/self/exe", getauxval(AT_ENTRY) - shift);
    g_autofree char *name =
        source_variable(moved, &registers, (guest_addr)&bodies[2][3].place[1] - shift);
    ck_assert_pstr_eq(name, "bodies[2][3].place[1]");
    ck_assert_ptr_null(source_variable(source, &registers, GUEST_FLOOR));
    source_close(moved);
    source_close(source);
}
END_TEST

START_TEST(knows_nothing_without_a_program)
{
    static const char *const paths[] = {"/dev/null", "/", "/no/such/file"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        struct source *source = source_open_program(paths[i], GUEST_FLOOR);
        ck_assert(!source_line(source, GUEST_FLOOR, &(const char *){NULL}, &(unsigned){0}));
        ck_assert_ptr_null(source_variable(source, &(struct registers){0}, GUEST_FLOOR));
        source_close(source);
    }
}
END_TEST

SUITE(source, finds_a_line, names_a_part_of_a_variable, knows_nothing_without_a_program)
