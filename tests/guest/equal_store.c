/* Some iterations store the value that a word had when they were predicted, after others have
 * changed it. Comparing memory before and after would miss those stores.
 * expect: hits */
#include "guest.h"

static volatile uint64_t words[64];
static uint64_t results[ITERATIONS];

int main(void)
{
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        results[i] = churn(i);
        words[results[i] % 64] = results[i] >> 20 & 1;
        if (i % 500 == 499)
            print_digest((const void *)words, sizeof words);
    }
    print_digest(results, sizeof results);
}
