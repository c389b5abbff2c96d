#include "vm/code/decoding.h"

#include <glib.h>
#include <signal.h>
#include <string.h>

struct operand decoding_register(ZydisRegister name)
{
    if (name >= ZYDIS_REGISTER_AL && name <= ZYDIS_REGISTER_R15B) {
        int id = (int)name - ZYDIS_REGISTER_AL; /* al to bl, ah to bh, spl and onwards */
        return (struct operand){OPERAND_GPR, (uint8_t)(id < 4 ? id : id - 4)};
    }
    if (name >= ZYDIS_REGISTER_AX && name <= ZYDIS_REGISTER_R15)
        return (struct operand){OPERAND_GPR, (uint8_t)((name - ZYDIS_REGISTER_AX) % GPR_COUNT)};
    if (name >= ZYDIS_REGISTER_XMM0 && name <= ZYDIS_REGISTER_YMM31)
        return (struct operand){OPERAND_VECTOR,
                                (uint8_t)((name - ZYDIS_REGISTER_XMM0) % VECTOR_COUNT)};
    return (struct operand){OPERAND_NONE, NO_GPR};
}

static void decode_memory(struct instruction *instruction, const struct decoding *decoding,
                          const ZydisDecodedOperand *operand)
{
    const ZydisDecodedOperandMem *memory = &operand->mem;
    instruction->rip_relative =
        memory->base == ZYDIS_REGISTER_RIP || memory->base == ZYDIS_REGISTER_EIP;
    instruction->memory = (struct memory_operand){
        .displacement = memory->disp.value +
                        (instruction->rip_relative ? (int64_t)instruction_end(instruction) : 0),
        .base = decoding_register(memory->base).number,
        .index = decoding_register(memory->index).number,
        .scale = memory->scale ? (uint8_t)__builtin_ctz(memory->scale) : 0,
        .segment = memory->segment == ZYDIS_REGISTER_FS   ? SEGMENT_FS
                   : memory->segment == ZYDIS_REGISTER_GS ? SEGMENT_GS
                                                          : SEGMENT_NONE,
        .short_address = decoding->info.address_width == 32,
    };
    instruction->access_bytes = operand->size / 8;
    instruction->reads_memory = operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ;
    instruction->writes_memory = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
    /* cmpxchg stores the old value back when it fails. */
    instruction->reads_memory |= (operand->actions & ZYDIS_OPERAND_ACTION_CONDWRITE) != 0;
}

static struct operand decode_operand(struct instruction *instruction,
                                     const struct decoding *decoding, size_t index)
{
    const ZydisDecodedOperand *operand = &decoding->operands[index];
    switch (operand->type) {
    case ZYDIS_OPERAND_TYPE_REGISTER:
        return decoding_register(operand->reg.value);
    case ZYDIS_OPERAND_TYPE_MEMORY:
        decode_memory(instruction, decoding, operand);
        return (struct operand){OPERAND_MEMORY, 0};
    case ZYDIS_OPERAND_TYPE_IMMEDIATE:
        instruction->immediate = operand->imm.value.s;
        if (operand->imm.is_relative)
            instruction->immediate =
                (int64_t)((instruction_end(instruction) + (uint64_t)instruction->immediate) &
                          low_bits(decoding->mode.bits));
        return (struct operand){OPERAND_IMMEDIATE, 0};
    default:
        return (struct operand){OPERAND_NONE, 0};
    }
}

static bool is_floating(const ZydisDecodedInstruction *info)
{
    const ZydisExceptionClass class = info->meta.exception_class;
    return class == ZYDIS_EXCEPTION_CLASS_SSE2 || class == ZYDIS_EXCEPTION_CLASS_SSE3 ||
           class == ZYDIS_EXCEPTION_CLASS_AVX2 || class == ZYDIS_EXCEPTION_CLASS_AVX3 ||
           (info->meta.category == ZYDIS_CATEGORY_CONVERT &&
            info->meta.isa_ext != ZYDIS_ISA_EXT_BASE &&
            info->meta.isa_ext != ZYDIS_ISA_EXT_LONGMODE);
}

static void decode_encoding(struct instruction *instruction, const ZydisDecodedInstruction *info)
{
    instruction->mnemonic = (uint16_t)info->mnemonic;
    instruction->extension = (uint8_t)info->meta.isa_ext;
    instruction->width = info->operand_width / 8;
    instruction->prefix_count = info->raw.prefix_count;
    for (size_t i = 0; i < info->raw.prefix_count; i++)
        instruction->idle_prefix |= info->raw.prefixes[i].type == ZYDIS_PREFIX_TYPE_IGNORED;
    instruction->vex = info->encoding == ZYDIS_INSTRUCTION_ENCODING_VEX;
    instruction->locked = info->attributes & ZYDIS_ATTRIB_HAS_LOCK;
    instruction->floating = is_floating(info);
    instruction->repeat_while_different = info->attributes & ZYDIS_ATTRIB_HAS_REPNE;
    instruction->repeated =
        info->attributes & (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE);
    if (info->attributes & ZYDIS_ATTRIB_HAS_MODRM) {
        instruction->modrm_offset = info->raw.modrm.offset;
        instruction->tail_offset = (uint8_t)(info->raw.modrm.offset + 1 + info->raw.disp.size / 8 +
                                             ((info->attributes & ZYDIS_ATTRIB_HAS_SIB) != 0));
    }
    instruction->memory = (struct memory_operand){
        .base = NO_GPR,
        .index = NO_GPR,
        .short_address = info->address_width == 32,
        .segment = info->attributes & ZYDIS_ATTRIB_HAS_SEGMENT_FS   ? SEGMENT_FS
                   : info->attributes & ZYDIS_ATTRIB_HAS_SEGMENT_GS ? SEGMENT_GS
                                                                    : SEGMENT_NONE,
    };
}

