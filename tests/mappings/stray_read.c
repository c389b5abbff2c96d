/* Usage: stray_read OFFSET. A loop through pointers, of which a late one is off by that much. With
 * no offset it ends, and waits for its input to end too. */
#include "../guest/guest.h"

static uint64_t numbers[ITERATIONS];
static uintptr_t places[ITERATIONS];

int main(int count, char **arguments)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < ITERATIONS; i++)
        places[i] = (uintptr_t)&numbers[i];
    places[ITERATIONS * 2 / 3 + 20] += strtoull(arguments[count - 1], NULL, 0);
    barrier();
    for (size_t i = 0; i < ITERATIONS; i++)
        sum += churn(*(const uint64_t *)places[i] + i);
    printf("%llx\n", (unsigned long long)sum);
    (void)fflush(stdout);
    return getchar() != EOF;
}
