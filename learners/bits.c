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
