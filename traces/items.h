/* traces/items.h - what a trace's chunks hold: items, each beginning with a tag byte.
 *
 * A *record* is the items up to and including an end. docs/formats.md specifies the encoding.
 */
#ifndef ASCVM_TRACES_ITEMS_H
#define ASCVM_TRACES_ITEMS_H

#include "state/registers.h"

enum { REGISTER_WORDS = sizeof(struct registers) / sizeof(uint64_t) };

/* A tag below REGISTER_WORDS is the number of a word of the registers that changed. */
enum item_tag {
    ITEM_REGISTER = 0,
    ITEM_MEMORY = 0x80, /* bytes changed */
    ITEM_FILL,          /* bytes that were zero got values */
    ITEM_CODE,          /* the bytes of the record's instructions */
    ITEM_PROTECT,       /* pages got permissions, and were mapped if need be */
    ITEM_UNMAP,
    ITEM_ZERO,
    ITEM_READ, /* before they were written */
    ITEM_WRITTEN,
    ITEM_MAYBE_READ,  /* pages that held still, and that were not tracked by the byte */
    ITEM_END_STRETCH, /* of any instructions */
    ITEM_END_UNIT,    /* from one arrival at a loop's head to a later one */
    ITEM_END_STEP,    /* of one instruction */
};

enum { LONGEST_ITEM_BYTES = 32768, LONGEST_VARINT = 10 };

struct item {
    enum item_tag tag;
    guest_addr address;
    uint64_t size;
    uint64_t number;       /* the page flags of ITEM_PROTECT, or the arrivals of ITEM_END_UNIT */
    uint64_t instructions; /* of an end */
    const uint8_t *bytes;  /* old ones for a change; else those of ITEM_FILL or ITEM_CODE */
    const uint8_t *flips;  /* old xor new */
};

static inline bool item_ends_record(const struct item *item)
{
    return item->tag >= ITEM_END_STRETCH;
}

static inline uint8_t *varint_put(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at = (uint8_t)value;
    return at + 1;
}

/* Between old bytes, new bytes and flips: any two give the third. */
static inline void bytes_xor(uint8_t *result, const uint8_t *a, const uint8_t *b, size_t size)
{
    typedef uint64_t any_word __attribute__((aligned(1), may_alias));
    size_t i = 0;
    for (; i + sizeof(any_word) <= size; i += sizeof(any_word))
        *(any_word *)(result + i) = *(const any_word *)(a + i) ^ *(const any_word *)(b + i);
    for (; i < size; i++)
        result[i] = a[i] ^ b[i];
}

/* Bytes being decoded. Reading past their end gives zeros, and sets `overrun`. */
struct cursor {
    const uint8_t *at;
    const uint8_t *end;
    bool overrun;
};

static inline uint64_t varint_take(struct cursor *cursor)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && cursor->at < cursor->end; shift += 7) {
        value |= (uint64_t)(*cursor->at & 0x7f) << shift;
        if (*cursor->at++ < 0x80)
            return value;
    }
    cursor->overrun = true;
    return 0;
}

/* NULL on an overrun. */
static inline const uint8_t *bytes_take(struct cursor *cursor, uint64_t size)
{
    cursor->overrun |= size > (uint64_t)(cursor->end - cursor->at);
    if (cursor->overrun)
        return NULL;
    cursor->at += size;
    return cursor->at - size;
}

#endif
