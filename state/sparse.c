#include "state/sparse.h"

#include <string.h>

void line_apply(const struct line *line, uint8_t *target)
{
    if (line->mask == UINT64_MAX) {
        memcpy(target, line->bytes, LINE_BYTES);
        return;
    }
    const __m128i bit_of_byte = _mm_set1_epi64x((long long)0x8040201008040201);
    for (unsigned i = 0; i < LINE_BYTES; i += 16) {
        __m128i spread = _mm_unpacklo_epi64(_mm_set1_epi8((char)(line->mask >> i)),
                                            _mm_set1_epi8((char)(line->mask >> (i + 8))));
        __m128i chosen = _mm_cmpeq_epi8(_mm_and_si128(spread, bit_of_byte), bit_of_byte);
        _mm_storeu_si128((__m128i *)(target + i),
                         _mm_or_si128(_mm_and_si128(chosen, line_load(line->bytes + i)),
                                      _mm_andnot_si128(chosen, line_load(target + i))));
    }
}

/* The index of the first line that ends after `address`. */
static size_t search(struct sparse vector, guest_addr address)
{
    size_t low = 0;
    for (size_t high = vector.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (vector.lines[middle].address + LINE_BYTES <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct line *sparse_find(struct sparse vector, guest_addr address)
{
    size_t index = search(vector, address);
    return index < vector.count && vector.lines[index].address <= address ? &vector.lines[index]
                                                                          : NULL;
}

unsigned sparse_get(struct sparse vector, guest_addr address, unsigned size, uint64_t *value)
{
    const struct line *line = NULL;
    unsigned found = 0;
    *value = 0;
    for (unsigned i = 0; i < size; i++) {
        uint64_t offset = (address + i) % LINE_BYTES;
        if (i == 0 || offset == 0)
            line = sparse_find(vector, address + i);
        if (line && (line->mask & BIT(offset))) {
            *value |= (uint64_t)line->bytes[offset] << 8 * i;
            found |= 1U << i;
        }
    }
    return found;
}

GArray *sparse_create(void)
{
    return g_array_new(false, false, sizeof(struct line));
}

struct sparse sparse_of(const GArray *lines)
{
    return (struct sparse){(const struct line *)(void *)lines->data, lines->len};
}

void sparse_set(GArray *lines, guest_addr address, unsigned size, uint64_t value)
{
    for (guest_addr at = address; at < address + size; at++, value >>= 8) {
        guint index = (guint)search(sparse_of(lines), at);
        if (!sparse_find(sparse_of(lines), at)) {
            struct line empty = {.address = at - at % LINE_BYTES};
            g_array_insert_val(lines, index, empty);
        }
        struct line *line = &g_array_index(lines, struct line, index);
        line->mask |= BIT(at % LINE_BYTES);
        line->bytes[at % LINE_BYTES] = (uint8_t)value;
    }
}

void sparse_clear(GArray *lines, guest_addr address, unsigned size)
{
    for (guest_addr at = address; at < address + size; at++) {
        struct line *line = (struct line *)sparse_find(sparse_of(lines), at);
        if (line)
            line->mask &= ~BIT(at % LINE_BYTES);
    }
}

GArray *sparse_overlay(struct sparse bottom, struct sparse top)
{
    GArray *result = sparse_create();
    size_t b = 0;
    for (size_t t = 0; t < top.count; t++) {
        struct line line = top.lines[t];
        for (; b < bottom.count && bottom.lines[b].address < line.address; b++)
            g_array_append_val(result, bottom.lines[b]);
        if (b < bottom.count && bottom.lines[b].address == line.address) {
            line = bottom.lines[b++];
            line_apply(&top.lines[t], line.bytes);
            line.mask |= top.lines[t].mask;
        }
        g_array_append_val(result, line);
    }
    for (; b < bottom.count; b++)
        g_array_append_val(result, bottom.lines[b]);
    return result;
}

GArray *sparse_subtract(struct sparse vector, struct sparse removed)
{
    GArray *result = sparse_create();
    for (size_t i = 0; i < vector.count; i++) {
        struct line line = vector.lines[i];
        const struct line *other = sparse_find(removed, line.address);
        if (other)
            line.mask &= ~other->mask;
        if (line.mask != 0)
            g_array_append_val(result, line);
    }
    return result;
}

bool sparse_agree(struct sparse a, struct sparse b)
{
    for (size_t i = 0; i < a.count; i++) {
        const struct line *line = &a.lines[i];
        const struct line *other = sparse_find(b, line->address);
        if (other && (line_differences(line->bytes, other->bytes) & line->mask & other->mask))
            return false;
    }
    return true;
}
