/* vm/code/instruction.h - what one instruction reads, writes and does, as the engines see it. */
#ifndef ASCVM_VM_CODE_INSTRUCTION_H
#define ASCVM_VM_CODE_INSTRUCTION_H

#include "state/operation.h"
#include "state/registers.h"

enum { MAX_INSTRUCTION_BYTES = 15 };

enum instruction_kind {
    KIND_PLAIN, /* the host can run it, given another place for its one memory operand */
    KIND_NOP,
    KIND_LEA,
    KIND_PUSH,
    KIND_POP,
    KIND_LEAVE,
    KIND_IRREGULAR, /* its accesses depend on data: strings, gathers, masked moves, bit strings */
    KIND_EMULATED,  /* the host would show its own state, or the form is too rare to translate */
    KIND_JUMP,      /* this kind and the later ones end a block */
    KIND_BRANCH,
    KIND_COUNT_BRANCH, /* loop, jrcxz */
    KIND_CALL,
    KIND_RETURN,
    KIND_SYSTEM, /* needs the guest's kernel: syscall, clocks, random numbers */
    KIND_FAULT,  /* always raises `signal` */
};

enum operand_kind { OPERAND_NONE, OPERAND_GPR, OPERAND_VECTOR, OPERAND_MEMORY, OPERAND_IMMEDIATE };
enum segment { SEGMENT_NONE, SEGMENT_FS, SEGMENT_GS };

struct operand {
    uint8_t kind; /* enum operand_kind */
    uint8_t number;
};

/* A rip-relative operand has no base, and its whole address as displacement. */
struct memory_operand {
    int64_t displacement;
    uint8_t base;  /* enum gpr */
    uint8_t index; /* enum gpr; for a gather, a vector register */
    uint8_t scale; /* as a shift */
    uint8_t segment;
    bool short_address; /* 32 bits */
};

static inline bool same_operand(struct memory_operand a, struct memory_operand b)
{
    return a.base == b.base && a.index == b.index && a.scale == b.scale && a.segment == b.segment &&
           a.displacement == b.displacement && a.short_address == b.short_address;
}

/* How a value can pass through an instruction without being examined. */
enum passage {
    PASSAGE_NONE,
    PASSAGE_MOVE,    /* target = right */
    PASSAGE_SELECT,  /* target = left or right */
    PASSAGE_COMPUTE, /* target = left `operation` right */
    PASSAGE_COMPARE, /* the flags say how left and right are ordered */
};

struct instruction {
    guest_addr address;
    int64_t immediate; /* for a direct branch, its destination */
    struct memory_operand memory;
    struct lane_use use;
    uint16_t access_bytes; /* of `memory`; a push, pop, call or return uses the stack besides */
    uint16_t gprs;         /* every register it names, those of addresses included */
    uint16_t data_gprs;    /* those it needs once the address is known */
    uint16_t vectors;
    uint16_t mnemonic; /* ZydisMnemonic */
    uint8_t kind;
    uint8_t signal;
    uint8_t length;
    uint8_t word; /* the bytes of an address on the stack: 8, or 4 in 32-bit code */
    uint8_t bytes[MAX_INSTRUCTION_BYTES];

    uint8_t width; /* of the operation, in bytes */
    uint8_t passage;
    uint8_t operation;
    struct operand target, left, right; /* otherwise, the first three operands */
    struct operand sources[2];          /* of a vector instruction; the first may be its target */

    uint8_t prefix_count; /* legacy prefixes and REX */
    uint8_t modrm_offset; /* 0 if there is none */
    uint8_t tail_offset;  /* of what follows the memory operand's bytes */
    bool reads_memory : 1;
    bool writes_memory : 1;
    bool rip_relative : 1;
    bool vex : 1;
    bool locked : 1;
    bool floating : 1;    /* SSE or AVX arithmetic, which obeys MXCSR and raises its flags */
    bool idle_prefix : 1; /* it has one that means nothing here */
    bool repeated : 1;
    bool repeat_while_different : 1;
    bool uses_carry : 1;    /* adc, sbb: `operation` holds only up to an added flag */
    bool packed : 1;        /* vector arithmetic, word by word; `width` covers one word */
    bool halves_apart : 1;  /* and treats them as two 4-byte values */
    bool fills_ymm : 1;     /* its first operand has 32 bytes */
    bool finds_extreme : 1; /* the cmp or the cmov of a pair that takes a minimum or maximum */
    bool needs_alignment : 1;
    bool unsupported : 1; /* a fault of ascvm's making: some real processor would run it */
    uint8_t extension;    /* ZydisISAExt */

    /* The stepper's: where it put the code for this instruction, and for the batch from here. */
    uint32_t thunk;
    uint32_t batch;
};

struct mode {
    uint8_t bits; /* 64 or 32 */
    bool ring_0;  /* what would fault in a Linux program is KIND_SYSTEM */
};

#define LINUX_MODE ((struct mode){64, false})

static inline struct mode mode_of(const struct registers *registers)
{
    return (struct mode){registers->mode_bits == 32 ? 32 : 64, registers->privilege & IN_RING_0};
}

/* `available` is how many bytes could be fetched. Whatever cannot run becomes KIND_FAULT. */
void instruction_decode(struct instruction *instruction, struct mode mode, guest_addr address,
                        const uint8_t *bytes, size_t available);

/* Finds the minima and maxima in instructions that always run in this order. */
void instructions_find_extremes(struct instruction *instructions, uint32_t count);

static inline guest_addr instruction_end(const struct instruction *instruction)
{
    return instruction->address + instruction->length;
}

static inline bool instruction_ends_block(const struct instruction *instruction)
{
    return instruction->kind >= KIND_JUMP;
}

static inline bool instruction_is_direct_branch(const struct instruction *instruction)
{
    return instruction->kind >= KIND_JUMP && instruction->kind <= KIND_CALL &&
           instruction->right.kind == OPERAND_IMMEDIATE;
}

/* The condition code of a KIND_BRANCH or a cmov. Its lowest bit negates it. */
static inline unsigned instruction_condition(const struct instruction *instruction)
{
    const uint8_t *opcode = instruction->bytes + instruction->prefix_count;
    return opcode[opcode[0] == 0x0f] & 0xfU;
}

/* How many 8-byte words its passage handles. */
static inline unsigned instruction_words(const struct instruction *instruction)
{
    if (!instruction->packed && instruction->width <= 8)
        return 1;
    return instruction->fills_ymm ? 4 : 2;
}

static inline bool instruction_uses_x87(const struct instruction *instruction)
{
    return instruction->use.read.other & LANE_X87;
}

/* Its mnemonic, without the "v" of a VEX form. */
const char *instruction_legacy_name(const struct instruction *instruction);
/* The size of the elements that it computes on side by side, or 0. */
unsigned instruction_element_bytes(const struct instruction *instruction);

/* The address without the segment's base, and with it. */
guest_addr operand_offset(const struct memory_operand *operand, const struct registers *registers);
guest_addr operand_address(const struct memory_operand *operand, const struct registers *registers);

#endif
