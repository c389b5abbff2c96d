#include "vm/engine/stepper/thunks.h"

#include "state/memory.h"
#include "vm/code/assembler.h"

#include <Zydis/Mnemonic.h>
#include <string.h>
#include <sys/mman.h>
#include <xmmintrin.h>

/* An instruction remembers its thunk as an offset, with the generation of the area above it. */
enum { AREA_BITS = 24, AREA_BYTES = 1 << AREA_BITS, MAX_BYTES_PER_INSTRUCTION = 1024 };

enum {
    OP_SET_BYTE = 0xc6,
    OP_SET_IF = 0x0f90,
    OP_TEST = WIDE | 0x85,
    FIELD_CALL = 2,
    FIELD_DECREMENT = 1
};

/* The data has a page to itself, since stores near running code are slow. */
struct thunks {
    uint8_t operand[THUNK_OPERAND_BYTES];
    void *host_stack;
    struct registers *registers;
    uint8_t *place; /* of a lone instruction's operand */
    struct locator locator;
    uint32_t flags; /* packed */
    uint32_t done;  /* instructions of this round of a batch */
    uint32_t rounds_left;
    bool taken; /* the batch's branch */
    bool holds_mxcsr;
    volatile int signal;
    uint32_t generation;
    uint8_t *leave;
    uint8_t *first;
    struct assembler assembler;
    _Alignas(PAGE_BYTES) uint8_t code[AREA_BYTES];
};

/* A thunk that is being written, and what the host's registers hold at its end. */
struct builder {
    struct thunks *thunks;
    struct assembler *assembler;
    unsigned base; /* points at the guest's registers; NO_GPR if none does */
    bool holds_flags;
    uint16_t held_vectors; /* their low halves */
};

struct thunks *thunks_create(void)
{
    struct thunks *thunks =
        host_reserve(0, sizeof *thunks, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE);
    if (!thunks)
        return NULL;
    thunks->leave = thunks->assembler.at = thunks->code;
    emit_return_to_host(&thunks->assembler, &thunks->host_stack);
    thunks->first = thunks->assembler.at;
    thunks->generation = 1;
    return thunks;
}

void thunks_destroy(struct thunks *thunks)
{
    munmap(thunks, sizeof *thunks);
}

uint8_t *thunks_operand(struct thunks *thunks)
{
    return thunks->operand;
}

static void move_registers(struct builder *builder, const struct instruction *instruction,
                           uint16_t gprs, uint16_t vectors, bool loading)
{
    FOR_EACH_BIT(gpr, gprs)
        emit_memory(builder->assembler, loading ? OP_LOAD : OP_STORE, (unsigned)gpr,
                    at_register(builder->base, (int64_t)(gpr * sizeof(uint64_t))), 0);
    FOR_EACH_BIT(vector, vectors) {
        size_t offset = offsetof(struct registers, vector) + vector * VECTOR_BYTES;
        emit_vector(builder->assembler, loading ? OP_LOAD_VECTOR : OP_STORE_VECTOR,
                    (unsigned)vector, instruction->vex,
                    at_register(builder->base, (int64_t)offset));
    }
}

static bool changes_flags(const struct lane_use *use)
{
    return (use->written.other | use->maybe_written.other) & LANE_FLAGS;
}

/* A flag that an instruction keeps, or leaves undefined, may be the old one. */
static bool needs_flags(const struct lane_use *use)
{
    return (use->read.other & LANE_FLAGS) ||
           (changes_flags(use) && (~use->written.other & LANE_FLAGS));
}

/* A few forms of 32-bit code mean something else to the host, so it gets their longer ones. */
static struct instruction for_the_host(const struct instruction *original)
{
    struct instruction instruction = *original;
    uint8_t *opcode = instruction.bytes + instruction.prefix_count;
    const bool steps_by_one = (*opcode & 0xf0) == 0x40;
    if (instruction.word == 8)
        return instruction;
    if (*opcode == 0x82)
        *opcode = 0x80;
    if (!steps_by_one && (*opcode & 0xfc) != 0xa0)
        return instruction;
    opcode[1] = steps_by_one ? 0xc0 | (*opcode & 0xf) : 0;
    opcode[0] = steps_by_one ? 0xff : 0x88 | ((*opcode & 3) ^ 2);
    instruction.modrm_offset = instruction.prefix_count + 1;
    instruction.length = instruction.tail_offset = instruction.prefix_count + 2;
    return instruction;
}

