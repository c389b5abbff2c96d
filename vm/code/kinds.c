/* vm/code/kinds.c - sorts instructions by how an engine has to treat them. */
#include "vm/code/decoding.h"

#include <signal.h>

/* Everything that x86-64-v3 processors commonly have, and whose state ascvm models. */
static bool extension_is_supported(ZydisISAExt extension)
{
    static const bool supported[ZYDIS_ISA_EXT_MAX_VALUE + 1] = {
#define X(name) [ZYDIS_ISA_EXT_##name] = true
        X(BASE),   X(LONGMODE),   X(X87),       X(MMX),        X(SSE),
        X(SSE2),   X(SSE3),       X(SSSE3),     X(SSE4),       X(AVX),
        X(AVX2),   X(AVX2GATHER), X(FMA),       X(F16C),       X(BMI1),
        X(BMI2),   X(LZCNT),      X(MOVBE),     X(AES),        X(AVXAES),
        X(SHA),    X(PCLMULQDQ),  X(ADOX_ADCX), X(PAUSE),      X(CLFSH),
        X(RDRAND), X(RDSEED),     X(RDTSCP),    X(RDWRFSGS),   X(XSAVE),
        X(SSE4A),  X(VAES),       X(GFNI),      X(VPCLMULQDQ), X(AMD3DNOW_PREFETCH),
#undef X
    };
    return supported[extension];
}

static enum instruction_kind fault(struct instruction *instruction, int signal)
{
    instruction->signal = (uint8_t)signal;
    return KIND_FAULT;
}

static enum instruction_kind unsupported(struct instruction *instruction)
{
    instruction->unsupported = true;
    return fault(instruction, SIGILL);
}

static bool names_segment_register(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
           ZydisRegisterGetClass(operand->reg.value) == ZYDIS_REGCLASS_SEGMENT;
}

static enum instruction_kind stack_kind(struct instruction *instruction,
                                        const struct decoding *decoding, enum instruction_kind kind)
{
    if (names_segment_register(&decoding->operands[0]))
        return unsupported(instruction);
    bool awkward = kind == KIND_POP && (instruction->target.kind == OPERAND_MEMORY ||
                                        instruction->target.number == RSP);
    return instruction->width != instruction->word || awkward ? KIND_EMULATED : kind;
}

static enum instruction_kind branch_kind(struct instruction *instruction,
                                         const struct decoding *decoding,
                                         enum instruction_kind kind)
{
    /* Intel and AMD disagree about an operand-size prefix here, unless REX.W overrides it. */
    bool short_operand =
        (decoding->info.attributes & ZYDIS_ATTRIB_HAS_OPERANDSIZE) && !decoding->info.raw.rex.W;
    if (decoding->info.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR || short_operand)
        return unsupported(instruction);
    instruction->right = instruction->target;
    instruction->target = (struct operand){OPERAND_NONE, 0};
    return kind;
}

static enum instruction_kind kind_by_category(struct instruction *instruction,
                                              const struct decoding *decoding)
{
    switch (decoding->info.meta.category) {
    case ZYDIS_CATEGORY_NOP:
    case ZYDIS_CATEGORY_WIDENOP:
    case ZYDIS_CATEGORY_PREFETCH:
        return KIND_NOP;
    case ZYDIS_CATEGORY_UNCOND_BR:
        return branch_kind(instruction, decoding, KIND_JUMP);
    case ZYDIS_CATEGORY_COND_BR:
        return branch_kind(instruction, decoding, KIND_BRANCH);
    case ZYDIS_CATEGORY_CALL:
        return branch_kind(instruction, decoding, KIND_CALL);
    case ZYDIS_CATEGORY_RET:
        return instruction->mnemonic == M(RET) ? branch_kind(instruction, decoding, KIND_RETURN)
                                               : unsupported(instruction);
    case ZYDIS_CATEGORY_STRINGOP:
    case ZYDIS_CATEGORY_AVX2GATHER:
        return KIND_IRREGULAR;
    case ZYDIS_CATEGORY_RDWRFSGS:
        return KIND_EMULATED;
    case ZYDIS_CATEGORY_IO:
    case ZYDIS_CATEGORY_IOSTRINGOP:
    case ZYDIS_CATEGORY_INTERRUPT:
    case ZYDIS_CATEGORY_SYSRET:
        return fault(instruction, SIGSEGV);
    case ZYDIS_CATEGORY_SYSTEM:
    case ZYDIS_CATEGORY_SYSCALL:
    case ZYDIS_CATEGORY_SEGOP:
        return unsupported(instruction);
    default:
        return KIND_PLAIN;
    }
}

