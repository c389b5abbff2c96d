#include "tests/engine/sequences.h"

#include "tests/unit/suites.h"
#include "vm/code/assembler.h"
#include "vm/code/listing.h"

#include <Zydis/Zydis.h>
#include <string.h>

#define M(name) ZYDIS_MNEMONIC_##name

enum { FLAGS_OFFSET = 0x900, STACK_OFFSET = 0xe00, ITERATIONS = 6, SLOTS = 6 };

struct generator {
    GRand *random;
    struct assembler assembler;
    const uint8_t *start;
    unsigned flag_slots; /* that are in use */
    int depth;           /* of pushes */
};

static unsigned pick(struct generator *generator, unsigned limit)
{
    return random_below(generator->random, limit);
}

static bool is_comparable(const struct instruction *instruction)
{
    switch (instruction->mnemonic) {
    case M(NOP):
    case M(PAUSE): /* vendors disagree about 0f 0d, and about prefixes on these */
        return instruction->prefix_count == 0 && instruction->bytes[1] != 0x0d;
    case M(CPUID):
    case M(XGETBV):
    case M(POPF):
    case M(POPFQ):
    case M(LDMXCSR):
    case M(VLDMXCSR):
    case M(STD):
    case M(ENTER):
    case M(LEAVE):
    case M(FNSTENV):
    case M(FNSAVE):
    case M(FXRSTOR):
    case M(FXRSTOR64):
    case M(CLFLUSH):
    case M(FXSAVE):
    case M(FXSAVE64):
        return false;
    default:
        return instruction->extension != ZYDIS_ISA_EXT_XSAVE &&
               instruction->extension != ZYDIS_ISA_EXT_RDWRFSGS &&
               instruction->extension != ZYDIS_ISA_EXT_SSE4A &&
               instruction->extension != ZYDIS_ISA_EXT_GFNI &&
               instruction->extension != ZYDIS_ISA_EXT_VAES &&
               instruction->extension != ZYDIS_ISA_EXT_VPCLMULQDQ;
    }
}

static bool has_safe_address(const struct instruction *instruction)
{
    const struct memory_operand *memory = &instruction->memory;
    int64_t offset = memory->displacement - (instruction->rip_relative ? (int64_t)DATA_ADDRESS : 0);
    bool in_data = offset >= 0 && offset < COUNTER_OFFSET / 2;
    bool in_constants =
        !instruction->writes_memory && offset >= (int64_t)PAGE_BYTES && offset < 0x1400;
    return (in_data || in_constants) && memory->segment == SEGMENT_NONE && !memory->short_address &&
           (memory->base == RBX || instruction->rip_relative) &&
           (memory->index == NO_GPR || memory->index == RBP ||
            instruction->extension == ZYDIS_ISA_EXT_AVX2GATHER);
}

/* Keeps the instruction that was just written at `start`, if it is safe to compare. */
static bool accept(struct generator *generator, uint8_t *start)
{
    const uint64_t reserved = BIT(RBX) | BIT(RBP) | BIT(RSP);
    struct instruction instruction;
    instruction_decode(&instruction, LINUX_MODE,
                       CODE_ADDRESS + (uint64_t)(start - generator->start), start,
                       MAX_INSTRUCTION_BYTES);
    const struct lane_use *use = &instruction.use;
    bool regular =
        instruction.kind <= KIND_LEA || (instruction.kind == KIND_IRREGULAR && instruction.vex &&
                                         instruction.mnemonic != M(VMASKMOVDQU));

    generator->assembler.at = start;
    if (!regular || !is_comparable(&instruction) ||
        (lanes_registers(use->written.gpr | use->maybe_written.gpr) & reserved) ||
        ((instruction.reads_memory || instruction.writes_memory) &&
         !has_safe_address(&instruction)))
        return false;
    generator->assembler.at += instruction.length;
    return true;
}

