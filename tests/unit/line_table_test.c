#include "tests/unit/suites.h"
#include "traces/line_table.h"

enum { LINES = 1 << 19, FIRST_LINE = 1024 };

/* Each round counts random lines both ways. The early ones leave many idle pages behind. */
START_TEST(a_line_table_agrees_with_an_array)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autofree uint32_t *counts = g_new0(uint32_t, LINES);
    struct line_table table;
    line_table_open(&table, sizeof(uint32_t));
    for (unsigned uses = 20000; uses > 0; uses /= 4) {
        for (unsigned i = 0; i < uses; i++) {
            const guest_addr line = random_below(random, i % 2 ? LINES : 100);
            counts[line]++;
            ++*(uint32_t *)line_table_at(&table, (FIRST_LINE + line) * LINE_BYTES + i % LINE_BYTES);
        }
        line_table_sort(&table);
        guest_addr last_page = 0;
        unsigned found = 0;
        for (guint i = 0; i < table.pages->len; i++) {
            const struct table_page *page = table.pages->pdata[i];
            ck_assert_uint_gt(page->address, last_page);
            last_page = page->address;
            FOR_EACH_BIT(line, page->lines) {
                uint32_t *count = &counts[page->address / LINE_BYTES + line - FIRST_LINE];
                ck_assert(*(const uint32_t *)line_table_item(&table, page, line) == *count);
                found += *count;
                *count = 0;
            }
        }
        ck_assert_uint_eq(found, uses);
        line_table_clear(&table);
    }
    line_table_close(&table);
}

SUITE(line_table, a_line_table_agrees_with_an_array)
