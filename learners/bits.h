/* learners/bits.h - examples as bits, for the learners that predict each bit on its own.
 *
 * They predict whether a bit *flips*. In a counter that is a conjunction of the bits below it,
 * where the bit's next value would be a parity.
 */
#ifndef ASCVM_LEARNERS_BITS_H
#define ASCVM_LEARNERS_BITS_H

#include "learners/stored_form.h"

/* A model from a file may be larger than any that is fitted here. */
enum { MAX_LAYOUT_INPUTS = 1024 };

struct bit_layout {
    unsigned input_count;
    unsigned output_count;
    unsigned gives_values;              /* the outputs are the next bits, not whether they flip */
    uint16_t inputs[MAX_LAYOUT_INPUTS]; /* word * 64 + bit */
    uint8_t outputs[64];                /* bits of the field */
};

enum { MAX_INPUT_BITS = 31, MAX_OUTPUT_BITS = 24, LEAST_BIT_EXAMPLES = 32 };
enum { ONLINE_BIT_EXAMPLES = 512, MAX_BIT_EXAMPLES = 32768 };

struct bit_examples {
    size_t count;
    uint32_t inputs[MAX_BIT_EXAMPLES];
    uint32_t flips[MAX_BIT_EXAMPLES];
};

/* The inputs are the bits that vary, the field's own first. False if no bit of the field varies, or
 * too many do. */
bool bits_gather(const struct examples *examples, struct bit_layout *layout,
                 struct bit_examples *bits);

static inline bool bits_input(const struct bit_layout *layout, const struct row *row, size_t index)
{
    return row->words[layout->inputs[index] / 64] >> layout->inputs[index] % 64 & 1;
}

/* `answers` has a bit for each output. */
uint64_t bits_apply(const struct bit_layout *layout, const struct question *question,
                    uint64_t answers);

void bits_save_layout(json_t *object, const struct trained_model *trained,
                      const struct bit_layout *layout);
/* Into a zeroed layout. */
bool bits_load_layout(struct model_reader *reader, const json_t *object, unsigned field_bits,
                      struct bit_layout *layout);

#endif
