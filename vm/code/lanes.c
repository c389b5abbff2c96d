/* vm/code/lanes.c - the register lanes that an instruction reads and writes.
 *
 * Zydis lists the operands. The rules here add what it leaves to its caller. They may claim too
 * many reads, never too few, and a write is sure only if it happens for all inputs.
 */
#include "vm/code/decoding.h"

enum { ALL_LANES = 0xf, XMM_LANES = 0x7 };

static uint64_t gpr_lanes(ZydisRegister name, bool writing)
{
    if (name >= ZYDIS_REGISTER_AH && name <= ZYDIS_REGISTER_BH)
        return 0x2;
    if (name <= ZYDIS_REGISTER_R15B)
        return 0x1;
    if (name <= ZYDIS_REGISTER_R15W)
        return 0x3;
    return name <= ZYDIS_REGISTER_R15D && !writing ? 0x7 : ALL_LANES;
}

/* Instructions whose vector operands are the low bytes of their registers, as many as Zydis
 * says. Others with small operands, such as movhps, mean some other part. */
static bool is_scalar(ZydisMnemonic mnemonic)
{
    switch (mnemonic) {
    case M(ADDSD):
    case M(SUBSD):
    case M(MULSD):
    case M(DIVSD):
    case M(MINSD):
    case M(MAXSD):
    case M(ADDSS):
    case M(SUBSS):
    case M(MULSS):
    case M(DIVSS):
    case M(MINSS):
    case M(MAXSS):
    case M(SQRTSD):
    case M(SQRTSS):
    case M(ROUNDSD):
    case M(ROUNDSS):
    case M(CMPSD):
    case M(CMPSS):
    case M(COMISD):
    case M(COMISS):
    case M(UCOMISD):
    case M(UCOMISS):
    case M(VCOMISD):
    case M(VCOMISS):
    case M(VUCOMISD):
    case M(VUCOMISS):
    case M(CVTSI2SD):
    case M(CVTSI2SS):
    case M(CVTSD2SS):
    case M(CVTSS2SD):
    case M(CVTSD2SI):
    case M(CVTSS2SI):
    case M(CVTTSD2SI):
    case M(CVTTSS2SI):
    case M(VCVTSD2SI):
    case M(VCVTSS2SI):
    case M(VCVTTSD2SI):
    case M(VCVTTSS2SI):
    case M(MOVSD):
    case M(MOVSS):
    case M(MOVD):
    case M(MOVQ):
    case M(VMOVSD):
    case M(VMOVSS):
    case M(VMOVD):
    case M(VMOVQ):
    case M(MOVLPS):
    case M(MOVLPD):
    case M(MOVDDUP):
    case M(CVTPS2PD):
    case M(CVTDQ2PD):
        return true;
    default:
        return false;
    }
}

/* Zydis says that these read their target, because they keep its upper part. */
static bool only_writes_low_part(ZydisMnemonic mnemonic)
{
    switch (mnemonic) {
    case M(CVTSI2SD):
    case M(CVTSI2SS):
    case M(CVTSD2SS):
    case M(CVTSS2SD):
    case M(SQRTSD):
    case M(SQRTSS):
    case M(ROUNDSD):
    case M(ROUNDSS):
    case M(MOVSD):
    case M(MOVSS):
    case M(MOVLPS):
    case M(MOVLPD):
        return true;
    default:
        return false;
    }
}

/* True if the result is the same whatever the two source registers hold, when they are one. */
static bool ignores_equal_sources(const struct decoding *decoding)
{
    switch (decoding->info.mnemonic) {
    case M(XOR):
    case M(SUB):
    case M(SBB):
    case M(PXOR):
    case M(XORPS):
    case M(XORPD):
    case M(VPXOR):
    case M(VXORPS):
    case M(VXORPD):
    case M(PCMPEQB):
    case M(PCMPEQW):
    case M(PCMPEQD):
    case M(VPCMPEQB):
    case M(VPCMPEQW):
    case M(VPCMPEQD): {
        const ZydisDecodedOperand *last =
            &decoding->operands[decoding->info.operand_count_visible - 1];
        return last[0].type == ZYDIS_OPERAND_TYPE_REGISTER && last[-1].type == last[0].type &&
               last[-1].reg.value == last[0].reg.value;
    }
    default:
        return false;
    }
}

