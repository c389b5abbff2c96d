/* learners/network.c - logistic regression and a three-layer network, by gradient descent.
 *
 * The first is the second without its hidden layer. Every matrix holds multiples of 1/GRID of
 * bounded size, so each product is exact in doubles in any order of summation, and the result does
 * not depend on which OpenBLAS kernel runs.
 */
#include "learners/bits.h"
#include "learners/matrix.h"

#include <glib.h>
#include <math.h>
#include <string.h>

/* Each layer is a square matrix, by rows of inputs. Its last input is a constant one, and all but
 * the last layer are rectified. An output is one if it is positive. */
struct network {
    struct bit_layout layout;
    unsigned layer_count;
    unsigned width;
    double zero; /* the input for a clear bit; a set one is 1 */
    double weights[];
};

enum { WIDEST_NETWORK = MAX_LAYOUT_INPUTS + 1, MAX_LAYERS = 8, OFFLINE_EXAMPLES = 4096 };

enum {
    WIDTH = MAX_INPUT_BITS + 1, /* of every layer; the last unit is a constant one */
    BATCH = 32,
    MAX_EPOCHS = 300,
    GRID = 4096,
    LARGEST_VALUE = 1024,
};

typedef double square[WIDTH][WIDTH];
#define NETWORK_BYTES (sizeof(struct network) + 2 * sizeof(square))
typedef double activations[BATCH][WIDTH];

/* The first layer is the hidden one, if there are two. */
static double (*layer_of(const struct network *network, unsigned index))[WIDTH]
{
    return (double(*)[WIDTH])network->weights + (size_t)index * WIDTH;
}

static double (*output_layer(const struct network *network))[WIDTH]
{
    return layer_of(network, network->layer_count - 1);
}

struct pass {
    activations input;
    activations hidden;
    activations output; /* before the logistic function */
};

static double on_grid(double value)
{
    return (double)(int64_t)(CLAMP(value, -LARGEST_VALUE, LARGEST_VALUE) * GRID) / GRID;
}

static void multiply(bool transpose_left, bool transpose_right, int rows, int terms,
                     const double *left, const double *right, double *product)
{
    matrix_multiply((struct factor){left, transpose_left}, (struct factor){right, transpose_right},
                    rows, terms, WIDTH, product);
}

static void forward(const struct network *network, const uint32_t *inputs, int count,
                    struct pass *pass)
{
    for (int row = 0; row < count; row++) {
        for (unsigned unit = 0; unit < WIDTH; unit++)
            pass->input[row][unit] = unit >= network->layout.input_count ? 0
                                     : inputs[row] >> unit & 1           ? 1
                                                                         : -1;
        pass->input[row][WIDTH - 1] = 1;
    }
    if (network->layer_count > 1) {
        multiply(false, false, count, WIDTH, pass->input[0], layer_of(network, 0)[0],
                 pass->hidden[0]);
        for (int row = 0; row < count; row++) {
            for (unsigned unit = 0; unit < WIDTH; unit++)
                pass->hidden[row][unit] = on_grid(MAX(pass->hidden[row][unit], 0));
            pass->hidden[row][WIDTH - 1] = 1;
        }
    } else {
        memcpy(pass->hidden, pass->input, (size_t)count * sizeof pass->input[0]);
    }
    multiply(false, false, count, WIDTH, pass->hidden[0], output_layer(network)[0],
             pass->output[0]);
}

static void descend(double (*layer)[WIDTH], double (*inputs)[WIDTH], double (*errors)[WIDTH],
                    int count, double rate)
{
    square gradient;
    multiply(true, false, WIDTH, count, inputs[0], errors[0], gradient[0]);
    for (size_t from = 0; from < WIDTH; from++)
        for (size_t to = 0; to < WIDTH; to++)
            layer[from][to] = on_grid(layer[from][to] - rate * gradient[from][to]);
}

