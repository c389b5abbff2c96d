#include "vm/engine/unicorn/suspects.h"

#include <Zydis/Zydis.h>

#define M(name) ZYDIS_MNEMONIC_##name

static bool extension_is_trusted(ZydisISAExt extension)
{
    return extension == ZYDIS_ISA_EXT_BASE || extension == ZYDIS_ISA_EXT_LONGMODE ||
           extension == ZYDIS_ISA_EXT_SSE || extension == ZYDIS_ISA_EXT_SSE2 ||
           extension == ZYDIS_ISA_EXT_SSE3 || extension == ZYDIS_ISA_EXT_SSSE3 ||
           extension == ZYDIS_ISA_EXT_SSE4;
}

static bool is_miscomputed(const struct instruction *instruction)
{
    bool in_memory = instruction->access_bytes != 0;
    /* A hook or a fault on its store leaves the flags wrong. */
    if (instruction->mnemonic >= M(SETB) && instruction->mnemonic <= M(SETZ))
        return in_memory;
    switch (instruction->mnemonic) {
    case M(POPCNT):
    case M(CMPXCHG):
    case M(CMPXCHG8B):
    case M(CMPXCHG16B):
    case M(PCMPESTRI):
    case M(PCMPESTRM):
    case M(PCMPISTRM):
    case M(RCPPS):
    case M(RCPSS):
    case M(RSQRTPS):
    case M(RSQRTSS):
    case M(STMXCSR):
    case M(LAHF):
    case M(SAHF):
    /* Unicorn does nothing for the sake of other processors. */
    case M(MFENCE):
    case M(SFENCE):
        return true;
    /* Wrong when both operands are one register. */
    case M(PHADDW):
    case M(PHADDD):
    case M(PHADDSW):
    case M(PHSUBW):
    case M(PHSUBD):
    case M(PHSUBSW):
        return !in_memory;
    case M(PCMPISTRI):
        return (instruction->immediate & 0xc) == 0xc; /* equal ordered */
    case M(BSWAP):                                    /* its result is undefined */
        return instruction->width == 2;
    case M(BSF):
    case M(BSR):
        return instruction->width == 4;
    case M(SHLD):
    case M(SHRD): /* so are theirs, for a count beyond the width */
        return in_memory || instruction->width == 2;
    /* A fault on the store would find the flags already changed. */
    case M(SHL):
    case M(SHR):
    case M(SAR):
    case M(ROL):
    case M(ROR):
    case M(RCL):
    case M(RCR):
    case M(XCHG): /* not atomic */
        return in_memory;
    case M(MOV):
        return instruction->left.kind == OPERAND_NONE && instruction->right.kind == OPERAND_NONE;
    default:
        return instruction->locked;
    }
}

bool unicorn_cannot_run(const struct instruction *instruction)
{
    switch (instruction->kind) {
    case KIND_IRREGULAR:
    case KIND_EMULATED:
    case KIND_SYSTEM:
    case KIND_FAULT:
        return true;
    case KIND_NOP:
        return instruction->mnemonic != M(NOP) && instruction->extension != ZYDIS_ISA_EXT_SSE;
    default:
        /* Compilers put idle prefixes only on branches and no-ops, and Unicorn misreads others. */
        return (instruction->idle_prefix && !instruction_ends_block(instruction)) ||
               instruction->vex || instruction->floating || instruction_uses_x87(instruction) ||
               !extension_is_trusted(instruction->extension) || is_miscomputed(instruction);
    }
}

bool unicorn_may_miss_fault(const struct instruction *instruction)
{
    const struct memory_operand *operand = &instruction->memory;
    return instruction->needs_alignment && (operand->base != NO_GPR || operand->index != NO_GPR ||
                                            operand->segment != SEGMENT_NONE ||
                                            operand->displacement % instruction->access_bytes != 0);
}
