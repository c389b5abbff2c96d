/* state/registers.h - every register a program can read, and masks over their lanes. */
#ifndef ASCVM_STATE_REGISTERS_H
#define ASCVM_STATE_REGISTERS_H

#include "state/address.h"

#include <string.h>

/* Numbered as instructions encode them. */
enum gpr { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15, NO_GPR };
enum flag { FLAG_CF, FLAG_PF, FLAG_AF, FLAG_ZF, FLAG_SF, FLAG_OF, FLAG_COUNT };
enum { GPR_COUNT = 16, VECTOR_COUNT = 16, VECTOR_BYTES = 32, LANES_PER_REGISTER = 4 };

/* A Linux program has neither. */
enum privilege { IN_RING_0 = 1, WITH_PAGING = 2 };

#define MXCSR_DENORMAL 0x2U
#define MXCSR_INEXACT 0x20U
#define MXCSR_DEFAULT 0x1f80U
#define MXCSR_STICKY 0x3fU

/* The first 160 bytes of an fxsave image. The last-instruction pointers stay zero: they would
 * show where the host ran the instruction. */
struct x87 {
    uint16_t control;
    uint16_t status;
    uint8_t tags;
    uint8_t unused[27];
    uint8_t stack[8][16];
};

/* Laid out without hidden padding, since it is compared and hashed as bytes. Each flag has a byte
 * of its own so that byte masks can tell them apart. */
struct registers {
    uint64_t gpr[GPR_COUNT];
    guest_addr rip;
    guest_addr fs_base;
    guest_addr gs_base;
    uint32_t mxcsr;
    uint8_t direction;
    uint8_t inert_flags; /* AC and ID, which programs toggle to tell processors apart */
    uint8_t mode_bits;
    uint8_t privilege; /* `enum privilege`s */
    uint8_t flags[FLAG_COUNT];
    uint8_t unused_after_flags[26];
    uint8_t vector[VECTOR_COUNT][VECTOR_BYTES];
    struct x87 x87;
    uint8_t unused_at_end[32];
};

#define REGISTER_ADDRESS(field) (REGISTER_PAGE + offsetof(struct registers, field))
#define REGISTER_LINES (sizeof(struct registers) / 64)
_Static_assert(sizeof(struct registers) == 896, "the registers fill whole lines");

/* A set of register lanes, four bits to a register. A general register splits after bytes 1, 2
 * and 4, a vector register after bytes 4, 8 and 16. rip, the segment bases, MXCSR and the
 * direction flag have no lanes: every segment counts as reading and writing them. */
struct lanes {
    uint64_t gpr;
    uint64_t vector;
    uint64_t other; /* one bit for each `enum flag`, then LANE_X87 */
};

#define LANE_FLAGS UINT64_C(0x3f)
#define LANE_X87 UINT64_C(0x40)

/* What a run of instructions does to the lanes. */
struct lane_use {
    struct lanes read; /* before any sure write */
    struct lanes written;
    struct lanes maybe_written; /* changed or kept, depending on the data */
};

/* Extends `use` by instructions that run after it. */
void lane_use_append(struct lane_use *use, const struct lane_use *next);

/* The first lane of each register with a lane in `lanes`. */
static inline uint64_t first_lanes(uint64_t lanes)
{
    lanes |= lanes >> 1;
    return (lanes | lanes >> 2) & UINT64_C(0x1111111111111111);
}

/* One bit for each register with a lane in `lanes`. */
uint16_t lanes_registers(uint64_t lanes);

enum { MAX_LANE_RANGES = 2 * 64 + FLAG_COUNT + 1 };

/* The addresses of the bytes that `lanes` cover. Returns the number of ranges. */
size_t lanes_to_ranges(struct lanes lanes, struct range ranges[MAX_LANE_RANGES]);

/* The bytes of `struct registers` that count as read and as written. */
void lane_use_to_byte_masks(const struct lane_use *use, uint64_t read[REGISTER_LINES],
                            uint64_t written[REGISTER_LINES]);

/* The state in which Linux starts a program. */
void registers_reset(struct registers *registers);

uint64_t registers_rflags(const struct registers *registers);
void registers_set_rflags(struct registers *registers, uint64_t rflags);

/* The flags as `lahf; seto al` leaves them in ax. */
static inline uint16_t registers_packed_flags(const struct registers *registers)
{
    const uint8_t *flags = registers->flags;
    return (uint16_t)(flags[FLAG_OF] | flags[FLAG_CF] << 8 | flags[FLAG_PF] << 10 |
                      flags[FLAG_AF] << 12 | flags[FLAG_ZF] << 14 | flags[FLAG_SF] << 15);
}

/* It stores one word, since a tracer's load of that word would stall on single bytes. */
static inline void registers_unpack_flags(struct registers *registers, uint16_t packed)
{
    const uint64_t bits = packed;
    const uint64_t bytes = (bits >> 8 & 1) << 8 * FLAG_CF | (bits >> 10 & 1) << 8 * FLAG_PF |
                           (bits >> 12 & 1) << 8 * FLAG_AF | (bits >> 14 & 1) << 8 * FLAG_ZF |
                           (bits >> 15) << 8 * FLAG_SF | (bits & 1) << 8 * FLAG_OF;
    memcpy((uint8_t *)registers + offsetof(struct registers, flags), &bytes, sizeof bytes);
}

/* Names the register that holds byte `offset`, such as "rbx" or "xmm3". The caller frees it. */
char *registers_name(size_t offset);

#endif
