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

static json_t *tree_of(const struct bit_trees *model, uint32_t root, uint32_t end)
{
    json_t *tree = json_pack("{s[] s[] s[] s[]}", "input", "zero", "one", "answer");
    for (const struct tree_node *node = model->nodes + root; node < model->nodes + end; node++) {
        bool leaf = node->input == LEAF;
        json_array_append_new(json_object_get(tree, "input"),
                              json_integer(leaf ? -1 : node->input));
        json_array_append_new(json_object_get(tree, "zero"),
                              json_integer(leaf ? -1 : (json_int_t)node->next[0] - root));
        json_array_append_new(json_object_get(tree, "one"),
                              json_integer(leaf ? -1 : (json_int_t)node->next[1] - root));
        json_array_append_new(json_object_get(tree, "answer"), json_integer(node->answer));
    }
    return tree;
}

static void save(json_t *object, const struct trained_model *trained, const void *fitted)
{
    const struct bit_trees *model = fitted;
    json_t *trees = json_array();
    for (unsigned i = 0; i < model->layout.output_count; i++)
        json_array_append_new(
            trees,
            tree_of(model, model->roots[i],
                    i + 1 < model->layout.output_count ? model->roots[i + 1] : model->node_count));
    bits_save_layout(object, trained, &model->layout);
    json_object_set_new(object, "trees", trees);
}

static size_t node_count(const json_t *tree)
{
    return json_array_size(json_object_get(tree, "input"));
}

/* Children come later than their parent, so every walk ends. */
static bool read_node(const json_t *tree, size_t index, struct bit_trees *model, uint32_t root)
{
    static const char *const branches[] = {"zero", "one"};
    struct tree_node *node = &model->nodes[model->node_count++];
    uint64_t value = 0;
    if (!stored_to_number(json_array_get(json_object_get(tree, "input"), index), &value))
        return false;
    if ((int64_t)value < 0) {
        bool valid =
            stored_is_below(json_array_get(json_object_get(tree, "answer"), index), 2, &value);
        *node = (struct tree_node){.input = LEAF, .answer = value == 1};
        return valid;
    }
    if (value >= model->layout.input_count)
        return false;
    node->input = (uint16_t)value;
    for (size_t i = 0; i < G_N_ELEMENTS(branches); i++) {
        if (!stored_is_below(json_array_get(json_object_get(tree, branches[i]), index),
                             node_count(tree), &value) ||
            value <= index)
            return false;
        node->next[i] = root + (uint32_t)value;
    }
    return true;
}

static bool load(struct model_reader *reader, const json_t *object, struct field field)
{
    struct bit_layout layout = {0};
    if (!bits_load_layout(reader, object, field.bits, &layout))
        return false;
    const json_t *trees = json_object_get(object, "trees");
    size_t nodes = 0;
    if (json_array_size(trees) != layout.output_count)
        return reader_refuse(reader, "'trees' must have one for each output");
    for (size_t i = 0; i < layout.output_count; i++)
        nodes += node_count(json_array_get(trees, i));
    struct bit_trees *model =
        reader_allocate(reader, sizeof(struct bit_trees) + nodes * sizeof(struct tree_node));
    if (!model)
        return false;
    model->layout = layout;
    for (size_t i = 0; i < layout.output_count; i++) {
        const json_t *tree = json_array_get(trees, i);
        model->roots[i] = model->node_count;
        if (node_count(tree) == 0)
            return reader_refuse(reader, "tree %zu has no nodes", i);
        for (size_t node = 0; node < node_count(tree); node++)
            if (!read_node(tree, node, model, model->roots[i]))
                return reader_refuse(
                    reader,
                    "node %zu of tree %zu must have an input and two later nodes, or an "
                    "answer of 0 or 1",
                    node, i);
    }
    return true;
}

const struct learner tree_learner = {
    .name = "tree",
    .kind = LEARNER_BITWISE,
    .cost = FIT_REGRESSION,
    .model_bytes = sizeof(struct bit_trees) + MAX_NODES * sizeof(struct tree_node),
    .least_examples = LEAST_BIT_EXAMPLES,
    .fit = fit,
    .predict = predict,
    .most_examples = MAX_BIT_EXAMPLES,
    .stored = &(const struct stored_form){.save = save, .load = load},
};
