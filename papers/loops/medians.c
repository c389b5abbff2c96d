/* Sorts a scratch copy of each window with qsort, in memory from malloc, and prints now and then.
 */
#include "../kernels/kernel.h"

#include <string.h>

enum { WINDOW = 101 };

static int compare(const void *a, const void *b)
{
    return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}

int main(int argc, char **argv)
{
    long count = start(argc, argv, 2000);
    int *values = allocate(count + WINDOW, sizeof *values);
    int *medians = allocate(count, sizeof *medians);
    long total = 0;

    for (long i = 0; i < count + WINDOW; i++)
        values[i] = rand();
    for (long i = 0; i < count; i++) {
        int *scratch = malloc(WINDOW * sizeof *scratch);
        if (!scratch)
            abort();
        memcpy(scratch, values + i, WINDOW * sizeof *scratch);
        qsort(scratch, WINDOW, sizeof *scratch, compare);
        medians[i] = scratch[WINDOW / 2];
        free(scratch);
        if (i % 20000 == 0)
            printf("window %ld: %d\n", i, medians[i]);
    }
    for (long i = 0; i < count; i++)
        total += medians[i];
    printf("total %ld\n", total);
    free(values);
    free(medians);
    return 0;
}
