#include "learners/bits.h"

#include <glib.h>
#include <xxhash.h>

static void add_inputs(struct bit_layout *layout, uint64_t word, uint64_t varying)
{
    FOR_EACH_BIT(bit, varying)
        if (layout->input_count < MAX_INPUT_BITS)
            layout->inputs[layout->input_count++] = (uint16_t)(word * 64 + bit);
}

static uint32_t packed_inputs(const struct bit_layout *layout, const struct row *row)
{
    uint32_t inputs = 0;
    for (unsigned i = 0; i < layout->input_count && i < MAX_INPUT_BITS; i++)
        inputs |= (uint32_t)bits_input(layout, row, i) << i;
    return inputs;
}

/* Whether the step to row `index` is used: online the latest are, and offline a random share. */
static bool is_used(const struct examples *examples, size_t index)
{
    if (!examples->breaks)
        return index + ONLINE_BIT_EXAMPLES >= examples->count;
    return !examples->breaks[index] &&
           XXH3_64bits(&index, sizeof index) % examples->count < examples->most;
}

static void lay_out(const struct examples *examples, struct row varying, size_t count,
                    struct bit_layout *layout)
{
    const struct field field = examples->field;
    uint64_t own = field_of(&varying, field);
    *layout = (struct bit_layout){0};
    FOR_EACH_BIT(bit, own)
        layout->outputs[layout->output_count++] = (uint8_t)bit;
    add_inputs(layout, field.word, own << field.shift);
    varying.words[field.word] &= ~(own << field.shift);
    /* Bits of other words would only mislead where the field's own tell the rows apart. */
    if (BIT(layout->input_count) < count / 2)
        FOR_EACH_BIT(word, examples->inputs)
            add_inputs(layout, word, varying.words[word]);
}

bool bits_gather(const struct examples *examples, struct bit_layout *layout,
                 struct bit_examples *bits)
{
    const struct row *rows = examples->rows;
    struct row varying = {{0}};
    size_t count = 0;
    for (size_t i = 1; i < examples->count; i++) {
        if (!is_used(examples, i))
            continue;
        count++;
        FOR_EACH_BIT(word, examples->inputs)
            varying.words[word] |= rows[i].words[word] ^ rows[i - 1].words[word];
    }
    uint64_t own = field_of(&varying, examples->field);
    if (own == 0 || __builtin_popcountll(own) > MAX_OUTPUT_BITS)
        return false;

    lay_out(examples, varying, count, layout);
    bits->count = 0;
    for (size_t i = 1; i < examples->count && bits->count < MAX_BIT_EXAMPLES; i++) {
        if (!is_used(examples, i))
            continue;
        uint32_t inputs = packed_inputs(layout, &rows[i - 1]);
        bits->inputs[bits->count] = inputs;
        bits->flips[bits->count++] =
            (inputs ^ packed_inputs(layout, &rows[i])) & (uint32_t)low_bits(layout->output_count);
    }
    return true;
}

uint64_t bits_apply(const struct bit_layout *layout, const struct question *question,
                    uint64_t answers)
{
    uint64_t value = field_of(question->row, question->field);
    for (unsigned output = 0; output < layout->output_count; output++) {
        unsigned bit = layout->outputs[output];
        value ^= ((answers >> output ^ (layout->gives_values ? value >> bit : 0)) & 1) << bit;
    }
    return value;
}

void bits_save_layout(json_t *object, const struct trained_model *trained,
                      const struct bit_layout *layout)
{
    json_t *inputs = json_array();
    json_t *outputs = json_array();
    for (unsigned i = 0; i < layout->input_count; i++)
        json_array_append_new(inputs,
                              json_pack("[si]", trained->words[layout->inputs[i] / 64].column,
                                        layout->inputs[i] % 64));
    for (unsigned i = 0; i < layout->output_count; i++)
        json_array_append_new(outputs, json_integer(layout->outputs[i]));
    json_object_update_new(object, json_pack("{so so ss}", "inputs", inputs, "outputs", outputs,
                                             "target", layout->gives_values ? "value" : "flip"));
}

bool bits_load_layout(struct model_reader *reader, const json_t *object, unsigned field_bits,
                      struct bit_layout *layout)
{
    const json_t *inputs = json_object_get(object, "inputs");
    const json_t *outputs = json_object_get(object, "outputs");
    const json_t *target = json_object_get(object, "target");
    uint64_t bit = 0;
    if (!json_is_array(inputs) || json_array_size(inputs) > MAX_LAYOUT_INPUTS)
        return reader_refuse(reader, "'inputs' must list up to %d bits", MAX_LAYOUT_INPUTS);
    if (!json_is_array(outputs) || json_array_size(outputs) > field_bits)
        return reader_refuse(reader, "'outputs' must list up to %u bits", field_bits);
    if (target && !stored_is_text(target, "flip") && !stored_is_text(target, "value"))
        return reader_refuse(reader, "'target' must be \"flip\" or \"value\"");
    layout->gives_values = stored_is_text(target, "value");
    for (unsigned word = 0; layout->input_count < json_array_size(inputs);) {
        const json_t *input = json_array_get(inputs, layout->input_count);
        if (!stored_is_below(json_array_get(input, 1), 64, &bit))
            return reader_refuse(reader, "input %u must be a column and a bit from 0 to 63",
                                 layout->input_count);
        if (!reader_find_word(reader, json_string_value(json_array_get(input, 0)), &word))
            return false;
        layout->inputs[layout->input_count++] = (uint16_t)(word * UINT64_C(64) + bit);
    }
    while (layout->output_count < json_array_size(outputs)) {
        if (!stored_is_below(json_array_get(outputs, layout->output_count), field_bits, &bit))
            return reader_refuse(reader, "output %u must be a bit from 0 to %u",
                                 layout->output_count, field_bits - 1);
        layout->outputs[layout->output_count++] = (uint8_t)bit;
    }
    return true;
}
