/* learners/models.h - the models that a file can hold. A file's may be larger than any fitted here.
 */
#ifndef ASCVM_LEARNERS_MODELS_H
#define ASCVM_LEARNERS_MODELS_H

#include "learners/learner.h"

struct linear {
    unsigned count;
    unsigned words[ROW_WORDS];
    int64_t weights[ROW_WORDS];
    uint64_t constant;
};

enum { MAX_LAYOUT_INPUTS = 1024 };

struct bit_layout {
    unsigned input_count;
    unsigned output_count;
    unsigned gives_values;              /* the outputs are the next bits, not whether they flip */
    uint16_t inputs[MAX_LAYOUT_INPUTS]; /* word * 64 + bit */
    uint8_t outputs[64];                /* bits of the field */
};

enum { LEAF = UINT16_MAX };

struct tree_node {
    uint16_t input; /* or LEAF */
    bool answer;
    uint32_t next[2]; /* later nodes: for a zero, and for a one */
};

/* A tree for each output, one after another. */
struct bit_trees {
    struct bit_layout layout;
    uint32_t roots[64];
    uint32_t node_count;
    struct tree_node nodes[];
};

/* Each layer is a square matrix, by rows of inputs. Its last input is a constant one, and all but
 * the last layer are rectified. An output is one if it is positive. */
struct network {
    struct bit_layout layout;
    unsigned layer_count;
    unsigned width;
    double zero; /* the input for a clear bit; a set one is 1 */
    double weights[];
};

enum { WIDEST_NETWORK = MAX_LAYOUT_INPUTS + 1 };

#endif
