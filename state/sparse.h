/* state/sparse.h - sparse vectors: some bytes of a state, as masked lines sorted by address. */
#ifndef ASCVM_STATE_SPARSE_H
#define ASCVM_STATE_SPARSE_H

#include "state/address.h"

#include <emmintrin.h>
#include <glib.h>

enum { LINE_BYTES = 64 };

struct line {
    guest_addr address; /* a multiple of LINE_BYTES */
    uint64_t mask;      /* bit i is set if bytes[i] belongs to the vector */
    uint8_t bytes[LINE_BYTES];
};

/* A borrowed vector. */
struct sparse {
    const struct line *lines;
    size_t count;
};

static inline __m128i line_load(const uint8_t *bytes)
{
    return _mm_loadu_si128((const __m128i *)bytes);
}

static inline uint64_t equal_bytes(__m128i a, __m128i b)
{
    return (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(a, b));
}

/* Bit i is set where a[i] and b[i] differ. */
static inline uint64_t line_differences(const uint8_t *a, const uint8_t *b)
{
    uint64_t equal = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < LINE_BYTES; i += 16)
        equal |= equal_bytes(line_load(a + i), line_load(b + i)) << i;
    return ~equal;
}

/* Bit i is set where bytes[i] equals `value`. */
static inline uint64_t line_find_byte(const uint8_t *bytes, uint8_t value)
{
    uint64_t found = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < LINE_BYTES; i += 16)
        found |= equal_bytes(line_load(bytes + i), _mm_set1_epi8((char)value)) << i;
    return found;
}

/* Copies the masked bytes of `line` over `target`. */
void line_apply(const struct line *line, uint8_t *target);

/* The line that holds `address`, or NULL. */
const struct line *sparse_find(struct sparse vector, guest_addr address);
/* Copies out the bytes it has of the `size` (at most 8) at `address`; returns their mask. */
unsigned sparse_get(struct sparse vector, guest_addr address, unsigned size, uint64_t *value);

/* Vectors that grow are GArrays of lines, owned by the caller. */
GArray *sparse_create(void);
struct sparse sparse_of(const GArray *lines);
void sparse_set(GArray *lines, guest_addr address, unsigned size, uint64_t value);
void sparse_clear(GArray *lines, guest_addr address, unsigned size);

/* The bytes of both, taking those of `top` where they overlap. */
GArray *sparse_overlay(struct sparse bottom, struct sparse top);
/* The bytes of `vector` that `removed` lacks. */
GArray *sparse_subtract(struct sparse vector, struct sparse removed);
/* True if they are equal wherever they overlap. */
bool sparse_agree(struct sparse a, struct sparse b);

#endif