static void emit_random_operand(struct generator *generator)
{
    struct assembler *out = &generator->assembler;
    uint8_t field = (uint8_t)(pick(generator, 8) << 3);
    int32_t offset = (int32_t)(pick(generator, 8) * (pick(generator, 8) ? 32 : 3) +
                               (pick(generator, 4) ? 0 : (unsigned)PAGE_BYTES));
    switch (pick(generator, 8)) {
    case 0:
        EMIT(out, 0x84 | field, (uint8_t)(pick(generator, 4) << 6 | RBP << 3 | RBX));
        break;
    case 1:
        EMIT(out, 0x05 | field);
        offset +=
            (int32_t)(DATA_ADDRESS - CODE_ADDRESS) - (int32_t)(out->at + 4 - generator->start);
        break;
    case 2:
    case 3:
        EMIT(out, 0x80 | field | RBX);
        break;
    default:
        EMIT(out, (uint8_t)(0xc0 | field | pick(generator, 8)));
        return;
    }
    emit_bytes(out, &offset, sizeof offset);
}

static void emit_any_instruction(struct generator *generator)
{
    static const uint8_t prefixes[] = {0x66, 0x66, 0xf2, 0xf3, 0xf0};
    struct assembler *out = &generator->assembler;
    unsigned family = pick(generator, 8);
    uint8_t *start = out->at;
    do {
        if (family == 0 && __builtin_cpu_supports("avx2")) {
            EMIT(out, 0xc4, (uint8_t)(pick(generator, 8) << 5 | (1 + pick(generator, 3))),
                 (uint8_t)(pick(generator, 256) | (pick(generator, 2) ? 0x78 : 0)));
        } else {
            if (pick(generator, 2))
                EMIT(out, prefixes[pick(generator, sizeof prefixes)]);
            if (pick(generator, 2))
                EMIT(out, (uint8_t)(0x40 | pick(generator, 16)));
            if (family >= 4)
                EMIT(out, 0x0f);
            if (family == 7)
                EMIT(out, pick(generator, 2) ? 0x38 : 0x3a);
        }
        EMIT(out, (uint8_t)pick(generator, 256));
        emit_random_operand(generator);
        random_fill(generator->random, out->at, MAX_INSTRUCTION_BYTES);
    } while (!accept(generator, start));
}

/* One of `opcodes`, with any operands. */
static void emit_one_of(struct generator *generator, const unsigned *opcodes, unsigned count,
                        bool vector)
{
    static const uint8_t prefixes[] = {0x66, 0xf2, 0xf3};
    struct assembler *out = &generator->assembler;
    uint8_t *start = out->at;
    do {
        const unsigned opcode = opcodes[pick(generator, count)];
        if (vector ? pick(generator, 4) != 0 : pick(generator, 4) == 0)
            EMIT(out, prefixes[vector ? pick(generator, sizeof prefixes) : 0]);
        if (pick(generator, 2))
            EMIT(out, (uint8_t)(0x40 | pick(generator, 16)));
        if (opcode > UINT8_MAX)
            EMIT(out, (uint8_t)(opcode >> 8));
        EMIT(out, (uint8_t)opcode);
        emit_random_operand(generator);
        random_fill(generator->random, out->at, MAX_INSTRUCTION_BYTES);
    } while (!accept(generator, start));
}

/* Shifts, rotations, products, bit tests and bit scans. */
static void emit_undefined_flags(struct generator *generator)
{
    static const unsigned opcodes[] = {0xc0,   0xc1,   0xd0,   0xd1,   0xd2,   0xd3,
                                       0xf7,   0x69,   0x0faf, 0x0fa3, 0x0fab, 0x0fba,
                                       0x0fa4, 0x0fa5, 0x0fac, 0x0fad, 0x0fbc, 0x0fbd};
    emit_one_of(generator, opcodes, G_N_ELEMENTS(opcodes), false);
}

static void emit_floating_instruction(struct generator *generator)
{
    static const unsigned sse[] = {0x0f2a, 0x0f2c, 0x0f2d, 0x0f2e, 0x0f2f, 0x0f51, 0x0f58, 0x0f59,
                                   0x0f5a, 0x0f5b, 0x0f5c, 0x0f5d, 0x0f5e, 0x0f5f, 0x0fc2, 0x0fe6};
    static const unsigned x87[] = {0xd8, 0xd9, 0xda, 0xdb, 0xdc, 0xdd, 0xde, 0xdf};
    if (pick(generator, 4))
        emit_one_of(generator, sse, G_N_ELEMENTS(sse), true);
    else
        emit_one_of(generator, x87, G_N_ELEMENTS(x87), false);
}