static void add_gpr(struct instruction *instruction, ZydisRegister name, unsigned actions)
{
    unsigned number = decoding_register(name).number;
    if (actions & ZYDIS_OPERAND_ACTION_MASK_READ)
        instruction->use.read.gpr |= gpr_lanes(name, false) << 4 * number;
    if (actions & ZYDIS_OPERAND_ACTION_WRITE)
        instruction->use.written.gpr |= gpr_lanes(name, true) << 4 * number;
    if (actions & ZYDIS_OPERAND_ACTION_CONDWRITE)
        instruction->use.maybe_written.gpr |= gpr_lanes(name, true) << 4 * number;
    instruction->gprs |= (uint16_t)BIT(number);
}

static void add_vector(struct instruction *instruction, ZydisRegister name, unsigned bits,
                       unsigned actions)
{
    unsigned number = decoding_register(name).number;
    uint64_t whole = name >= ZYDIS_REGISTER_YMM0 ? ALL_LANES : XMM_LANES;
    bool scalar = bits <= 64 && is_scalar(instruction->mnemonic);
    uint64_t lanes = !scalar ? whole : bits <= 32 ? 0x1 : 0x3;
    bool writes = actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
    bool merges = writes && ((bits < 128 && !scalar && !instruction->vex) ||
                             (actions & ZYDIS_OPERAND_ACTION_CONDWRITE));

    if ((actions & ZYDIS_OPERAND_ACTION_MASK_READ) || merges)
        instruction->use.read.vector |= lanes << 4 * number;
    if (writes)
        instruction->use.written.vector |= (instruction->vex ? ALL_LANES : lanes) << 4 * number;
    instruction->vectors |= (uint16_t)BIT(number);
}

static void add_address_register(struct instruction *instruction, ZydisRegister name)
{
    if (decoding_register(name).kind == OPERAND_GPR)
        add_gpr(instruction, name, ZYDIS_OPERAND_ACTION_READ);
    else if (decoding_register(name).kind == OPERAND_VECTOR)
        add_vector(instruction, name, 256, ZYDIS_OPERAND_ACTION_READ);
}

static void use_x87(struct instruction *instruction)
{
    instruction->use.read.other |= LANE_X87;
    instruction->use.written.other |= LANE_X87;
}

static void add_register(struct instruction *instruction, const ZydisDecodedOperand *operand,
                         unsigned actions)
{
    ZydisRegister name = operand->reg.value;
    struct operand known = decoding_register(name);
    if (known.kind == OPERAND_GPR) {
        add_gpr(instruction, name, actions);
        instruction->data_gprs |= (uint16_t)BIT(known.number);
    } else if (known.kind == OPERAND_VECTOR) {
        add_vector(instruction, name, operand->size, actions);
    } else if (name >= ZYDIS_REGISTER_ST0 && name <= ZYDIS_REGISTER_MM7) {
        use_x87(instruction);
    }
}

static uint64_t flag_lanes(ZydisAccessedFlagsMask mask)
{
    return (mask & ZYDIS_CPUFLAG_CF ? BIT(FLAG_CF) : 0) |
           (mask & ZYDIS_CPUFLAG_PF ? BIT(FLAG_PF) : 0) |
           (mask & ZYDIS_CPUFLAG_AF ? BIT(FLAG_AF) : 0) |
           (mask & ZYDIS_CPUFLAG_ZF ? BIT(FLAG_ZF) : 0) |
           (mask & ZYDIS_CPUFLAG_SF ? BIT(FLAG_SF) : 0) |
           (mask & ZYDIS_CPUFLAG_OF ? BIT(FLAG_OF) : 0);
}

/* A count of zero leaves the flags alone. */
static bool may_do_nothing(const struct instruction *instruction, const struct decoding *decoding)
{
    ZydisInstructionCategory category = decoding->info.meta.category;
    if (category != ZYDIS_CATEGORY_SHIFT && category != ZYDIS_CATEGORY_ROTATE)
        return instruction->repeated;
    const ZydisDecodedOperand *count =
        &decoding->operands[decoding->info.operand_count_visible - 1];
    return count->type != ZYDIS_OPERAND_TYPE_IMMEDIATE ||
           (count->imm.value.u & (instruction->width == 8 ? 63 : 31)) == 0 ||
           (category == ZYDIS_CATEGORY_ROTATE && instruction->width < 4);
}

