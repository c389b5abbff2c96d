/* learners/bits.h - examples as bits, for the learners that predict each bit on its own.
 *
 * They predict whether a bit *flips*. In a counter that is a conjunction of the bits below it,
 * where the bit's next value would be a parity.
 */
#ifndef ASCVM_LEARNERS_BITS_H
#define ASCVM_LEARNERS_BITS_H

#include "learners/learner.h"

enum { MAX_INPUT_BITS = 31, MAX_OUTPUT_BITS = 24, MAX_BIT_EXAMPLES = 512, LEAST_BIT_EXAMPLES = 32 };

/* Which bits vary. The field's own come first among the inputs. */
struct bit_layout {
    unsigned input_count;
    unsigned output_count;
    uint32_t inputs[MAX_INPUT_BITS]; /* word * 64 + bit */
    uint8_t outputs[MAX_OUTPUT_BITS];
};

struct bit_examples {
    size_t count;
    uint32_t inputs[MAX_BIT_EXAMPLES];
    uint32_t flips[MAX_BIT_EXAMPLES];
};

/* False if no bit of the field varies, or too many do. */
bool bits_gather(const struct examples *examples, struct bit_layout *layout,
                 struct bit_examples *bits);

uint32_t bits_inputs(const struct bit_layout *layout, const struct row *row);
uint64_t bits_apply(const struct bit_layout *layout, const struct question *question,
                    uint32_t flips);

#endif
