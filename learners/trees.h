/* learners/trees.h - grows CART decision trees over examples of bits, split by Gini impurity. */
#ifndef ASCVM_LEARNERS_TREES_H
#define ASCVM_LEARNERS_TREES_H

#include "learners/bits.h"

#include <glib.h>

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

/* An example is its inputs, with its answer in this bit. */
enum { ANSWER_BIT = MAX_INPUT_BITS };

struct grower {
    struct tree_node *nodes;
    uint32_t node_count, capacity;
    unsigned input_count;
    size_t least_to_split; /* examples */
    GRand *random; /* if not NULL, each split chooses among a random quarter of the inputs */
};

/* Appends a tree, root first, and reorders the examples. False if the nodes run out. */
bool tree_grow(struct grower *grower, uint32_t *examples, size_t count);

#endif