static void fetch_flags(struct builder *builder)
{
    if (builder->holds_flags)
        return;
    emit_memory(builder->assembler, OP_LOAD32, RAX, at_host(&builder->thunks->flags), 0);
    emit_unpack_flags(builder->assembler);
    builder->holds_flags = true;
}

static bool has_operand(const struct instruction *instruction)
{
    return instruction->kind != KIND_LEA && instruction->access_bytes != 0;
}

/* Expects the place of its memory operand in rax. No instruction names all the registers from which
 * the base and the pointer are chosen. A call keeps the base, and the pointer needs no prefix. */
static void emit_instruction(struct builder *builder, const struct instruction *instruction)
{
    struct assembler *assembler = builder->assembler;
    const struct lane_use *use = &instruction->use;
    const uint16_t gprs =
        instruction->kind == KIND_LEA ? instruction->gprs : instruction->data_gprs;
    const struct instruction encoded = for_the_host(instruction);
    unsigned pointer = NO_GPR;

    if (has_operand(instruction)) {
        pointer = (unsigned)__builtin_ctzll(~gprs & (BIT(RCX) | BIT(RBX) | BIT(RSI) | BIT(RDI)));
        emit_registers(assembler, OP_LOAD, pointer, RAX, 0);
    }
    if (builder->base == NO_GPR || (gprs & BIT(builder->base))) {
        builder->base = (unsigned)__builtin_ctz(~gprs & 0xf000U);
        emit_memory(assembler, OP_LOAD, builder->base, at_host(&builder->thunks->registers), 0);
    }
    if (needs_flags(use))
        fetch_flags(builder);
    move_registers(builder, instruction, gprs,
                   instruction->vectors & ~(instruction->vex ? 0 : builder->held_vectors), true);
    builder->held_vectors |= instruction->vectors;
    if (pointer == NO_GPR)
        emit_bytes(assembler, encoded.bytes, encoded.length);
    else
        emit_relocated(assembler, &encoded, at_register(pointer, 0));
    move_registers(builder, instruction,
                   gprs & lanes_registers(use->written.gpr | use->maybe_written.gpr),
                   lanes_registers(use->written.vector), false);
    if (gprs & BIT(RSP))
        emit_memory(assembler, OP_LOAD, RSP, at_host(&builder->thunks->host_stack), 0);
    if (changes_flags(use)) {
        emit_pack_flags(assembler);
        emit_memory(assembler, OP_STORE32, RAX, at_host(&builder->thunks->flags), 0);
        builder->holds_flags = true;
    }
    if (instruction->vex && instruction->vectors)
        EMIT(assembler, 0xc5, 0xf8, 0x77); /* vzeroupper */
}

/* Returns the name of what is written next, which is aligned for a batch. */
static uint32_t make_room(struct thunks *thunks, uint32_t instructions)
{
    struct assembler *assembler = &thunks->assembler;
    if (assembler->at + (size_t)(instructions + 1) * MAX_BYTES_PER_INSTRUCTION >
        thunks->code + AREA_BYTES) {
        assembler->at = thunks->first;
        thunks->generation = thunks->generation % UINT8_MAX + 1;
    }
    emit_alignment(assembler, _Alignof(struct batch));
    return thunks->generation << AREA_BITS | (uint32_t)(assembler->at - thunks->code);
}

G_GNUC_NO_INLINE static void build(struct thunks *thunks, struct instruction *instruction)
{
    struct builder builder = {thunks, &thunks->assembler, NO_GPR, false, 0};
    instruction->thunk = make_room(thunks, 1);
    emit_save_host(builder.assembler, &thunks->host_stack);
    emit_memory(builder.assembler, OP_LOAD, RAX, at_host(&thunks->place), 0);
    emit_instruction(&builder, instruction);
    emit_jump(builder.assembler, ALWAYS, thunks->leave);
}

