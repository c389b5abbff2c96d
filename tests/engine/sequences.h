/* tests/engine/sequences.h - seeded random programs of a few dozen instructions.
 *
 * rbx points at a page of data, followed by a read-only one; rbp is a small index. Neither is ever
 * written. The program loops a few times and ends with `syscall`.
 */
#ifndef ASCVM_TESTS_ENGINE_SEQUENCES_H
#define ASCVM_TESTS_ENGINE_SEQUENCES_H

#include "vm/engine/segment.h"

#define CODE_ADDRESS UINT64_C(0x400000)
#define DATA_ADDRESS UINT64_C(0x402000)
#define CONSTANTS_ADDRESS (DATA_ADDRESS + PAGE_BYTES)

enum { SEQUENCE_CAPACITY = PAGE_BYTES, COUNTER_OFFSET = 0x800 /* of the loop, in the data */ };

struct sequence {
    uint8_t code[SEQUENCE_CAPACITY];
    size_t size;
    struct registers registers;
    uint8_t data[2 * PAGE_BYTES];
    struct carry_plan plan; /* empty for even seeds */
};

static inline bool sequence_is_reduction(uint32_t seed)
{
    return seed % 8 == 3;
}

void sequence_generate(struct sequence *sequence, uint32_t seed);

/* The caller frees it. */
char *sequence_listing(const struct sequence *sequence);

#endif