ZyanStatus decoding_run(struct decoding *decoding, struct mode mode, const uint8_t *bytes,
                        size_t available)
{
    ZydisDecoder decoder;
    decoding->mode = mode;
    ZydisDecoderInit(&decoder,
                     mode.bits == 64 ? ZYDIS_MACHINE_MODE_LONG_64 : ZYDIS_MACHINE_MODE_LEGACY_32,
                     mode.bits == 64 ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
    /* The guest's processor lacks these, so their encodings are no-ops. */
    ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_CET, false);
    ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MPX, false);
    ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_CLDEMOTE, false);
    return ZydisDecoderDecodeFull(&decoder, bytes, available, &decoding->info, decoding->operands);
}

void instruction_decode(struct instruction *instruction, struct mode mode, guest_addr address,
                        const uint8_t *bytes, size_t available)
{
    struct decoding decoding;
    ZyanStatus status = available == 0 ? ZYDIS_STATUS_NO_MORE_DATA
                                       : decoding_run(&decoding, mode, bytes, available);

    *instruction = (struct instruction){.address = address, .word = mode.bits / 8};
    instruction->length = ZYAN_SUCCESS(status) ? decoding.info.length
                                               : (uint8_t)MIN(available, MAX_INSTRUCTION_BYTES);
    if (available > 0)
        memcpy(instruction->bytes, bytes, instruction->length);
    if (!ZYAN_SUCCESS(status)) {
        bool unfetchable =
            status == ZYDIS_STATUS_NO_MORE_DATA || status == ZYDIS_STATUS_INSTRUCTION_TOO_LONG;
        instruction->kind = KIND_FAULT;
        instruction->signal = unfetchable ? SIGSEGV : SIGILL;
        return;
    }

    decode_encoding(instruction, &decoding.info);
    struct operand visible[ZYDIS_MAX_OPERAND_COUNT_VISIBLE] = {{0}};
    for (size_t i = 0; i < decoding.info.operand_count_visible; i++)
        visible[i] = decode_operand(instruction, &decoding, i);
    instruction->target = visible[0];
    instruction->left = visible[1];
    instruction->right = visible[2];

    decode_kind(instruction, &decoding);
    if (instruction->kind == KIND_NOP || instruction->kind == KIND_FAULT) {
        instruction->reads_memory = instruction->writes_memory = false;
        return;
    }
    if (instruction->kind == KIND_SYSTEM && mode.ring_0) {
        instruction->use.read = instruction->use.maybe_written =
            (struct lanes){UINT64_MAX, 0, LANE_FLAGS};
        return;
    }
    decode_lanes(instruction, &decoding);
    decode_passage(instruction, &decoding);
}

const char *instruction_legacy_name(const struct instruction *instruction)
{
    const char *name = ZydisMnemonicGetString(instruction->mnemonic);
    return name + (instruction->vex && name[0] == 'v');
}

unsigned instruction_element_bytes(const struct instruction *instruction)
{
    static const char sizes[] = "bwdq";
    const char *name = instruction_legacy_name(instruction);
    const size_t length = strlen(name);
    const char *size = strchr(sizes, name[length - 1]);
    if (size && (g_str_has_prefix(name, "padd") || g_str_has_prefix(name, "psub") ||
                 g_str_has_prefix(name, "pmull") || g_str_has_prefix(name, "pcmpgt")))
        return 1U << (size - sizes);
    if (length == 5 && name[3] == 'p' && !g_str_has_prefix(name, "xor") &&
        !g_str_has_prefix(name, "and"))
        return name[4] == 'd' ? 8 : name[4] == 's' ? 4 : 0;
    return 0;
}

guest_addr operand_offset(const struct memory_operand *operand, const struct registers *registers)
{
    guest_addr offset = (guest_addr)operand->displacement;
    if (operand->base != NO_GPR)
        offset += registers->gpr[operand->base];
    if (operand->index != NO_GPR)
        offset += registers->gpr[operand->index] << operand->scale;
    return operand->short_address ? (uint32_t)offset : offset;
}

guest_addr operand_address(const struct memory_operand *operand, const struct registers *registers)
{
    guest_addr base = operand->segment == SEGMENT_FS   ? registers->fs_base
                      : operand->segment == SEGMENT_GS ? registers->gs_base
                                                       : 0;
    return base + operand_offset(operand, registers);
}
