/* Nested loops in several phases, with a generator and a best-so-far value.
 * expect: hits */
#include "guest.h"

enum { SIDE = 40 };

static uint64_t grid[SIDE][SIDE];

int main(void)
{
    uint64_t generator = 1;
    uint64_t best = 0;
    for (int step = 0; step < 2; step++) {
        for (uint64_t row = 0; row < SIDE; row++)
            for (uint64_t column = 0; column < SIDE; column++)
                grid[row][column] = churn(grid[row][column] + row * SIDE + column);
        for (uint64_t i = 0; i < ITERATIONS / 2; i++) {
            generator = generator * 6364136223846793005 + 1442695040888963407;
            uint64_t value = churn(generator + grid[i % SIDE][0]);
            best = value > best ? value : best;
        }
    }
    printf("%llu\n", (unsigned long long)best);
}
