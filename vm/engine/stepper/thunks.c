#include "vm/engine/stepper/thunks.h"

#include "state/memory.h"
#include "vm/code/assembler.h"

#include <Zydis/MetaInfo.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <xmmintrin.h>

/* An instruction remembers its thunk as an offset, with the generation of the area above it. */
enum { AREA_BITS = 24, AREA_BYTES = 1 << AREA_BITS, MAX_THUNK_BYTES = 1024 };

/* The data has a page to itself, since stores near running code are slow. */
struct thunks {
    uint8_t operand[THUNK_OPERAND_BYTES];
    void *host_stack;
    volatile int signal;
    uint32_t generation;
    uint8_t *leave;
    uint8_t *first;
    struct assembler assembler;
    _Alignas(PAGE_BYTES) uint8_t code[AREA_BYTES];
};

typedef uint16_t thunk_function(struct registers *registers, uint32_t packed_flags);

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

static void move_registers(struct assembler *assembler, const struct instruction *instruction,
                           unsigned base, bool loading)
{
    uint16_t vectors =
        loading ? instruction->vectors : lanes_registers(instruction->use.written.vector);
    FOR_EACH_BIT(gpr, instruction->data_gprs)
        emit_memory(assembler, loading ? OP_LOAD : OP_STORE, (unsigned)gpr,
                    at_register(base, (int64_t)(gpr * sizeof(uint64_t))), 0);
    FOR_EACH_BIT(vector, vectors) {
        size_t offset = offsetof(struct registers, vector) + vector * VECTOR_BYTES;
        emit_vector(assembler, loading ? OP_LOAD_VECTOR : OP_STORE_VECTOR, (unsigned)vector,
                    instruction->vex, at_register(base, (int64_t)offset));
    }
}

static bool uses_flags(const struct lane_use *use)
{
    return (use->read.other | use->written.other | use->maybe_written.other) & LANE_FLAGS;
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

G_GNUC_NO_INLINE static bool build(struct thunks *thunks, struct instruction *instruction)
{
    struct assembler *assembler = &thunks->assembler;
    if (assembler->at + MAX_THUNK_BYTES > thunks->code + AREA_BYTES) {
        assembler->at = thunks->first;
        thunks->generation = thunks->generation % UINT8_MAX + 1;
    }
    uint32_t offset = (uint32_t)(assembler->at - thunks->code);
    unsigned base = (unsigned)__builtin_ctz(~instruction->data_gprs & 0xff00U);

    emit_save_host(assembler, &thunks->host_stack);
    emit_registers(assembler, OP_LOAD, base, RDI, 0);
    if (uses_flags(&instruction->use)) {
        emit_registers(assembler, OP_LOAD32, RAX, RSI, 0);
        emit_unpack_flags(assembler);
    }
    move_registers(assembler, instruction, base, true);
    const struct instruction encoded = for_the_host(instruction);
    if (instruction->access_bytes == 0)
        emit_bytes(assembler, encoded.bytes, encoded.length);
    else if (!emit_relocated(assembler, &encoded, at_host(thunks->operand)))
        return false;
    move_registers(assembler, instruction, base, false);
    emit_pack_flags(assembler);
    if (instruction->vex && instruction->vectors)
        EMIT(assembler, 0xc5, 0xf8, 0x77); /* vzeroupper */
    emit_jump(assembler, ALWAYS, thunks->leave);
    instruction->thunk = thunks->generation << AREA_BITS | offset;
    return true;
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

/* Reading MXCSR is slow, so it is left alone where it cannot matter. */
static bool may_use_mxcsr(const struct instruction *instruction)
{
    return instruction->passage != PASSAGE_MOVE && instruction->extension != ZYDIS_ISA_EXT_BASE &&
           instruction->extension != ZYDIS_ISA_EXT_LONGMODE &&
           (instruction->vectors != 0 || instruction->access_bytes != 0);
}

int thunks_run(struct thunks *thunks, struct instruction *instruction, struct registers *registers)
{
    if (instruction->thunk >> AREA_BITS != thunks->generation && !build(thunks, instruction))
        return SIGILL;
    bool x87 = instruction_uses_x87(instruction);
    bool sse = x87 || may_use_mxcsr(instruction);
    bool flags = uses_flags(&instruction->use);
    thunk_function *thunk = (thunk_function *)(thunks->code + instruction->thunk % AREA_BYTES);

    if (sse && _mm_getcsr() != registers->mxcsr)
        _mm_setcsr(registers->mxcsr);
    if (x87)
        x87_load(&registers->x87);
    thunks->signal = 0;
    uint16_t packed = thunk(registers, flags ? registers_packed_flags(registers) : 0);
    bool completed = thunks->signal == 0;
    if (x87)
        x87_save(completed ? &registers->x87 : &(struct x87){0});
    if (flags && completed)
        registers_unpack_flags(registers, packed);
    const uint32_t mxcsr = sse ? _mm_getcsr() : MXCSR_DEFAULT;
    if (sse && completed && mxcsr != registers->mxcsr)
        registers->mxcsr = mxcsr;
    /* Changing MXCSR is slow, and C code does not mind its flags, so they are left as they fall. */
    if ((mxcsr & ~MXCSR_STICKY) != MXCSR_DEFAULT)
        _mm_setcsr(MXCSR_DEFAULT);
    return thunks->signal;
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
