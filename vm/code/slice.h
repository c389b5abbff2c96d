/* vm/code/slice.h - a small program that does to a loop's carried state what the loop does, and
 * leaves out the rest of its work.
 *
 * It follows only the paths that were seen, so it is a predictor like any other: it may be wrong.
 */
#ifndef ASCVM_VM_CODE_SLICE_H
#define ASCVM_VM_CODE_SLICE_H

#include "state/sparse.h"
#include "vm/code/dependences.h"

/* Where its code expects to lie: below all guest memory. This is also the head of its loop. */
#define SLICE_ADDRESS PAGE_BYTES

enum { SLICE_CODE_BYTES = 32768, MAX_SLICE_LINES = 128 };

struct slice_line {
    guest_addr address;
    uint64_t mask;
};

struct slice {
    uint32_t code_size; /* 0 if the loop has no useful slice */
    uint32_t line_count;
    struct slice_line lines[MAX_SLICE_LINES]; /* the carried bytes that it computes, sorted */
    uint8_t code[SLICE_CODE_BYTES];
};

/* Takes in each carried value that is cheap to compute. The others are left to folds and replays.
 */
void slice_build(struct slice *slice, const struct dependences *dependences);

/* The mask of the bytes that it computes in the line that holds `address`. */
uint64_t slice_mask(const struct slice *slice, guest_addr address);

#endif