/* Puts flags where the comparison will see them: at once, or after some way to another block. */
static void emit_flag_reader(struct generator *generator)
{
    struct assembler *out = &generator->assembler;
    const struct memory_operand slot =
        at_register(RBX, FLAGS_OFFSET + 8 * (int64_t)generator->flag_slots++);
    switch (pick(generator, 6)) {
    case 0:
        EMIT(out, 0xeb, 0);
        break;
    case 1:
        emit_jump(out, pick(generator, 16), NULL);
        break;
    case 2:
        EMIT(out, 0xe8, 2, 0, 0, 0, 0xeb, 1, 0xc3); /* a call to a lone ret */
        break;
    default:
        break;
    }
    switch (pick(generator, 4)) {
    case 0:
        EMIT(out, 0x9c); /* pushf */
        emit_memory(out, 0x8f, 0, slot, 0);
        return;
    case 1:
        EMIT(out, 0x9f); /* lahf */
        break;
    default:
        emit_registers(out, 0x0f90 | pick(generator, 16), 0, RAX, 0);
    }
    emit_memory(out, PREFIX_66 | OP_STORE32, RAX, slot, 0);
}

static const uint8_t flowing_gprs[] = {RAX, RDX, RSI, R8, R11, R12};

/* The moves and arithmetic through which carried values flow. */
static void emit_flowing_instruction(struct generator *generator)
{
    static const unsigned integer[] = {OP_LOAD32,
                                       OP_STORE32,
                                       OP_LOAD32,
                                       OP_STORE32,
                                       0x01,
                                       0x03,
                                       0x29,
                                       0x2b,
                                       0x31,
                                       0x33,
                                       0x0faf,
                                       0x0f44,
                                       0x11,
                                       IMMEDIATE_8 | 0x83,
                                       IMMEDIATE_8 | 0xc1};
    static const unsigned packed_vector[] = {0x0ffe, 0x0fd4, 0x0ffa, 0x0ffb, 0x0fef, 0x0f28,
                                             0x0f29, 0x0f58, 0x0f58, 0x0f5c, 0x0f2e};
    static const unsigned vector[] = {0x0f10, 0x0f11, 0x0f58, 0x0f59, 0x0f5c, 0x0f5f};
    struct assembler *out = &generator->assembler;
    struct memory_operand slot =
        at_register(RBX, (int64_t)pick(generator, SLOTS) * (pick(generator, 8) ? 8 : 4));
    unsigned gpr = flowing_gprs[pick(generator, sizeof flowing_gprs)];
    unsigned other = flowing_gprs[pick(generator, sizeof flowing_gprs)];
    unsigned opcode =
        integer[pick(generator, G_N_ELEMENTS(integer))] | (pick(generator, 4) ? WIDE : 0);
    uint8_t *start = out->at;

    if (pick(generator, 3) == 0) {
        bool packed = pick(generator, 2) == 0;
        opcode = packed ? packed_vector[pick(generator, G_N_ELEMENTS(packed_vector))]
                        : vector[pick(generator, G_N_ELEMENTS(vector))];
        EMIT(out, packed ? 0x66 : pick(generator, 6) ? 0xf2 : 0xf3);
        slot.displacement &= packed ? ~15 : ~0;
        gpr = pick(generator, 4);
        other = pick(generator, 4);
    } else if (pick(generator, 8) == 0) {
        opcode = OP_LEA;
        slot = (struct memory_operand){.base = (uint8_t)other, .index = RBP, .displacement = 5};
    }
    if (opcode == OP_LEA || pick(generator, 2))
        emit_memory(out, opcode, gpr, slot, 7);
    else
        emit_registers(out, opcode, gpr, other, 7);
    accept(generator, start);
}

