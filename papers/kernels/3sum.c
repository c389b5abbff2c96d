/* Counts the triples of an array that sum to zero, by trying them all. */
#include "kernel.h"

int main(int argc, char **argv)
{
    long count = start(argc, argv, 500);
    int *values = allocate(count, sizeof *values);
    long triples = 0;

    for (long i = 0; i < count; i++)
        values[i] = rand() % 200001 - 100000;
#pragma omp parallel for schedule(dynamic) reduction(+ : triples)
    for (long i = 0; i < count; i++)
        for (long j = i + 1; j < count; j++)
            for (long k = j + 1; k < count; k++)
                if (values[i] + values[j] + values[k] == 0)
                    triples++;
    printf("%ld triples sum to zero\n", triples);
    free(values);
    return 0;
}
