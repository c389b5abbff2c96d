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
    case M(DPPS):
    case M(DPPD):
    case M(STMXCSR):
    case M(LAHF):
    case M(SAHF):
    /* These choose between NaNs, and are rare enough to leave to the processor. */
    case M(HADDPS):
    case M(HADDPD):
    case M(HSUBPS):
    case M(HSUBPD):
    case M(ADDSUBPS):
    case M(ADDSUBPD):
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
    case M(BSF):
    case M(BSR):
        return instruction->width == 4;
    /* A fault on the store would find the flags already changed. */
    case M(SHL):
    case M(SHR):
    case M(SAR):
    case M(SHLD):
    case M(SHRD):
    case M(ROL):
    case M(ROR):
    case M(RCL):
    case M(RCR):
    /* These load 16 bytes, whatever they need. */
    case M(ROUNDSS):
    case M(ROUNDSD):
    case M(CVTPS2PD):
    case M(CVTDQ2PD):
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
               instruction->vex || instruction_uses_x87(instruction) ||
               !extension_is_trusted(instruction->extension) || is_miscomputed(instruction);
    }
}

bool unicorn_cannot_honour(uint32_t mxcsr)
{
    const uint32_t rounding = 0x6000;
    return (mxcsr & ~(rounding | MXCSR_STICKY)) != MXCSR_DEFAULT;
}

bool unicorn_overstates_inexact(const struct instruction *instruction)
{
    const int64_t quietly = 8;
    return instruction->mnemonic >= M(ROUNDPD) && instruction->mnemonic <= M(ROUNDSS) &&
           (instruction->immediate & quietly);
}
