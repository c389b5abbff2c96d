/* learners/matrix.h - the one matrix product that the learners need, on OpenBLAS. */
#ifndef ASCVM_LEARNERS_MATRIX_H
#define ASCVM_LEARNERS_MATRIX_H

#include <stdbool.h>

/* Stored by rows. All the matrices of one product have the same width. */
struct factor {
    const double *values;
    bool transposed;
};

/* `product` has `rows` rows of `width` values, each a sum of `terms` products. */
void matrix_multiply(struct factor left, struct factor right, int rows, int terms, int width,
                     double *product);

#endif
