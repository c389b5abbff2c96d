/* vm/code/decoding.h - the parts of `instruction_decode`, which share Zydis's view. */
#ifndef ASCVM_VM_CODE_DECODING_H
#define ASCVM_VM_CODE_DECODING_H

#include "vm/code/instruction.h"

#include <Zydis/Zydis.h>

struct decoding {
    struct mode mode;
    ZydisDecodedInstruction info;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

#define M(name) ZYDIS_MNEMONIC_##name

ZyanStatus decoding_run(struct decoding *decoding, struct mode mode, const uint8_t *bytes,
                        size_t available);
/* The kind of a register operand and its number, with ah to bh counted as rax to rbx. */
struct operand decoding_register(ZydisRegister name);

/* In this order, each sets what its name says. */
void decode_kind(struct instruction *instruction, const struct decoding *decoding);
void decode_lanes(struct instruction *instruction, const struct decoding *decoding);
void decode_passage(struct instruction *instruction, const struct decoding *decoding);

#endif