static void emit_locate(struct builder *builder, const struct instruction *instruction)
{
    struct assembler *assembler = builder->assembler;
    const struct locator *locator = &builder->thunks->locator;
    emit_memory(assembler, OP_LOAD, RDI, at_host(&locator->context), 0);
    emit_constant(assembler, RSI, (uintptr_t)instruction);
    EMIT(assembler, 0x50); /* push rax, which aligns the stack */
    emit_memory(assembler, OP_INDIRECT, FIELD_CALL, at_host(&locator->locate), 0);
    EMIT(assembler, 0x59); /* pop rcx */
    emit_registers(assembler, OP_TEST, RAX, RAX, 0);
    emit_jump(assembler, IF_EQUAL, builder->thunks->leave);
    builder->holds_flags = false;
    builder->held_vectors = 0;
}

static void emit_branch(struct builder *builder, const struct instruction *branch,
                        const uint8_t *again)
{
    struct assembler *assembler = builder->assembler;
    const unsigned condition = instruction_condition(branch);
    fetch_flags(builder);
    emit_memory(assembler, OP_SET_IF | condition, 0, at_host(&builder->thunks->taken), 0);
    if (!again)
        return;
    uint8_t *past = emit_jump(assembler, condition ^ 1, NULL);
    emit_memory(assembler, OP_INDIRECT, FIELD_DECREMENT, at_host(&builder->thunks->rounds_left), 0);
    emit_jump(assembler, IF_DIFFERENT, again);
    retarget_jump(past, assembler->at);
}

static bool uses_mxcsr(const struct instruction *instruction)
{
    return instruction->floating || instruction->mnemonic == ZYDIS_MNEMONIC_STMXCSR ||
           instruction->mnemonic == ZYDIS_MNEMONIC_VSTMXCSR;
}

bool thunks_can_batch(const struct instruction *instruction)
{
    return instruction->kind == KIND_PLAIN || instruction->kind == KIND_NOP ||
           instruction->kind == KIND_BRANCH ||
           (instruction->kind == KIND_JUMP && instruction_is_direct_branch(instruction)) ||
           (instruction->kind == KIND_LEA && !instruction->rip_relative && instruction->word == 8);
}

G_GNUC_NO_INLINE static void build_batch(struct thunks *thunks, struct instruction *first,
                                         uint32_t most)
{
    struct assembler *assembler = &thunks->assembler;
    struct builder builder = {thunks, assembler, NO_GPR, false, 0};
    first->batch = make_room(thunks, most);
    struct batch *batch = (struct batch *)assembler->at;
    *batch = (struct batch){.instructions = first};
    assembler->at += sizeof *batch;

    emit_save_host(assembler, &thunks->host_stack);
    const uint8_t *start = assembler->at;
    for (; batch->count < most && thunks_can_batch(&first[batch->count]); batch->count++) {
        const struct instruction *instruction = &first[batch->count];
        lane_use_append(&batch->use, &instruction->use);
        batch->uses_mxcsr |= uses_mxcsr(instruction);
        if (instruction->kind == KIND_BRANCH) {
            emit_branch(&builder, instruction,
                        (guest_addr)instruction->immediate == first->address ? start : NULL);
        } else if (instruction->kind == KIND_JUMP) {
            emit_memory(assembler, IMMEDIATE_8 | OP_SET_BYTE, 0, at_host(&thunks->taken), true);
        } else if (instruction->kind != KIND_NOP) {
            emit_memory(assembler, OP_SET32, 0, at_host(&thunks->done), batch->count);
            if (has_operand(instruction))
                emit_locate(&builder, instruction);
            emit_instruction(&builder, instruction);
        }
    }
    emit_memory(assembler, OP_SET32, 0, at_host(&thunks->done), batch->count);
    emit_jump(assembler, ALWAYS, thunks->leave);
}