static void add_flags(struct instruction *instruction, const struct decoding *decoding)
{
    const ZydisAccessedFlags *flags = decoding->info.cpu_flags;
    if (!flags)
        return;
    uint64_t written = flag_lanes(flags->modified | flags->set_0 | flags->set_1);
    uint64_t undefined = flag_lanes(flags->undefined);
    ZydisMnemonic mnemonic = decoding->info.mnemonic;
    /* The manuals call AF undefined after these, but every processor clears it. */
    if (mnemonic == M(AND) || mnemonic == M(OR) || mnemonic == M(XOR) || mnemonic == M(TEST))
        written = LANE_FLAGS;
    if (mnemonic == M(FCOMI) || mnemonic == M(FCOMIP) || mnemonic == M(FUCOMI) ||
        mnemonic == M(FUCOMIP))
        written = LANE_FLAGS;
    if (may_do_nothing(instruction, decoding)) {
        undefined |= written;
        written = 0;
    }
    instruction->use.read.other |= flag_lanes(flags->tested);
    instruction->use.written.other |= written;
    instruction->use.maybe_written.other |= undefined & ~written;
}

static void use_all_vectors(struct instruction *instruction, uint64_t read, uint64_t written)
{
    const uint64_t each = UINT64_C(0x1111111111111111);
    instruction->use.read.vector = read * each;
    instruction->use.written.vector = written * each;
    instruction->vectors = UINT16_MAX;
}

/* Turns the sure writes of general registers into reads and writes. */
static void distrust_writes(struct instruction *instruction)
{
    struct lane_use *use = &instruction->use;
    use->written.gpr |= use->maybe_written.gpr;
    use->read.gpr |= use->written.gpr;
}

static void add_unlisted(struct instruction *instruction)
{
    switch (instruction->mnemonic) {
    case M(BSF):
    case M(BSR):
        instruction->use.maybe_written.gpr = instruction->use.written.gpr;
        instruction->use.written.gpr = 0;
        break;
    case M(CMPXCHG):
    case M(CMPXCHG8B):
    case M(CMPXCHG16B):
        distrust_writes(instruction);
        break;
    case M(XLAT):
        add_gpr(instruction, ZYDIS_REGISTER_AL, ZYDIS_OPERAND_ACTION_READ);
        break;
    case M(CPUID):
        add_gpr(instruction, ZYDIS_REGISTER_ECX, ZYDIS_OPERAND_ACTION_READ);
        break;
    case M(SYSCALL):
        instruction->use.read.other |= LANE_FLAGS;
        break;
    case M(VZEROUPPER):
        use_all_vectors(instruction, 0, 0x8);
        break;
    case M(VZEROALL):
        use_all_vectors(instruction, 0, ALL_LANES);
        break;
    case M(FXSAVE):
    case M(FXSAVE64):
    case M(XSAVE):
    case M(XSAVE64):
    case M(FXRSTOR):
    case M(FXRSTOR64):
    case M(XRSTOR):
    case M(XRSTOR64):
        use_all_vectors(instruction, ALL_LANES, ALL_LANES);
        use_x87(instruction);
        break;
    default:
        if (instruction->extension == ZYDIS_ISA_EXT_X87 ||
            instruction->extension == ZYDIS_ISA_EXT_MMX)
            use_x87(instruction);
    }
}

void decode_lanes(struct instruction *instruction, const struct decoding *decoding)
{
    unsigned allowed = ignores_equal_sources(decoding) ? ZYDIS_OPERAND_ACTION_MASK_WRITE : ~0U;
    for (size_t i = 0; i < decoding->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &decoding->operands[i];
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER) {
            bool overwritten = i == 0 && only_writes_low_part(instruction->mnemonic);
            add_register(instruction, operand,
                         overwritten ? ZYDIS_OPERAND_ACTION_WRITE : operand->actions & allowed);
        } else if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
            add_address_register(instruction, operand->mem.base);
            add_address_register(instruction, operand->mem.index);
        }
    }
    /* A 32-bit lea is arithmetic, and the upper halves of its inputs do not matter. */
    if (instruction->kind == KIND_LEA && instruction->width < 8)
        instruction->use.read.gpr &= UINT64_C(0x7777777777777777);
    if (decoding->info.meta.category == ZYDIS_CATEGORY_STRINGOP) {
        /* Zydis omits the pointer updates of some string instructions. */
        const uint64_t pointers = (uint64_t)ALL_LANES << 4 * RSI | (uint64_t)ALL_LANES << 4 * RDI;
        for (unsigned gpr = RSI; gpr <= RDI; gpr++)
            if (instruction->gprs & BIT(gpr))
                instruction->use.maybe_written.gpr |= pointers & (uint64_t)ALL_LANES << 4 * gpr;
    }
    add_flags(instruction, decoding);
    add_unlisted(instruction);
}