static enum instruction_kind kind_by_mnemonic(struct instruction *instruction,
                                              const struct decoding *decoding)
{
    switch (decoding->info.mnemonic) {
    case M(PAUSE):
    case M(LFENCE):
    case M(CLFLUSH):
        return KIND_NOP;
    case M(LEA):
        return KIND_LEA;
    case M(PUSH):
        return stack_kind(instruction, decoding, KIND_PUSH);
    case M(POP):
        return stack_kind(instruction, decoding, KIND_POP);
    case M(LEAVE):
        return instruction->width == instruction->word ? KIND_LEAVE : unsupported(instruction);
    case M(ENTER):
        return instruction->width == instruction->word ? KIND_EMULATED : unsupported(instruction);
    case M(LOOP):
    case M(LOOPE):
    case M(LOOPNE):
    case M(JRCXZ):
    case M(JECXZ):
        return branch_kind(instruction, decoding, KIND_COUNT_BRANCH);
    case M(MOV):
        if (names_segment_register(&decoding->operands[0]))
            return unsupported(instruction);
        return instruction->access_bytes && !instruction->modrm_offset && instruction->word == 8
                   ? KIND_IRREGULAR
                   : KIND_PLAIN;
    case M(BT):
    case M(BTS):
    case M(BTR):
    case M(BTC):
        return instruction->access_bytes && instruction->left.kind == OPERAND_GPR ? KIND_IRREGULAR
                                                                                  : KIND_PLAIN;
    case M(XLAT):
    case M(MASKMOVQ):
    case M(MASKMOVDQU):
    case M(VMASKMOVDQU):
    case M(VMASKMOVPS):
    case M(VMASKMOVPD):
    case M(VPMASKMOVD):
    case M(VPMASKMOVQ):
        return KIND_IRREGULAR;
    case M(PUSHF):
    case M(PUSHFQ):
    case M(POPF):
    case M(POPFQ):
    case M(CPUID):
    case M(XGETBV):
    case M(FXSAVE):
    case M(FXSAVE64):
    case M(FXRSTOR):
    case M(FXRSTOR64):
    case M(XSAVE):
    case M(XSAVE64):
    case M(XRSTOR):
    case M(XRSTOR64):
    case M(FNSTENV):
    case M(FNSAVE):
    case M(LDMXCSR):
    case M(VLDMXCSR):
    case M(CLD):
    case M(STD):
        return KIND_EMULATED;
    case M(SYSCALL):
    case M(RDTSC):
    case M(RDTSCP):
    case M(RDRAND):
    case M(RDSEED):
        return KIND_SYSTEM;
    case M(INT3):
    case M(INT1):
        return fault(instruction, SIGTRAP);
    case M(INT):
        return instruction->immediate == 0x80
                   ? unsupported(instruction)
                   : fault(instruction, instruction->immediate == 3 ? SIGTRAP : SIGSEGV);
    case M(UD0):
    case M(UD1):
    case M(UD2):
        return fault(instruction, SIGILL);
    case M(CLI):
    case M(STI):
    case M(RDPMC):
        return fault(instruction, SIGSEGV);
    default:
        return kind_by_category(instruction, decoding);
    }
}

static bool needs_alignment(const struct instruction *instruction)
{
    switch (instruction->mnemonic) {
    case M(VMOVAPS):
    case M(VMOVAPD):
    case M(VMOVDQA):
    case M(VMOVNTPS):
    case M(VMOVNTPD):
    case M(VMOVNTDQ):
    case M(VMOVNTDQA):
        return true;
    case M(MOVUPS):
    case M(MOVUPD):
    case M(MOVDQU):
    case M(LDDQU):
    case M(PCMPESTRI):
    case M(PCMPESTRM):
    case M(PCMPISTRI):
    case M(PCMPISTRM):
        return false;
    default:
        if (instruction->extension == ZYDIS_ISA_EXT_SHA)
            return __builtin_cpu_is("intel");
        return !instruction->vex && instruction->access_bytes == 16;
    }
}

/* These show or change the interrupt flag or a segment, or exist in 32-bit code alone. */
static bool needs_the_machine(const struct decoding *decoding)
{
    static const ZydisMnemonic mnemonics[] = {M(PUSHF), M(PUSHFD), M(PUSHFQ), M(POPF), M(POPFD),
                                              M(POPFQ), M(PUSHA),  M(PUSHAD), M(POPA), M(POPAD),
                                              M(SALC),  M(BOUND),  M(ARPL)};
    for (size_t i = 0; i < sizeof mnemonics / sizeof *mnemonics; i++)
        if (decoding->info.mnemonic == mnemonics[i])
            return true;
    return decoding->info.meta.category == ZYDIS_CATEGORY_DECIMAL ||
           decoding->info.address_width == 16 ||
           (decoding->info.mnemonic == M(MOV) && names_segment_register(&decoding->operands[1]));
}

void decode_kind(struct instruction *instruction, const struct decoding *decoding)
{
    if (decoding->info.attributes & ZYDIS_ATTRIB_IS_PRIVILEGED)
        instruction->kind = (uint8_t)fault(instruction, SIGSEGV);
    else if (!extension_is_supported(decoding->info.meta.isa_ext) ||
             decoding->info.encoding > ZYDIS_INSTRUCTION_ENCODING_VEX)
        instruction->kind = (uint8_t)unsupported(instruction);
    else
        instruction->kind = (uint8_t)kind_by_mnemonic(instruction, decoding);
    if (decoding->mode.ring_0 && (instruction->kind == KIND_FAULT || needs_the_machine(decoding)))
        instruction->kind = KIND_SYSTEM;
    instruction->needs_alignment = instruction->access_bytes && needs_alignment(instruction);
}
