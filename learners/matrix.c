#include "learners/matrix.h"

#include "state/lazy.h"

#include <cblas.h>
#include <stdlib.h>

void matrix_multiply(struct factor left, struct factor right, int rows, int terms, int width,
                     double *product)
{
    static bool configured;
    /* The cores belong to the workers, and a threaded OpenBLAS starts its threads as it loads. */
    if (!configured)
        configured = setenv("OPENBLAS_NUM_THREADS", "1", true) == 0;
    LAZY("libopenblas.so.0", 0, cblas_dgemm)
    (CblasRowMajor, left.transposed ? CblasTrans : CblasNoTrans,
     right.transposed ? CblasTrans : CblasNoTrans, rows, width, terms, 1, left.values, width,
     right.values, width, 0, product, width);
}
