/* learners/preset_reader.c - reads a model file, which other programs or people may have written.
 */
#include "learners/models.h"
#include "learners/predictor.h"
#include "learners/preset.h"
#include "state/failure.h"
#include "traces/names.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#define LARGEST_FILE MIB(64)
#define LARGEST_MODELS MIB(256)
enum { MAX_LAYERS = 8 };

struct parser {
    struct preset *preset;
    const char *path;
    const char *column; /* the one being read, or NULL */
    uint64_t model_bytes;
    GError **error;
};

static G_GNUC_PRINTF(2, 3) bool refuse(struct parser *parser, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *problem = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *place =
        parser->column ? g_strdup_printf("in the word '%s', ", parser->column) : g_strdup("");
    return fail(parser->error, STATUS_FAILED, "%s is not a valid model: %s%s; see docs/formats.md",
                parser->path, place, problem);
}

static bool is_text(const json_t *json, const char *text)
{
    return json_is_string(json) && g_ascii_strcasecmp(json_string_value(json), text) == 0;
}

/* A whole number, perhaps written as 3.0, or a string for one that JSON cannot hold. */
static bool to_number(const json_t *json, uint64_t *value)
{
    const char *text = json_string_value(json);
    double real = json_real_value(json);
    if (text) {
        bool hexadecimal = g_ascii_strncasecmp(text, "0x", 2) == 0;
        return g_ascii_string_to_unsigned(text + (hexadecimal ? 2 : 0), hexadecimal ? 16 : 10, 0,
                                          UINT64_MAX, value, NULL);
    }
    if (json_is_real(json) && fabs(real) < 0x1p53 && real == trunc(real))
        *value = (uint64_t)(int64_t)real;
    else if (json_is_integer(json) || json_is_boolean(json))
        *value = json_is_true(json) ? 1 : (uint64_t)json_integer_value(json);
    else
        return false;
    return true;
}

static bool read_number(struct parser *parser, const json_t *object, const char *key,
                        uint64_t *value)
{
    return to_number(json_object_get(object, key), value) ||
           refuse(parser, "'%s' must be a whole number, or a string such as \"0x10\"", key);
}

static bool is_below(const json_t *json, uint64_t limit, uint64_t *value)
{
    return to_number(json, value) && *value < limit;
}

/* Adds the column's word if need be. */
static bool find_word(struct parser *parser, const char *column, unsigned *index)
{
    struct preset *preset = parser->preset;
    guest_addr address = column ? column_address(column) : 0;
    if (address == 0)
        return refuse(parser, "'%s' is not the name of a column", column ? column : "");
    for (*index = 0; *index < preset->word_count; ++*index)
        if (preset->words[*index].address == address)
            return true;
    if (preset->word_count == ROW_WORDS)
        return refuse(parser, "it uses more than %d columns", ROW_WORDS);
    preset->words[preset->word_count++] =
        (struct preset_word){.address = address, .column = g_strdup(column)};
    return true;
}

static bool allocate(struct parser *parser, struct fitted *fitted, size_t size)
{
    parser->model_bytes += size;
    if (parser->model_bytes > LARGEST_MODELS)
        return refuse(parser, "its predictors would take more than 256 MiB");
    fitted->model = g_malloc0(size);
    fitted->model_bytes = size;
    return true;
}

static bool read_parameters(struct parser *parser, const json_t *object, struct fitted *fitted)
{
    const char *const *names = preset_parameters(fitted->learner);
    uint64_t *values = fitted->model;
    for (size_t i = 0; names[i]; i++)
        if (!read_number(parser, object, names[i], &values[i]))
            return false;
    return fitted->learner != &wrapping_learner || values[2] != 0 ||
           refuse(parser, "'modulus' must not be 0");
}