/* A comparison, and an instruction that uses it: often a cmov between the same two registers. */
static void emit_comparison(struct generator *generator)
{
    struct assembler *out = &generator->assembler;
    unsigned gprs[] = {flowing_gprs[pick(generator, sizeof flowing_gprs)],
                       flowing_gprs[pick(generator, sizeof flowing_gprs)]};
    struct memory_operand slot = at_register(RBX, (int64_t)pick(generator, SLOTS) * 8);
    unsigned wide = pick(generator, 4) ? WIDE : 0;
    unsigned target = pick(generator, 2);
    uint8_t *start = out->at;
    /* What is compared is often a sum. */
    if (pick(generator, 2)) {
        emit_registers(out, wide | IMMEDIATE_8 | 0x83, FIELD_SUBTRACT, gprs[0],
                       (int64_t)pick(generator, 7) - 3);
        accept(generator, start);
        start = out->at;
    }
    switch (pick(generator, 6)) {
    case 0:
        emit_memory(out, wide | (pick(generator, 2) ? 0x39 : 0x3b), gprs[0], slot, 0);
        break;
    case 1:
        emit_registers(out, wide | IMMEDIATE_8 | 0x83, FIELD_COMPARE, gprs[0],
                       (int64_t)pick(generator, 4) - 2);
        break;
    case 2:
        emit_memory(out, (wide ? PREFIX_66 : 0) | 0x0f2f, pick(generator, 3), slot, 0);
        break;
    default:
        emit_registers(out, wide | 0x3b, gprs[0], gprs[1], 0);
    }
    accept(generator, start);
    start = out->at;
    if (pick(generator, 2))
        emit_registers(out, wide | 0x0f40 | pick(generator, 16), gprs[target], gprs[!target], 0);
    else
        emit_memory(out, 0x0f90 | pick(generator, 16), 0, at_register(RBX, 0x80), 0);
    accept(generator, start);
}

static void emit_stack_instruction(struct generator *generator, bool pushing)
{
    unsigned gpr = flowing_gprs[pick(generator, sizeof flowing_gprs)];
    if (pick(generator, 6) == 0)
        emit_memory(&generator->assembler, pushing ? 0xff : 0x8f, pushing ? 6 : 0,
                    at_register(RBX, 64), 0);
    else
        EMIT(&generator->assembler, (uint8_t)(0x40 | gpr >> 3),
             (uint8_t)((pushing ? 0x50 : 0x58) | (gpr & 7)));
    generator->depth += pushing ? 1 : -1;
}

/* A string instruction or a bit-string one, with registers that keep it in bounds. */
static void emit_irregular_instruction(struct generator *generator)
{
    static const uint8_t strings[] = {0xa4, 0xa6, 0xaa, 0xac, 0xae};
    struct assembler *out = &generator->assembler;
    unsigned opcode = strings[pick(generator, sizeof strings)] | pick(generator, 2);
    emit_constant(out, RCX, pick(generator, 12));
    if (pick(generator, 4) == 0) {
        emit_registers(out, IMMEDIATE_32 | WIDE | 0x69 /* imul */, RCX, RCX,
                       (int64_t)pick(generator, 200) - 100);
        emit_memory(out, (0x0fa3 + 8 * pick(generator, 4)) | (pick(generator, 2) ? WIDE : 0), RCX,
                    at_register(RBX, 0x200), 0);
        return;
    }
    emit_memory(out, OP_LEA, RSI, at_register(RBX, 0x100 + pick(generator, 32)), 0);
    emit_memory(out, OP_LEA, RDI, at_register(RBX, 0x100 + pick(generator, 32)), 0);
    EMIT(out, pick(generator, 4) ? 0xfc : 0xfd); /* cld, std */
    if (pick(generator, 4))
        EMIT(out, (opcode & 6) == 6 && pick(generator, 2) ? 0xf2 : 0xf3);
    EMIT(out, pick(generator, 2) ? 0x48 : 0x40, (uint8_t)opcode, 0xfc);
}