/* Returns how many bits were wrong before the step. */
static size_t train_batch(struct network *network, const uint32_t *inputs, const uint32_t *flips,
                          int count)
{
    struct pass pass;
    activations errors = {{0}};
    size_t wrong = 0;

    forward(network, inputs, count, &pass);
    for (int row = 0; row < count; row++) {
        for (unsigned unit = 0; unit < network->layout.output_count; unit++) {
            bool target = flips[row] >> unit & 1;
            wrong += (pass.output[row][unit] > 0) != target;
            errors[row][unit] = on_grid(1 / (1 + exp(-pass.output[row][unit])) - target);
        }
    }
    if (network->layer_count > 1) {
        activations hidden_errors;
        multiply(false, true, count, WIDTH, errors[0], output_layer(network)[0], hidden_errors[0]);
        for (int row = 0; row < count; row++)
            for (unsigned unit = 0; unit < WIDTH; unit++)
                hidden_errors[row][unit] =
                    pass.hidden[row][unit] > 0 ? on_grid(hidden_errors[row][unit]) : 0;
        descend(layer_of(network, 0), pass.input, hidden_errors, count, 1.0 / 128);
    }
    descend(output_layer(network), pass.hidden, errors, count,
            network->layer_count > 1 ? 1.0 / 128 : 1.0 / 8);
    return wrong;
}

static void shuffle(struct bit_examples *bits, GRand *random)
{
    for (size_t i = bits->count; i > 1; i--) {
        size_t other = (size_t)g_rand_int_range(random, 0, (gint32)i);
        const uint32_t moved[] = {bits->inputs[other], bits->flips[other]};
        bits->inputs[other] = bits->inputs[i - 1];
        bits->flips[other] = bits->flips[i - 1];
        bits->inputs[i - 1] = moved[0];
        bits->flips[i - 1] = moved[1];
    }
}

/* Training goes on from the weights it has, for as long as the same bits vary. */
static bool train(struct network *network, const struct examples *examples, bool has_hidden_layer)
{
    struct bit_layout layout;
    struct bit_examples bits;
    if (!bits_gather(examples, &layout, &bits))
        return false;

    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    if (memcmp(&layout, &network->layout, sizeof layout) != 0) {
        memset(network, 0, NETWORK_BYTES);
        *network = (struct network){layout, has_hidden_layer ? 2 : 1, WIDTH, -1};
        for (size_t from = 0; from < WIDTH && has_hidden_layer; from++)
            for (size_t to = 0; to < WIDTH; to++)
                layer_of(network, 0)[from][to] = on_grid(g_rand_double_range(random, -0.5, 0.5));
    }
    size_t wrong = 1;
    for (int epoch = 0; epoch < MAX_EPOCHS && wrong > 0; epoch++) {
        shuffle(&bits, random);
        wrong = 0;
        for (size_t first = 0; first < bits.count; first += BATCH)
            wrong += train_batch(network, bits.inputs + first, bits.flips + first,
                                 (int)MIN(BATCH, bits.count - first));
        /* It is no better than a coin, so the rest of the epochs would be wasted. */
        if (epoch == MAX_EPOCHS / 10 && wrong > bits.count * layout.output_count / 8)
            return false;
    }
    return wrong <= bits.count / 16;
}

static bool fit_logistic(void *model, const struct examples *examples)
{
    return train(model, examples, false);
}

static bool fit_network(void *model, const struct examples *examples)
{
    return train(model, examples, true);
}

/* Sums in a fixed order, since a file's weights need not lie on the grid. */
static uint64_t predict(const void *model, const struct question *question)
{
    const struct network *network = model;
    const size_t width = network->width;
    const double *row = network->weights;
    double inputs[WIDEST_NETWORK];
    double sums[WIDEST_NETWORK];
    uint64_t answers = 0;
    for (size_t unit = 0; unit < width; unit++)
        inputs[unit] = unit >= network->layout.input_count                 ? 0
                       : bits_input(&network->layout, question->row, unit) ? 1
                                                                           : network->zero;
    for (unsigned layer = 0; layer < network->layer_count; layer++) {
        inputs[width - 1] = 1;
        memset(sums, 0, width * sizeof *sums);
        for (size_t from = 0; from < width; from++, row += width)
            for (size_t to = 0; to < width && inputs[from] != 0; to++)
                sums[to] += inputs[from] * row[to];
        for (size_t unit = 0; unit < width; unit++)
            inputs[unit] = MAX(sums[unit], 0);
    }
    for (size_t unit = 0; unit < MIN(network->layout.output_count, width); unit++)
        answers |= (uint64_t)(inputs[unit] > 0) << unit;
    return bits_apply(&network->layout, question, answers);
}

