/* learners/trees.c - decision trees, and the learner that grows one for each bit. */
#include "learners/trees.h"

enum { MAX_NODES = 2048 };

static double impurity(size_t positive, size_t total)
{
    return (double)(positive * (total - positive)) / (double)total;
}

/* The input that best separates the examples, or LEAF. */
static unsigned best_split(const uint32_t *examples, size_t count, size_t positive, uint64_t inputs)
{
    unsigned best = LEAF;
    double lowest = (double)count;
    FOR_EACH_BIT(input, positive != 0 && positive != count ? inputs : 0) {
        size_t ones = 0;
        size_t positive_ones = 0;
        for (size_t i = 0; i < count; i++) {
            ones += examples[i] >> input & 1;
            positive_ones += examples[i] >> input & examples[i] >> ANSWER_BIT;
        }
        if (ones == 0 || ones == count)
            continue;
        double after =
            impurity(positive_ones, ones) + impurity(positive - positive_ones, count - ones);
        if (after < lowest) {
            lowest = after;
            best = (unsigned)input;
        }
    }
    return best;
}

static uint64_t inputs_to_try(const struct grower *grower, size_t count)
{
    uint64_t inputs = count >= grower->least_to_split ? low_bits(grower->input_count) : 0;
    for (int halving = 0; halving < 2 && grower->random; halving++)
        inputs &= g_rand_int(grower->random);
    return inputs;
}

bool tree_grow(struct grower *grower, uint32_t *examples, size_t count)
{
    if (grower->node_count == grower->capacity)
        return false;
    struct tree_node *node = &grower->nodes[grower->node_count++];
    size_t positive = 0;
    for (size_t i = 0; i < count; i++)
        positive += examples[i] >> ANSWER_BIT;
    node->answer = 2 * positive > count;
    node->input = (uint16_t)best_split(examples, count, positive, inputs_to_try(grower, count));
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
    node->next[0] = grower->node_count;
    if (!tree_grow(grower, examples, zeros))
        return false;
    node->next[1] = grower->node_count;
    return tree_grow(grower, examples + zeros, count - zeros);
}

static bool fit(void *model, const struct examples *examples)
{
    struct bit_trees *trees = model;
    struct bit_examples bits;
    uint32_t labelled[MAX_BIT_EXAMPLES];
    if (!bits_gather(examples, &trees->layout, &bits))
        return false;
    struct grower grower = {trees->nodes, 0, MAX_NODES, trees->layout.input_count, 0, NULL};
    for (unsigned output = 0; output < trees->layout.output_count; output++) {
        for (size_t i = 0; i < bits.count; i++)
            labelled[i] = bits.inputs[i] | (bits.flips[i] >> output & 1) << ANSWER_BIT;
        trees->roots[output] = grower.node_count;
        if (!tree_grow(&grower, labelled, bits.count))
            return false;
    }
    trees->node_count = grower.node_count;
    return true;
}

static uint64_t predict(const void *model, const struct question *question)
{
    const struct bit_trees *trees = model;
    uint64_t answers = 0;
    for (unsigned output = 0; output < trees->layout.output_count; output++) {
        const struct tree_node *node = &trees->nodes[trees->roots[output]];
        while (node->input != LEAF)
            node =
                &trees->nodes[node->next[bits_input(&trees->layout, question->row, node->input)]];
        answers |= (uint64_t)node->answer << output;
    }
    return bits_apply(&trees->layout, question, answers);
}

const struct learner tree_learner = {"tree",
                                     sizeof(struct bit_trees) +
                                         MAX_NODES * sizeof(struct tree_node),
                                     LEAST_BIT_EXAMPLES,
                                     true,
                                     fit,
                                     predict};