/* As in `out[count++] = x`. It may land on the slots that other instructions use. */
static void emit_store_at_cursor(struct generator *generator)
{
    static const unsigned stores[] = {OP_STORE32, OP_STORE,        OP_SET32,
                                      OP_SET,     OP_STORE_VECTOR, PREFIX_F3 | OP_STORE_VECTOR};
    struct assembler *out = &generator->assembler;
    const unsigned cursor = R12;
    const unsigned store = stores[pick(generator, G_N_ELEMENTS(stores))];
    const unsigned way = pick(generator, 6);
    struct memory_operand place = {.base = RBX,
                                   .index = (uint8_t)cursor,
                                   .scale = (uint8_t)pick(generator, 4),
                                   .displacement = way > 1 ? 64 : 0};
    uint8_t *start = out->at;
    emit_registers(out, (way == 0 || way == 5 ? WIDE : 0) | IMMEDIATE_8 | 0x83, 4 /* and */, cursor,
                   31);
    accept(generator, start);
    if (way == 5) { /* a pointer */
        emit_memory(out, OP_LEA, RAX, place, 0);
        place = at_register(RAX, 3);
    } else if (way > 1) {
        emit_registers(out, IMMEDIATE_8 | 0x83, FIELD_SUBTRACT, cursor, 8);
        place.index = RAX;
    }
    if (way == 2) {
        emit_registers(out, WIDE | 0x63 /* movsxd */, RAX, cursor, 0);
    } else if (way == 3) {
        emit_registers(out, OP_LOAD32, RAX, cursor, 0);
        EMIT(out, 0x48, 0x98); /* cdqe */
    } else if (way == 4) {
        emit_memory(out, OP_STORE32, cursor, at_register(RBX, 0x400), 0);
        emit_memory(out, WIDE | 0x63, RAX, at_register(RBX, 0x400), 0);
    }
    emit_memory(out, store, store & IMMEDIATE_32 ? 0 : pick(generator, 3), place, -7);
}

/* The arithmetic, shuffles and moves of a vectorised sum, among four registers and two slots. */
static void emit_reduction_instruction(struct generator *generator, bool mostly_ymm)
{
    enum { OF_0F3A = 0x300 };
    static const unsigned opcodes[] = {
        0x58, 0x58,           0x58,           0x58,           0x58,           0x5c,
        0x59, 0x5e,           0x5d,           0x5f,           0x7c,           0x7c,
        0x10, 0x10,           0x11,           0x28,           0x12,           0x14,
        0x15, 0x16,           0x70,           0x73,           0xc6,           0xfe,
        0xd4, OF_0F3A | 0x04, OF_0F3A | 0x05, OF_0F3A | 0x06, OF_0F3A | 0x0c, OF_0F3A | 0x19};
    static const uint8_t prefixes[] = {0x66, 0xf3, 0xf2};
    struct assembler *out = &generator->assembler;
    const unsigned opcode = opcodes[pick(generator, G_N_ELEMENTS(opcodes))];
    const bool vex =
        __builtin_cpu_supports("avx2") && (opcode >= OF_0F3A || mostly_ymm || pick(generator, 2));
    uint8_t *start = out->at;
    for (int tries = 0; tries < 32; tries++) {
        const bool ymm = mostly_ymm ? pick(generator, 8) != 0 : pick(generator, 2);
        const unsigned prefix = pick(generator, ymm ? 2 : 4);
        const unsigned field = (pick(generator, 2) ? 1 : pick(generator, 4)) << 3;
        if (vex)
            EMIT(out, 0xc4, opcode >= OF_0F3A ? 0xe3 : 0xe1,
                 (uint8_t)((15 - pick(generator, 3)) << 3 | (ymm ? 4U : 0U) | prefix));
        if (!vex && prefix != 0)
            EMIT(out, prefixes[prefix - 1]);
        if (!vex)
            EMIT(out, 0x0f);
        if (pick(generator, 4))
            EMIT(out, (uint8_t)opcode, (uint8_t)(0xc0 | field | pick(generator, 3)));
        else
            EMIT(out, (uint8_t)opcode, (uint8_t)(0x40 | field | RBX),
                 (uint8_t)(32 * pick(generator, 2)));
        EMIT(out, (uint8_t)(pick(generator, 2) ? pick(generator, 256) : 4 * pick(generator, 4)));
        if (accept(generator, start))
            return;
    }
}

static void emit_piece(struct generator *generator, bool flowing)
{
    struct assembler *out = &generator->assembler;
    unsigned choice = pick(generator, 20);
    if (choice == 0) {
        emit_irregular_instruction(generator);
    } else if (choice <= 2) {
        emit_stack_instruction(generator, generator->depth == 0 || pick(generator, 2));
    } else if (choice == 3) {
        uint8_t *jump = emit_jump(out, pick(generator, 16), NULL);
        emit_any_instruction(generator);
        retarget_jump(jump, out->at);
    } else if (choice == 4) {
        EMIT(out, 0xe8, 2, 0, 0, 0, 0xeb, 1, 0xc3); /* a call to a lone ret */
    } else if (flowing && choice > 16) {
        emit_comparison(generator);
    } else if (flowing && choice > 6) {
        emit_flowing_instruction(generator);
    } else if (choice <= 8 && pick(generator, 2)) {
        emit_undefined_flags(generator);
    } else if (choice <= 8) {
        emit_floating_instruction(generator);
    } else {
        emit_any_instruction(generator);
    }
    if (pick(generator, flowing ? 32 : 6) == 0)
        emit_flag_reader(generator);
    /* Short spans, so that one instruction for the stepper does not take the rest from Unicorn. */
    if (pick(generator, 3) == 0)
        EMIT(out, 0xeb, 0);
}

