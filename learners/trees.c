/* learners/trees.c - a CART decision tree for each bit, split by Gini impurity. */
#include "learners/bits.h"

enum { MAX_NODES = 2048 };

/* An example's inputs, with its answer in the top bit. */
enum { ANSWER = MAX_INPUT_BITS };

static double impurity(size_t positive, size_t total)
{
    return (double)(positive * (total - positive)) / (double)total;
}

/* The input that best separates the examples, or LEAF. */
static unsigned best_split(const uint32_t *examples, size_t count, size_t positive,
                           unsigned input_count)
{
    unsigned best = LEAF;
    double lowest = (double)count;
    for (unsigned input = 0; input < input_count && positive != 0 && positive != count; input++) {
        size_t ones = 0;
        size_t positive_ones = 0;
        for (size_t i = 0; i < count; i++) {
            ones += examples[i] >> input & 1;
            positive_ones += examples[i] >> input & examples[i] >> ANSWER;
        }
        if (ones == 0 || ones == count)
            continue;
        double after =
            impurity(positive_ones, ones) + impurity(positive - positive_ones, count - ones);
        if (after < lowest) {
            lowest = after;
            best = input;
        }
    }
    return best;
}

static bool grow(struct forest *forest, uint32_t *examples, size_t count)
{
    if (forest->node_count == MAX_NODES)
        return false;
    struct tree_node *node = &forest->nodes[forest->node_count++];
    size_t positive = 0;
    for (size_t i = 0; i < count; i++)
        positive += examples[i] >> ANSWER;
    node->answer = 2 * positive > count;
    node->input = (uint16_t)best_split(examples, count, positive, forest->layout.input_count);
    if (node->input == LEAF)
        return true;

    size_t zeros = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t example = examples[i];
        if (!(example >> node->input & 1)) {
            examples[i] = examples[zeros];
            examples[zeros++] = example;
        }
    }
    node->next[0] = forest->node_count;
    if (!grow(forest, examples, zeros))
        return false;
    node->next[1] = forest->node_count;
    return grow(forest, examples + zeros, count - zeros);
}

static bool fit(void *model, const struct examples *examples)
{
    struct forest *forest = model;
    struct bit_examples bits;
    uint32_t labelled[MAX_BIT_EXAMPLES];
    if (!bits_gather(examples, &forest->layout, &bits))
        return false;
    forest->node_count = 0;
    for (unsigned output = 0; output < forest->layout.output_count; output++) {
        for (size_t i = 0; i < bits.count; i++)
            labelled[i] = bits.inputs[i] | (bits.flips[i] >> output & 1) << ANSWER;
        forest->roots[output] = forest->node_count;
        if (!grow(forest, labelled, bits.count))
            return false;
    }
    return true;
}

static uint64_t predict(const void *model, const struct question *question)
{
    const struct forest *forest = model;
    uint64_t answers = 0;
    for (unsigned output = 0; output < forest->layout.output_count; output++) {
        const struct tree_node *node = &forest->nodes[forest->roots[output]];
        while (node->input != LEAF)
            node =
                &forest->nodes[node->next[bits_input(&forest->layout, question->row, node->input)]];
        answers |= (uint64_t)node->answer << output;
    }
    return bits_apply(&forest->layout, question, answers);
}

const struct learner tree_learner = {"tree",
                                     sizeof(struct forest) + MAX_NODES * sizeof(struct tree_node),
                                     LEAST_BIT_EXAMPLES,
                                     true,
                                     fit,
                                     predict};