static bool read_linear(struct parser *parser, const json_t *object, struct linear *linear)
{
    json_t *weights = json_object_get(object, "weights");
    const char *column = NULL;
    json_t *weight = NULL;
    if (!json_is_object(weights) || json_object_size(weights) > ROW_WORDS)
        return refuse(parser, "'weights' must map up to %d columns to whole numbers", ROW_WORDS);
    json_object_foreach(weights, column, weight)
    {
        if (!find_word(parser, column, &linear->words[linear->count]) ||
            !read_number(parser, weights, column, (uint64_t *)&linear->weights[linear->count++]))
            return false;
    }
    return read_number(parser, object, "constant", &linear->constant);
}

static bool read_layout(struct parser *parser, const json_t *object, unsigned field_bits,
                        struct bit_layout *layout)
{
    const json_t *inputs = json_object_get(object, "inputs");
    const json_t *outputs = json_object_get(object, "outputs");
    const json_t *target = json_object_get(object, "target");
    uint64_t bit = 0;
    if (!json_is_array(inputs) || json_array_size(inputs) > MAX_LAYOUT_INPUTS)
        return refuse(parser, "'inputs' must list up to %d bits", MAX_LAYOUT_INPUTS);
    if (!json_is_array(outputs) || json_array_size(outputs) > field_bits)
        return refuse(parser, "'outputs' must list up to %u bits", field_bits);
    if (target && !is_text(target, "flip") && !is_text(target, "value"))
        return refuse(parser, "'target' must be \"flip\" or \"value\"");
    layout->gives_values = is_text(target, "value");
    for (unsigned word = 0; layout->input_count < json_array_size(inputs);) {
        const json_t *input = json_array_get(inputs, layout->input_count);
        if (!is_below(json_array_get(input, 1), 64, &bit))
            return refuse(parser, "input %u must be a column and a bit from 0 to 63",
                          layout->input_count);
        if (!find_word(parser, json_string_value(json_array_get(input, 0)), &word))
            return false;
        layout->inputs[layout->input_count++] = (uint16_t)(word * UINT64_C(64) + bit);
    }
    while (layout->output_count < json_array_size(outputs)) {
        if (!is_below(json_array_get(outputs, layout->output_count), field_bits, &bit))
            return refuse(parser, "output %u must be a bit from 0 to %u", layout->output_count,
                          field_bits - 1);
        layout->outputs[layout->output_count++] = (uint8_t)bit;
    }
    return true;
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
    if (!to_number(json_array_get(json_object_get(tree, "input"), index), &value))
        return false;
    if ((int64_t)value < 0) {
        bool valid = is_below(json_array_get(json_object_get(tree, "answer"), index), 2, &value);
        *node = (struct tree_node){.input = LEAF, .answer = value == 1};
        return valid;
    }
    if (value >= model->layout.input_count)
        return false;
    node->input = (uint16_t)value;
    for (size_t i = 0; i < G_N_ELEMENTS(branches); i++) {
        if (!is_below(json_array_get(json_object_get(tree, branches[i]), index), node_count(tree),
                      &value) ||
            value <= index)
            return false;
        node->next[i] = root + (uint32_t)value;
    }
    return true;
}

