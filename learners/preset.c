#include "learners/preset.h"

#include "learners/models.h"
#include "state/failure.h"

#include <inttypes.h>
#include <string.h>

void preset_destroy(struct preset *preset)
{
    if (!preset)
        return;
    for (struct preset_word *word = preset->words; word < preset->words + preset->word_count;
         word++) {
        for (size_t field = 0; field < FIELDS; field++)
            g_free(word->fields[field].model);
        g_free(word->column);
    }
    g_free(preset->program_hash);
    g_free(preset);
}

uint64_t preset_predict(const struct preset *preset, unsigned word, const struct row *row)
{
    uint64_t value = row->words[word];
    for (unsigned i = 0; i < FIELDS; i++) {
        const struct fitted *fitted = &preset->words[word].fields[i];
        if (fitted->learner)
            value =
                with_field(value, field_for(word, i),
                           fitted->learner->predict(
                               fitted->model, &(struct question){row, 0, 1, field_for(word, i)}));
    }
    return value;
}

bool preset_fits(const struct preset *preset, const char *path, const char *program_hash,
                 GError **error)
{
    return g_ascii_strcasecmp(preset->program_hash, program_hash) == 0 ||
           fail(error, STATUS_FAILED,
                "%s is a model for another binary: it has hash %s, and this program %s; trace this "
                "one, and train again",
                path, preset->program_hash, program_hash);
}

const char *const *preset_parameters(const struct learner *learner)
{
    static const struct {
        const struct learner *learner;
        const char *names[4];
    } table[] = {
        {&last_learner, {NULL}},
        {&mean_learner, {"value"}},
        {&stride_learner, {"stride"}},
        {&wrapping_learner, {"lowest", "stride", "modulus"}},
        {&affine_learner, {"multiplier", "increment", "modulus"}},
        {&modular_learner, {"multiplier", "increment", "modulus"}},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        if (table[i].learner == learner)
            return table[i].names;
    return NULL;
}

static json_t *number_of(uint64_t value)
{
    return json_sprintf("0x%" PRIx64, value);
}

static void save_linear(json_t *object, const struct preset *preset, const struct linear *linear)
{
    json_t *weights = json_object();
    for (unsigned i = 0; i < linear->count; i++)
        if (linear->weights[i] != 0)
            json_object_set_new(weights, preset->words[linear->words[i]].column,
                                json_integer(linear->weights[i]));
    json_object_update_new(
        object, json_pack("{so so}", "weights", weights, "constant", number_of(linear->constant)));
}

static void save_layout(json_t *object, const struct preset *preset,
                        const struct bit_layout *layout)
{
    json_t *inputs = json_array();
    json_t *outputs = json_array();
    for (unsigned i = 0; i < layout->input_count; i++)
        json_array_append_new(inputs,
                              json_pack("[si]", preset->words[layout->inputs[i] / 64].column,
                                        layout->inputs[i] % 64));
    for (unsigned i = 0; i < layout->output_count; i++)
        json_array_append_new(outputs, json_integer(layout->outputs[i]));
    json_object_update_new(object, json_pack("{so so ss}", "inputs", inputs, "outputs", outputs,
                                             "target", layout->gives_values ? "value" : "flip"));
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

static json_t *trees_of(const struct bit_trees *model)
{
    json_t *trees = json_array();
    for (unsigned i = 0; i < model->layout.output_count; i++)
        json_array_append_new(
            trees,
            tree_of(model, model->roots[i],
                    i + 1 < model->layout.output_count ? model->roots[i + 1] : model->node_count));
    return trees;
}

/* A file's inputs are 0 and 1, so the first layer is rescaled from `zero` and 1. */
static json_t *layer_of(const struct network *network, unsigned index)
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

static void save_model(json_t *object, const struct preset *preset, const struct fitted *fitted)
{
    const char *const *names = preset_parameters(fitted->learner);
    if (names) {
        for (size_t i = 0; names[i]; i++)
            json_object_set_new(object, names[i], number_of(((const uint64_t *)fitted->model)[i]));
    } else if (fitted->learner == &float_learner) {
        json_object_set_new(object, "stride", json_real(*(const double *)fitted->model));
    } else if (fitted->learner == &linear_learner) {
        save_linear(object, preset, fitted->model);
    } else if (fitted->learner == &tree_learner) {
        save_layout(object, preset, fitted->model);
        json_object_set_new(object, "trees", trees_of(fitted->model));
    } else {
        const struct network *network = fitted->model;
        json_t *layers = json_array();
        for (unsigned i = 0; i < network->layer_count; i++)
            json_array_append_new(layers, layer_of(network, i));
        save_layout(object, preset, &network->layout);
        json_object_set_new(object, "layers", layers);
    }
}

static void save_word(json_t *list, const struct preset *preset, const struct preset_word *word)
{
    static const char *const parts[FIELDS] = {"low", "high", "whole"};
    if (word->kind != PRESET_FIXED)
        json_array_append_new(list, json_pack("{ss ss}", "column", word->column, "learner",
                                              word->kind == PRESET_ONLINE ? "online" : "carried"));
    for (size_t i = 0; i < FIELDS; i++) {
        if (!word->fields[i].learner)
            continue;
        json_t *object = json_pack("{ss ss ss}", "column", word->column, "part", parts[i],
                                   "learner", word->fields[i].learner->name);
        save_model(object, preset, &word->fields[i]);
        json_array_append_new(list, object);
    }
}

json_t *preset_to_json(const struct preset *preset)
{
    json_t *words = json_array();
    for (unsigned i = 0; i < preset->word_count; i++)
        save_word(words, preset, &preset->words[i]);
    return json_pack("{si ss so sI sI so}", "format", PRESET_FORMAT, "program_hash",
                     preset->program_hash, "loop", number_of(preset->head), "period",
                     (json_int_t)preset->period, "unit_instructions",
                     (json_int_t)preset->unit_instructions, "words", words);
}