/* A file's inputs are 0 and 1, so the first layer is rescaled from `zero` and 1. */
static json_t *layer_to_json(const struct network *network, unsigned index)
{
    const size_t width = network->width;
    const double *matrix = network->weights + index * width * width;
    const double zero = index == 0 ? network->zero : 0;
    size_t inputs = index == 0 ? network->layout.input_count : width - 1;
    size_t outputs = index + 1 == network->layer_count ? network->layout.output_count : width - 1;
    json_t *weights = json_array();
    json_t *biases = json_array();
    for (size_t from = 0; from < inputs; from++)
        json_array_append_new(weights, json_array());
    for (size_t to = 0; to < outputs; to++) {
        double bias = matrix[(width - 1) * width + to];
        for (size_t from = 0; from < inputs; from++) {
            json_array_append_new(json_array_get(weights, from),
                                  json_real((1 - zero) * matrix[from * width + to]));
            bias += zero * matrix[from * width + to];
        }
        json_array_append_new(biases, json_real(bias));
    }
    return json_pack("{so so}", "weights", weights, "biases", biases);
}

static void save(json_t *object, const struct trained_model *trained, const void *model)
{
    const struct network *network = model;
    json_t *layers = json_array();
    for (unsigned i = 0; i < network->layer_count; i++)
        json_array_append_new(layers, layer_to_json(network, i));
    bits_save_layout(object, trained, &network->layout);
    json_object_set_new(object, "layers", layers);
}

static size_t layer_outputs(const json_t *layers, size_t index)
{
    return json_array_size(json_object_get(json_array_get(layers, index), "biases"));
}

static bool read_row(const json_t *row, size_t count, double *values)
{
    bool valid = json_is_array(row) && json_array_size(row) == count;
    for (size_t i = 0; i < count && valid; i++) {
        valid = json_is_number(json_array_get(row, i));
        values[i] = json_number_value(json_array_get(row, i));
    }
    return valid;
}

static bool load(struct model_reader *reader, const json_t *object, struct field field)
{
    struct bit_layout layout = {0};
    if (!bits_load_layout(reader, object, field.bits, &layout))
        return false;
    const json_t *layers = json_object_get(object, "layers");
    const size_t count = json_array_size(layers);
    size_t width = layout.input_count + 1;
    for (size_t i = 0; i < count; i++)
        width = MAX(width, layer_outputs(layers, i) + 1);
    if (count == 0 || count > MAX_LAYERS || width > WIDEST_NETWORK ||
        layer_outputs(layers, count - 1) != layout.output_count)
        return reader_refuse(
            reader,
            "'layers' must have 1 to %d layers of up to %d units, the last with a bias "
            "for each output",
            MAX_LAYERS, WIDEST_NETWORK - 1);
    struct network *network =
        reader_allocate(reader, sizeof(struct network) + count * width * width * sizeof(double));
    if (!network)
        return false;
    *network = (struct network){layout, (unsigned)count, (unsigned)width, 0};
    for (size_t i = 0; i < count; i++) {
        const json_t *weights = json_object_get(json_array_get(layers, i), "weights");
        size_t inputs = i == 0 ? layout.input_count : layer_outputs(layers, i - 1);
        double *matrix = network->weights + i * width * width;
        bool valid = json_array_size(weights) == inputs &&
                     read_row(json_object_get(json_array_get(layers, i), "biases"),
                              layer_outputs(layers, i), matrix + (width - 1) * width);
        for (size_t from = 0; from < inputs && valid; from++)
            valid = read_row(json_array_get(weights, from), layer_outputs(layers, i),
                             matrix + from * width);
        if (!valid)
            return reader_refuse(
                reader, "layer %zu must have %zu rows of weights, each with a number for each bias",
                i, inputs);
    }
    return true;
}

static const struct stored_form stored = {.save = save, .load = load};

const struct learner logistic_learner = {
    .name = "logistic",
    .kind = LEARNER_BITWISE,
    .cost = FIT_GRADIENTS,
    .model_bytes = NETWORK_BYTES,
    .least_examples = LEAST_BIT_EXAMPLES,
    .fit = fit_logistic,
    .predict = predict,
    .most_examples = OFFLINE_EXAMPLES,
    .stored = &stored,
};

const struct learner network_learner = {
    .name = "neural",
    .kind = LEARNER_BITWISE,
    .cost = FIT_GRADIENTS,
    .model_bytes = NETWORK_BYTES,
    .least_examples = LEAST_BIT_EXAMPLES,
    .fit = fit_network,
    .predict = predict,
    .most_examples = OFFLINE_EXAMPLES,
    .stored = &stored,
};