static bool read_trees(struct parser *parser, const json_t *object, const struct bit_layout *layout,
                       struct fitted *fitted)
{
    const json_t *trees = json_object_get(object, "trees");
    size_t nodes = 0;
    if (json_array_size(trees) != layout->output_count)
        return refuse(parser, "'trees' must have one for each output");
    for (size_t i = 0; i < layout->output_count; i++)
        nodes += node_count(json_array_get(trees, i));
    if (!allocate(parser, fitted, sizeof(struct bit_trees) + nodes * sizeof(struct tree_node)))
        return false;
    struct bit_trees *model = fitted->model;
    model->layout = *layout;
    for (size_t i = 0; i < layout->output_count; i++) {
        const json_t *tree = json_array_get(trees, i);
        model->roots[i] = model->node_count;
        if (node_count(tree) == 0)
            return refuse(parser, "tree %zu has no nodes", i);
        for (size_t node = 0; node < node_count(tree); node++)
            if (!read_node(tree, node, model, model->roots[i]))
                return refuse(parser,
                              "node %zu of tree %zu must have an input and two later nodes, or an "
                              "answer of 0 or 1",
                              node, i);
    }
    return true;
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

static bool read_network(struct parser *parser, const json_t *object,
                         const struct bit_layout *layout, struct fitted *fitted)
{
    const json_t *layers = json_object_get(object, "layers");
    const size_t count = json_array_size(layers);
    size_t width = layout->input_count + 1;
    for (size_t i = 0; i < count; i++)
        width = MAX(width, layer_outputs(layers, i) + 1);
    if (count == 0 || count > MAX_LAYERS || width > WIDEST_NETWORK ||
        layer_outputs(layers, count - 1) != layout->output_count)
        return refuse(parser,
                      "'layers' must have 1 to %d layers of up to %d units, the last with a bias "
                      "for each output",
                      MAX_LAYERS, WIDEST_NETWORK - 1);
    if (!allocate(parser, fitted, sizeof(struct network) + count * width * width * sizeof(double)))
        return false;
    struct network *network = fitted->model;
    *network = (struct network){*layout, (unsigned)count, (unsigned)width, 0};
    for (size_t i = 0; i < count; i++) {
        const json_t *weights = json_object_get(json_array_get(layers, i), "weights");
        size_t inputs = i == 0 ? layout->input_count : layer_outputs(layers, i - 1);
        double *matrix = network->weights + i * width * width;
        bool valid = json_array_size(weights) == inputs &&
                     read_row(json_object_get(json_array_get(layers, i), "biases"),
                              layer_outputs(layers, i), matrix + (width - 1) * width);
        for (size_t from = 0; from < inputs && valid; from++)
            valid = read_row(json_array_get(weights, from), layer_outputs(layers, i),
                             matrix + from * width);
        if (!valid)
            return refuse(
                parser, "layer %zu must have %zu rows of weights, each with a number for each bias",
                i, inputs);
    }
    return true;
}

static bool read_model(struct parser *parser, const json_t *object, unsigned field,
                       struct fitted *fitted)
{
    struct bit_layout layout = {0};
    if (learner_is_bitwise(fitted->learner))
        return read_layout(parser, object, field_for(0, field).bits, &layout) &&
               (fitted->learner == &tree_learner ? read_trees : read_network)(parser, object,
                                                                              &layout, fitted);
    if (!allocate(parser, fitted, fitted->learner->model_bytes))
        return false;
    if (preset_parameters(fitted->learner))
        return read_parameters(parser, object, fitted);
    if (fitted->learner == &linear_learner)
        return read_linear(parser, object, fitted->model);
    if (fitted->learner != &float_learner)
        return refuse(parser, "'%s' needs the run's own history, so its learner must be \"online\"",
                      fitted->learner->name);
    *(double *)fitted->model = json_number_value(json_object_get(object, "stride"));
    return json_is_number(json_object_get(object, "stride")) ||
           refuse(parser, "'stride' must be a number");
}

static bool read_word(struct parser *parser, const json_t *object)
{
    const json_t *name = json_object_get(object, "learner");
    const json_t *part = json_object_get(object, "part");
    unsigned field = is_text(part, "low") ? LOW_HALF : is_text(part, "high") ? HIGH_HALF : WHOLE;
    const char *column = json_string_value(json_object_get(object, "column"));
    unsigned index = 0;
    parser->column = NULL;
    if (!find_word(parser, column, &index))
        return false;
    parser->column = column;

    struct preset_word *word = &parser->preset->words[index];
    if (part && field == WHOLE && !is_text(part, "whole"))
        return refuse(parser, "'part' must be \"whole\", \"low\" or \"high\"");
    if (word->kind == PRESET_CARRIED || word->fields[field].learner ||
        word->fields[WHOLE].learner ||
        (word->kind == PRESET_FIXED &&
         (field == WHOLE || is_text(name, "online") || is_text(name, "carried"))))
        return refuse(parser, "it has two predictors for the same bits");
    if (is_text(name, "online") || is_text(name, "carried")) {
        word->kind = is_text(name, "online") ? PRESET_ONLINE : PRESET_CARRIED;
        return true;
    }
    for (size_t i = 0; learner_at(i); i++) {
        if (!is_text(name, learner_at(i)->name))
            continue;
        word->kind = PRESET_FIXED;
        word->fields[field].learner = learner_at(i);
        return read_model(parser, object, field, &word->fields[field]);
    }
    return refuse(parser, "'learner' must name a learner, or be \"online\" or \"carried\"");
}

static bool read_preset(struct parser *parser, const json_t *json)
{
    struct preset *preset = parser->preset;
    const json_t *words = json_object_get(json, "words");
    uint64_t format = 0;
    if (!to_number(json_object_get(json, "format"), &format) || format == 0 ||
        !json_is_array(words))
        return refuse(parser, "it lacks 'format' or 'words'");
    if (format > PRESET_FORMAT)
        return fail(parser->error, STATUS_FAILED,
                    "%s has a newer format than version %d; use a newer ascvm", parser->path,
                    PRESET_FORMAT);
    preset->program_hash = g_strdup(json_string_value(json_object_get(json, "program_hash")));
    if (!preset->program_hash)
        return refuse(parser, "it lacks 'program_hash'");
    if (!is_below(json_object_get(json, "loop"), GUEST_LIMIT, &preset->head) ||
        preset->head < GUEST_FLOOR)
        return refuse(parser, "'loop' must be the address of a loop's head");
    if (!is_below(json_object_get(json, "period"), UINT32_MAX, &preset->period) ||
        preset->period == 0)
        return refuse(parser, "'period' must be a number of arrivals from 1 on");
    if (json_object_get(json, "unit_instructions") &&
        !is_below(json_object_get(json, "unit_instructions"), BIT(40), &preset->unit_instructions))
        return refuse(parser, "'unit_instructions' must be a number of instructions");
    for (size_t i = 0; i < json_array_size(words); i++)
        if (!read_word(parser, json_array_get(words, i)))
            return false;
    /* A half that has no predictor stays as it is. */
    for (struct preset_word *word = preset->words; word < preset->words + preset->word_count;
         word++)
        for (unsigned half = LOW_HALF; half <= HIGH_HALF; half++)
            if (word->fields[!half].learner && !word->fields[half].learner)
                word->fields[half].learner = &last_learner;
    return true;
}

struct preset *preset_parse(const char *text, size_t size, const char *path, GError **error)
{
    static const char byte_order_mark[] = "\357\273\277";
    struct parser parser = {.preset = g_new0(struct preset, 1), .path = path, .error = error};
    size_t skipped = size >= strlen(byte_order_mark) &&
                             memcmp(text, byte_order_mark, strlen(byte_order_mark)) == 0
                         ? strlen(byte_order_mark)
                         : 0;
    json_error_t problem;
    g_autoptr(json_t) json =
        json_loadb(text + skipped, size - skipped, JSON_REJECT_DUPLICATES, &problem);
    bool wide = size >= 2 && (memcmp(text, "\377\376", 2) == 0 || memcmp(text, "\376\377", 2) == 0);
    if (json   ? read_preset(&parser, json)
        : wide ? refuse(&parser, "it is saved as UTF-16, and must be UTF-8")
               : refuse(&parser, "it is not JSON (line %d: %s)", problem.line, problem.text))
        return parser.preset;
    preset_destroy(parser.preset);
    return NULL;
}

struct preset *preset_load(const char *path, GError **error)
{
    g_autofree char *text = NULL;
    g_autoptr(GError) cause = NULL;
    gsize size = 0;
    struct stat status;
    if (stat(path, &status) != 0)
        fail(error, STATUS_FAILED, "cannot open %s: %s; check the path", path, g_strerror(errno));
    else if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size > LARGEST_FILE)
        fail(error, STATUS_FAILED,
             "%s is not a model, which is a regular file of up to 64 MiB; make one with `ascvm "
             "train`",
             path);
    else if (!g_file_get_contents(path, &text, &size, &cause))
        fail(error, STATUS_FAILED, "%s; check the path", cause->message);
    return text ? preset_parse(text, size, path, error) : NULL;
}
