/* Inner loops that update rows in place, which a worker checks by ranges. Rows differ in length and
 * alignment, some stores change nothing, and now and then a row begins inside an earlier one.
 * expect: hits misses */
#include "guest.h"

enum { ROW = 150 };

static uint32_t cells[(ITERATIONS + 1) * ROW];

int main(void)
{
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        const uint32_t value = (uint32_t)churn(i);
        uint32_t *row = cells + (i % 173 == 172 ? i - 40 : i) * ROW + i % 7;
        const uint32_t *end = row + ROW - 7 - value % 90;
        for (; row != end; row++)
            *row = *row * 3 + (value & 6);
    }
    print_digest(cells, sizeof cells);
}