struct batch *thunks_batch(struct thunks *thunks, struct instruction *first, uint32_t count)
{
    if (first->batch >> AREA_BITS != thunks->generation)
        build_batch(thunks, first, count);
    return (struct batch *)(thunks->code + first->batch % AREA_BYTES);
}

struct fxsave_image {
    _Alignas(16) struct x87 x87;
    uint8_t rest[512 - sizeof(struct x87)];
};

#define ALL_XMM                                                                                    \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",       \
        "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"

void x87_load(const struct x87 *x87)
{
    struct fxsave_image image = {.x87 = *x87};
    uint32_t mxcsr = _mm_getcsr();
    memcpy((uint8_t *)&image + 24, &mxcsr, sizeof mxcsr);
    __asm__ volatile("fxrstor64 %0" : : "m"(image) : ALL_XMM);
}

void x87_save(struct x87 *x87)
{
    struct fxsave_image image = {0};
    __asm__ volatile("fxsave64 %0; fninit" : "+m"(image));
    *x87 = image.x87;
    memset(x87->unused, 0, sizeof x87->unused);
}

static void enter(struct thunks *thunks, const void *code, struct registers *registers,
                  const struct lane_use *use, bool sse)
{
    const bool x87 = use->read.other & LANE_X87;
    if (sse && !thunks->holds_mxcsr) {
        _mm_setcsr(registers->mxcsr);
        thunks->holds_mxcsr = true;
    }
    if (x87)
        x87_load(&registers->x87);
    thunks->registers = registers;
    thunks->flags = registers_packed_flags(registers);
    thunks->signal = 0;
    ((void (*)(void))code)();
    if (x87)
        x87_save(&registers->x87);
    if (changes_flags(use))
        registers_unpack_flags(registers, (uint16_t)thunks->flags);
}

void thunks_settle(struct thunks *thunks, struct registers *registers)
{
    if (!thunks->holds_mxcsr)
        return;
    thunks->holds_mxcsr = false;
    const uint32_t mxcsr = _mm_getcsr();
    /* As a branch, this keeps the next thunk from waiting for the value. */
    if (mxcsr != registers->mxcsr)
        registers->mxcsr = mxcsr;
    /* Changing MXCSR is slow, and C code does not mind its flags, so they are left as they fall. */
    if ((mxcsr & ~MXCSR_STICKY) != MXCSR_DEFAULT)
        _mm_setcsr(MXCSR_DEFAULT);
}

int thunks_run(struct thunks *thunks, struct instruction *instruction, struct registers *registers,
               uint8_t *operand)
{
    if (instruction->thunk >> AREA_BITS != thunks->generation)
        build(thunks, instruction);
    thunks->place = operand;
    enter(thunks, thunks->code + instruction->thunk % AREA_BYTES, registers, &instruction->use,
          uses_mxcsr(instruction));
    thunks_settle(thunks, registers);
    return thunks->signal;
}

uint64_t thunks_run_batch(struct thunks *thunks, const struct batch *batch,
                          struct registers *registers, struct locator locator, uint32_t rounds)
{
    const struct instruction *last = &batch->instructions[batch->count - 1];
    thunks->locator = locator;
    thunks->rounds_left = rounds;
    thunks->taken = false;
    enter(thunks, batch + 1, registers, &batch->use, batch->uses_mxcsr);
    registers->rip = thunks->done < batch->count ? batch->instructions[thunks->done].address
                     : thunks->taken             ? (guest_addr)last->immediate
                                                 : instruction_end(last);
    return (uint64_t)(rounds - MAX(thunks->rounds_left, 1)) * batch->count + thunks->done;
}

bool thunks_catch(struct thunks *thunks, int signal, ucontext_t *context)
{
    greg_t *rip = &context->uc_mcontext.gregs[REG_RIP];
    if ((uintptr_t)*rip - (uintptr_t)thunks->code >= AREA_BYTES)
        return false;
    thunks->signal = signal;
    *rip = (greg_t)(uintptr_t)thunks->leave;
    return true;
}