/* Edge cases of integers and floating-point numbers are far likelier than chance would make them.
 */
static void fill_values(GRand *random, void *bytes, size_t size)
{
    static const uint64_t edges[] = {0,
                                     1,
                                     UINT64_MAX,
                                     INT64_MAX,
                                     BIT(63),
                                     UINT32_MAX,
                                     BIT(31),
                                     0x7ff0000000000000,
                                     0x7ff8000000000001,
                                     0x7fc0000100000003,
                                     0x3ff0000000000000,
                                     0x3f80000040490fdb,
                                     0xfff8000000000000, /* the NaN that the processor makes */
                                     0x7ff0000000000123, /* a signalling one */
                                     0xffc00002ff800001,
                                     0x0010000000000001, /* nearly denormal */
                                     0x0080000100800000,
                                     0x7fefffffffffffff};
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        double number = g_rand_double_range(random, -100, 100);
        uint64_t value = random_below(random, 4) == 0
                             ? edges[random_below(random, G_N_ELEMENTS(edges))]
                             : random_word(random) >> (random_below(random, 3) * 29);
        memcpy((uint8_t *)bytes + at, random_below(random, 4) == 0 ? (void *)&number : &value,
               sizeof value);
    }
}

static void choose_plan(GRand *random, struct carry_plan *plan, bool defers_r12)
{
    const guest_addr words[] = {REGISTER_ADDRESS(gpr[R12]), REGISTER_ADDRESS(gpr[RDX]),
                                REGISTER_ADDRESS(vector[1]), DATA_ADDRESS + 8, DATA_ADDRESS + 16};
    plan->fold_counters = random_below(random, 3) == 0;
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        const bool is_cursor = defers_r12 && words[i] == REGISTER_ADDRESS(gpr[R12]);
        if (!is_cursor && random_below(random, 2) == 0)
            continue;
        struct carried_word *word = &plan->words[plan->word_count++];
        word->address = words[i];
        word->deferred = is_cursor || random_below(random, 4) == 0;
        word->halves = is_cursor || random_below(random, 5) == 0 ? 1 : 3;
        word->halves |= is_cursor && random_below(random, 3) == 0 ? 2 : 0;
        /* The second word of a vector is mostly carried as its first is. */
        if ((words[i] == REGISTER_ADDRESS(vector[1]) || words[i] == DATA_ADDRESS + 16) &&
            random_below(random, 2) == 0) {
            word[1] = (struct carried_word){words[i] + 8, word->halves,
                                            word->deferred ^ (random_below(random, 8) == 0)};
            plan->word_count++;
        }
    }
}

/* Mostly as programs have them. Otherwise denormals are flushed, or an exception is unmasked. */
static void choose_floating_state(GRand *random, struct registers *registers)
{
    const uint32_t flush_to_zero = 0x8000;
    const uint32_t denormals_are_zero = 0x40;
    struct x87 *x87 = &registers->x87;
    registers->mxcsr |=
        random_below(random, 4) << 13 |
        (random_below(random, 2) ? MXCSR_STICKY : random_below(random, 2) * MXCSR_INEXACT);
    if (random_below(random, 8) == 0)
        registers->mxcsr |=
            random_below(random, 2) * flush_to_zero | random_below(random, 2) * denormals_are_zero;
    if (random_below(random, 16) == 0) {
        registers->mxcsr &= ~(0x80U << random_below(random, 6));
        x87->control &= (uint16_t)~BIT(random_below(random, 6));
    }
    x87->control ^= (uint16_t)(random_below(random, 4) << 10);
    x87->tags = (uint8_t)low_bits(random_below(random, 8));
    for (size_t i = 0; i < G_N_ELEMENTS(x87->stack); i++) {
        double number = 0;
        fill_values(random, &number, sizeof number);
        memcpy(x87->stack[i], &(long double){number}, 10);
    }
}

