/* vm/code/linear.h - follows register values through straight code, as linear functions of the
 * values that the registers had at its start. */
#ifndef ASCVM_VM_CODE_LINEAR_H
#define ASCVM_VM_CODE_LINEAR_H

#include "vm/code/instruction.h"

enum { LINEAR_TERMS = 2 };

/* Without padding, so that it can be hashed. Terms are sorted, and unused ones are zero. */
struct linear {
    int64_t constant;
    int32_t factors[LINEAR_TERMS];
    uint8_t gprs[LINEAR_TERMS];
    uint8_t bits; /* how many low bits of the value it gives: 64, 32, or 0 if it is unknown */
    uint8_t unused[5];
};

static inline struct linear linear_constant(int64_t value)
{
    return (struct linear){.constant = value, .bits = 64};
}

/* `a` plus `factor` times `b`. */
struct linear linear_add(struct linear a, int64_t factor, struct linear b);
bool linear_same_terms(const struct linear *a, const struct linear *b);
/* A mask of the registers in it. */
uint16_t linear_gprs(const struct linear *form);
uint64_t linear_value(const struct linear *form, const uint64_t gprs[GPR_COUNT]);

struct linear_state {
    struct linear gprs[GPR_COUNT];
};

extern const struct linear_state linear_start;

void linear_step(struct linear_state *state, const struct instruction *instruction);
/* Where two paths meet. */
void linear_join(struct linear_state *state, const struct linear_state *other);
/* A register or an immediate. */
struct linear linear_operand(const struct linear_state *state,
                             const struct instruction *instruction, struct operand operand);

/* The bytes that an instruction accesses, or that several do side by side. */
struct linear_access {
    struct linear address; /* without the segment's base */
    uint64_t width;        /* 0 for no access */
    uint16_t writes, reads;
    uint16_t is_on_stack; /* it is named by rsp alone */
    uint16_t segment;
};

/* Its memory operand, and the word that it pushes or pops. */
enum { OPERAND_ACCESS, STACK_ACCESS, ACCESSES };
struct linear_access linear_access(const struct linear_state *state,
                                   const struct instruction *instruction, unsigned which);

/* Widens `access` to take in `other`, if that makes it cover no bytes that neither touches. Those
 * on the stack join across gaps, and as writes. */
bool linear_access_absorb(struct linear_access *access, const struct linear_access *other);

#endif
