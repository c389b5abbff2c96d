/* state/address.h - guest addresses, pages, and the bit helpers that every mask uses. */
#ifndef ASCVM_STATE_ADDRESS_H
#define ASCVM_STATE_ADDRESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t guest_addr;

#define PAGE_BITS 12
#define PAGE_BYTES (UINT64_C(1) << PAGE_BITS)

/* Guest memory lies in [GUEST_FLOOR, GUEST_LIMIT). */
#define GUEST_FLOOR UINT64_C(0x10000)
#define GUEST_LIMIT (UINT64_C(1) << 38)
#define GUEST_PAGES (GUEST_LIMIT >> PAGE_BITS)

/* The registers take the page after memory, so one address names any byte of the state. */
#define REGISTER_PAGE GUEST_LIMIT

#define KIB(count) ((uint64_t)(count) << 10)
#define MIB(count) ((uint64_t)(count) << 20)
#define GIB(count) ((uint64_t)(count) << 30)
#define BIT(index) (UINT64_C(1) << (index))

/* Runs the body with `index` set to each set bit of `mask`, lowest first. */
#define FOR_EACH_BIT(index, mask)                                                                  \
    for (uint64_t rest_##index = (mask), (index) = 0;                                              \
         rest_##index != 0 && ((index) = (uint64_t)__builtin_ctzll(rest_##index), true);           \
         rest_##index &= rest_##index - 1)

/* The addresses [start, end). */
struct range {
    guest_addr start;
    guest_addr end;
};

static inline guest_addr page_floor(guest_addr address)
{
    return address & ~(PAGE_BYTES - 1);
}

static inline guest_addr page_ceiling(guest_addr address)
{
    return page_floor(address + PAGE_BYTES - 1);
}

static inline struct range page_range(guest_addr address)
{
    return (struct range){page_floor(address), page_floor(address) + PAGE_BYTES};
}

/* How many of `size` bytes at `address` lie in its page. */
static inline uint64_t bytes_in_page(guest_addr address, uint64_t size)
{
    uint64_t room = PAGE_BYTES - address % PAGE_BYTES;
    return size < room ? size : room;
}

static inline uint64_t range_size(struct range range)
{
    return range.end - range.start;
}

static inline bool range_holds(struct range range, guest_addr address)
{
    return range.start <= address && address < range.end;
}

static inline bool ranges_overlap(struct range a, struct range b)
{
    return a.start < b.end && b.start < a.end;
}

/* For ranges that do overlap. */
static inline struct range range_overlap(struct range a, struct range b)
{
    return (struct range){a.start > b.start ? a.start : b.start, a.end < b.end ? a.end : b.end};
}

/* For sorting anything that begins with an address. */
static inline int compare_addresses(const void *a, const void *b)
{
    guest_addr left = *(const guest_addr *)a;
    guest_addr right = *(const guest_addr *)b;
    return (left > right) - (left < right);
}

/* A mask of the `count` lowest bits, for a count up to 64. */
static inline uint64_t low_bits(uint64_t count)
{
    return count >= 64 ? UINT64_MAX : BIT(count) - 1;
}

static inline int64_t sign_extend(uint64_t value, unsigned bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

#endif