/* Up to all four words of a register, and perhaps one in memory. */
static void choose_vector_plan(GRand *random, struct carry_plan *plan)
{
    const bool deferred = random_below(random, 8) != 0;
    const unsigned most = __builtin_cpu_supports("avx2") ? 4 : 2;
    const unsigned words = random_below(random, 2) ? most : 1 + random_below(random, most);
    for (unsigned word = 0; word < words; word++)
        plan->words[plan->word_count++] =
            (struct carried_word){REGISTER_ADDRESS(vector[1]) + UINT64_C(8) * word,
                                  words == 1 && random_below(random, 2) ? 1 : 3,
                                  deferred ^ (random_below(random, 16) == 0)};
    if (random_below(random, 4) == 0)
        plan->words[plan->word_count++] =
            (struct carried_word){DATA_ADDRESS + UINT64_C(8) * random_below(random, 8),
                                  random_below(random, 2) ? 1 : 3, deferred};
}

void sequence_generate(struct sequence *sequence, uint32_t seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct generator generator = {random, {sequence->code}, sequence->code, 0, 0};
    struct registers *registers = &sequence->registers;
    const uint32_t iterations = ITERATIONS;

    memset(sequence, 0, sizeof *sequence);
    const bool appends = seed % 8 == 7;
    const bool reduces = sequence_is_reduction(seed);
    for (unsigned pieces = 1 + random_below(random, appends || reduces ? 6 : 14); pieces > 0;
         pieces--) {
        if (reduces)
            emit_reduction_instruction(&generator, seed / 8 % 2 == 0);
        else if (appends && random_below(random, 3) == 0)
            emit_store_at_cursor(&generator);
        else
            emit_piece(&generator, seed % 2 != 0);
    }
    while (generator.depth > 0)
        emit_stack_instruction(&generator, false);
    /* The flags go where the comparison will see them. */
    for (unsigned condition = 0; condition < 16; condition += 2)
        if (seed % 4 == 0)
            emit_memory(&generator.assembler, 0x0f90 | condition, 0,
                        at_register(RBX, COUNTER_OFFSET + 8 + condition), 0);
    emit_memory(&generator.assembler, IMMEDIATE_8 | 0x83, FIELD_SUBTRACT,
                at_register(RBX, COUNTER_OFFSET), 1);
    emit_jump(&generator.assembler, IF_DIFFERENT, sequence->code);
    EMIT(&generator.assembler, 0x0f, 0x05);
    sequence->size = (size_t)(generator.assembler.at - sequence->code);

    registers_reset(registers);
    fill_values(random, registers->gpr, sizeof registers->gpr);
    for (size_t i = 0; i < VECTOR_COUNT; i++)
        fill_values(random, registers->vector[i],
                    __builtin_cpu_supports("avx2") ? VECTOR_BYTES : VECTOR_BYTES / 2);
    registers_set_rflags(registers, random_word(random) & 0x8d5);
    choose_floating_state(random, registers);
    /* A replay that raises a new flag is refused. */
    registers->mxcsr |= reduces && random_below(random, 8) != 0 ? MXCSR_STICKY : 0;
    registers->rip = CODE_ADDRESS;
    registers->gpr[RBX] = DATA_ADDRESS;
    registers->gpr[RBP] = UINT64_C(32) * random_below(random, 3);
    registers->gpr[RSP] = DATA_ADDRESS + STACK_OFFSET;
    fill_values(random, sequence->data, sizeof sequence->data);
    memcpy(sequence->data + COUNTER_OFFSET, &iterations, sizeof iterations);
    if (reduces)
        choose_vector_plan(random, &sequence->plan);
    else if (seed % 2 != 0)
        choose_plan(random, &sequence->plan, appends);
}

char *sequence_listing(const struct sequence *sequence)
{
    GString *text = g_string_new(NULL);
    struct instruction instruction;
    for (size_t at = 0; at < sequence->size; at += instruction.length) {
        instruction_decode(&instruction, LINUX_MODE, CODE_ADDRESS + at, sequence->code + at,
                           MAX_INSTRUCTION_BYTES);
        g_autofree char *line = listing_of(&instruction);
        g_string_append_printf(text, "%s; ", line);
    }
    return g_string_free(text, false);
}
