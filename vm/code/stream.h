/* vm/code/stream.h - an access that walks through memory in a counted loop of one block.
 *
 * Its affine function is read from the code, so a worker needs no samples to use it.
 */
#ifndef ASCVM_VM_CODE_STREAM_H
#define ASCVM_VM_CODE_STREAM_H

#include "vm/code/blocks.h"

/* The loop goes on until `counter`, which grows by `step`, meets `bound`. */
struct stream {
    unsigned counter; /* enum gpr */
    int64_t step;
    struct operand bound; /* a register that the loop leaves alone, or `limit` */
    int64_t limit;
    unsigned width; /* of both, in bytes */
};

/* True if each iteration accesses the `size` bytes that follow those of the one before. */
bool stream_find(const struct block *block, const struct memory_operand *operand, unsigned size,
                 struct stream *stream);

#endif
