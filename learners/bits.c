#include "learners/bits.h"

static void add_inputs(struct bit_layout *layout, uint64_t word, uint64_t varying)
{
    FOR_EACH_BIT(bit, varying)
        if (layout->input_count < MAX_INPUT_BITS)
            layout->inputs[layout->input_count++] = (uint32_t)(word * 64 + bit);
}

bool bits_gather(const struct examples *examples, struct bit_layout *layout,
                 struct bit_examples *bits)
{
    const struct field field = examples->field;
    size_t count = examples->count - 1 < MAX_BIT_EXAMPLES ? examples->count - 1 : MAX_BIT_EXAMPLES;
    const struct row *rows = examples->rows + examples->count - 1 - count;
    struct row varying = {{0}};

    for (size_t i = 1; i <= count; i++)
        FOR_EACH_BIT(word, examples->inputs)
            varying.words[word] |= rows[i].words[word] ^ rows[0].words[word];
    uint64_t own = field_of(&varying, field);
    if (own == 0 || __builtin_popcountll(own) > MAX_OUTPUT_BITS)
        return false;

    *layout = (struct bit_layout){0};
    FOR_EACH_BIT(bit, own)
        layout->outputs[layout->output_count++] = (uint8_t)bit;
    add_inputs(layout, field.word, own << field.shift);
    varying.words[field.word] &= ~(own << field.shift);
    /* Bits of other words would only mislead where the field's own tell the rows apart. */
    if (BIT(layout->input_count) < count / 2)
        FOR_EACH_BIT(word, examples->inputs)
            add_inputs(layout, word, varying.words[word]);

    bits->count = count;
    for (size_t i = 0; i < count; i++) {
        bits->inputs[i] = bits_inputs(layout, &rows[i]);
        bits->flips[i] = (bits->inputs[i] ^ bits_inputs(layout, &rows[i + 1])) &
                         (uint32_t)low_bits(layout->output_count);
    }
    return true;
}

uint32_t bits_inputs(const struct bit_layout *layout, const struct row *row)
{
    uint32_t inputs = 0;
    for (unsigned i = 0; i < layout->input_count && i < MAX_INPUT_BITS; i++)
        inputs |= (uint32_t)(row->words[layout->inputs[i] / 64] >> layout->inputs[i] % 64 & 1) << i;
    return inputs;
}

uint64_t bits_apply(const struct bit_layout *layout, const struct question *question,
                    uint32_t flips)
{
    uint64_t value = field_of(question->row, question->field);
    FOR_EACH_BIT(output, flips & low_bits(layout->output_count))
        value ^= BIT(layout->outputs[output]);
    return value;
}
