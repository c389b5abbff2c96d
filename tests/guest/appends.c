/* Loops that keep some of their results, at places that depend on how many they have kept.
 * expect: hits
 * loop: .words_replayed >= 1
 */
#include "guest.h"

static uint64_t wide[ITERATIONS];
static struct {
    float value;
    uint32_t index;
} pairs[ITERATIONS];
static volatile int count;

int main(void)
{
    uint64_t *end = wide;
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        const uint64_t value = churn(i);
        if (value % 3 == 0)
            *end++ = value;
    }
    for (uint32_t i = 0; i < ITERATIONS; i++) {
        const uint64_t value = churn(i);
        if (value % 5 != 0)
            continue;
        const int at = count++;
        pairs[at].value = (float)(value >> 40);
        pairs[at].index = i;
    }
    /* This one reads, at a place that it knows, what it appends at one that it does not. */
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        const uint64_t value = churn(i + wide[ITERATIONS / 2 + i / 1000 * 100]);
        if (value % 3 == 0)
            *end++ = value;
    }
    print_digest(wide, sizeof wide);
    print_digest(pairs, sizeof pairs);
}
