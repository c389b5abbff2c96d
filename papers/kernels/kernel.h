/* papers/kernels/kernel.h - what every kernel starts with: a size and seeded input.
 *
 * OpenMP pragmas in a kernel are for the comparison in `make bench`; a plain build ignores them. */
#ifndef ASCVM_PAPERS_KERNELS_KERNEL_H
#define ASCVM_PAPERS_KERNELS_KERNEL_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The positive number in argument `index`, or `usual` if there is none. */
static inline long argument(int argc, char **argv, int index, long usual)
{
    char *end = NULL;
    long value = index < argc ? strtol(argv[index], &end, 10) : usual;
    if (value <= 0 || (end && *end != '\0')) {
        (void)fprintf(stderr, "usage: %s [SIZE [SEED]], both positive\n", argv[0]);
        exit(2);
    }
    return value;
}

/* Reads SIZE, and seeds rand() from SEED. */
static inline long start(int argc, char **argv, long usual_size)
{
    srand((unsigned)argument(argc, argv, 2, 1));
    return argument(argc, argv, 1, usual_size);
}

static inline void *allocate(long count, size_t size)
{
    void *memory = calloc((size_t)count, size);
    if (!memory) {
        perror("calloc");
        exit(1);
    }
    return memory;
}

static inline double *random_matrix(long rows, long columns)
{
    double *matrix = allocate(rows * columns, sizeof *matrix);
    for (long i = 0; i < rows * columns; i++)
        matrix[i] = (double)rand() / RAND_MAX;
    return matrix;
}

/* Weighs each value by its place, so that misplaced results show. */
static inline void print_checksum(const double *values, long count)
{
    double sum = 0;
    for (long i = 0; i < count; i++)
        sum += values[i] * (double)(i % 7 + 1);
    printf("checksum %.17g\n", sum);
}

#endif
