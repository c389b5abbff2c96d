/* vm/engine/stepper/emulated.c - instructions that would show or change the host's own state. */
#include "vm/engine/stepper/stepper.h"

#include <Zydis/Mnemonic.h>
#include <signal.h>
#include <string.h>

#define M(name) ZYDIS_MNEMONIC_##name

enum { MXCSR_VALID = 0xffff, HALF_VECTOR = 16 };
enum { COMPONENT_X87 = 1, COMPONENT_SSE = 2, COMPONENT_AVX = 4 };
enum { IMAGE_MXCSR = 24, IMAGE_STACK = 32, IMAGE_XMM = 160, IMAGE_HEADER = 512, IMAGE_YMM = 576 };

static guest_addr effective_address(const struct stepper *stepper)
{
    return operand_address(&stepper->instruction->memory, &stepper->state->registers);
}

static bool set_mxcsr(struct stepper *stepper, uint32_t value)
{
    uint32_t *mxcsr = &stepper->state->registers.mxcsr;
    if (value > MXCSR_VALID)
        return step_fault(stepper, SIGSEGV, 0);
    /* A replay runs under the MXCSR that the segment began with. */
    if (stepper->tracker && stepper->tracker->deferred_sources != 0 && value != *mxcsr)
        stepper->tracker->escaped |= stepper->tracker->deferred_sources;
    *mxcsr = value;
    return true;
}

static bool save_image(struct stepper *stepper, guest_addr image, uint64_t components)
{
    struct registers *registers = &stepper->state->registers;
    const uint32_t mxcsr[] = {registers->mxcsr, MXCSR_VALID};
    bool saved = true;
    if (components & COMPONENT_X87)
        saved = step_store(stepper, image, &registers->x87, IMAGE_MXCSR) &&
                step_store(stepper, image + IMAGE_STACK, registers->x87.stack,
                           sizeof registers->x87.stack);
    if (components & (COMPONENT_SSE | COMPONENT_AVX))
        saved = saved && step_store(stepper, image + IMAGE_MXCSR, mxcsr, sizeof mxcsr);
    for (size_t half = 0; half < 2; half++)
        for (size_t i = 0; i < VECTOR_COUNT && (components & COMPONENT_SSE << half); i++)
            saved = saved &&
                    step_store(stepper, image + (half ? IMAGE_YMM : IMAGE_XMM) + i * HALF_VECTOR,
                               registers->vector[i] + half * HALF_VECTOR, HALF_VECTOR);
    return saved;
}

/* Components that are asked for but not `present` take their initial values. */
static bool restore_image(struct stepper *stepper, guest_addr image, uint64_t components,
                          uint64_t present)
{
    struct registers *registers = &stepper->state->registers;
    struct registers next = *registers;
    struct registers initial;
    bool loaded = true;

    registers_reset(&initial);
    if (components & COMPONENT_X87) {
        next.x87 = initial.x87;
        loaded =
            !(present & COMPONENT_X87) || step_load(stepper, image, &next.x87, sizeof next.x87);
    }
    for (size_t half = 0; half < 2; half++) {
        for (size_t i = 0; i < VECTOR_COUNT && (components & COMPONENT_SSE << half); i++) {
            uint8_t *target = memset(next.vector[i] + half * HALF_VECTOR, 0, HALF_VECTOR);
            if (present & COMPONENT_SSE << half)
                loaded =
                    loaded &&
                    step_load(stepper, image + (half ? IMAGE_YMM : IMAGE_XMM) + i * HALF_VECTOR,
                              target, HALF_VECTOR);
        }
    }
    if (components & (COMPONENT_SSE | COMPONENT_AVX))
        loaded = loaded && step_load(stepper, image + IMAGE_MXCSR, &next.mxcsr, sizeof next.mxcsr);
    if (!loaded || !set_mxcsr(stepper, next.mxcsr))
        return false;
    /* Through the processor, which drops the bits it does not keep. */
    x87_load(&next.x87);
    x87_save(&next.x87);
    *registers = next;
    return true;
}

static bool step_state_image(struct stepper *stepper, bool saving, bool extended)
{
    guest_addr image = effective_address(stepper);
    uint64_t components = extended ? stepper->state->registers.gpr[RAX] & XSAVE_COMPONENTS
                                   : COMPONENT_X87 | COMPONENT_SSE;
    uint64_t present = components;
    if (image % (extended ? 64 : 16) != 0)
        return step_fault(stepper, SIGSEGV, image);
    if (extended && !step_load(stepper, image + IMAGE_HEADER, &present, sizeof present))
        return false;
    if (!saving)
        return restore_image(stepper, image, components, present);
    present |= components;
    return save_image(stepper, image, components) &&
           (!extended || step_store(stepper, image + IMAGE_HEADER, &present, sizeof present));
}

/* fnstenv and fnsave, without the addresses of the last x87 instruction and operand. */
static bool step_x87_environment(struct stepper *stepper)
{
    uint8_t *image = thunks_operand(stepper->thunks);
    size_t size = stepper->instruction->access_bytes;
    size_t field = size == 14 || size == 94 ? 2 : 4;
    guest_addr address = effective_address(stepper);
    struct x87 before = stepper->state->registers.x87;
    if (!step_on_host(stepper))
        return false;
    memset(image + 3 * field, 0, 4 * field);
    if (step_store(stepper, address, image, size))
        return true;
    stepper->state->registers.x87 = before;
    return false;
}

static bool step_enter(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    uint64_t *gpr = stepper->state->registers.gpr;
    const uint8_t *operands = instruction->bytes + instruction->prefix_count + 1;
    const uint64_t word = instruction->word;
    uint64_t levels = operands[2] % 32U;
    guest_addr frame = gpr[RSP] - word;

    bool stored = step_store(stepper, frame, &gpr[RBP], word);
    for (uint64_t level = 1; level <= levels && stored; level++) {
        uint64_t outer = frame;
        stored = (level == levels || step_load(stepper, gpr[RBP] - word * level, &outer, word)) &&
                 step_store(stepper, frame - word * level, &outer, word);
    }
    if (stored) {
        gpr[RBP] = frame;
        gpr[RSP] = frame - word * levels - (operands[0] | (uint64_t)operands[1] << 8);
    }
    return stored;
}

/* popf, and the pops that are 16 bits wide or go to memory or rsp. */
static bool step_rare_pop(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    uint64_t value = registers_rflags(registers);
    if (!step_load(stepper, registers->gpr[RSP], &value, instruction->width))
        return false;
    registers->gpr[RSP] += instruction->width;
    if (instruction->mnemonic != M(POP)) {
        registers_set_rflags(registers, value);
    } else if (instruction->target.kind == OPERAND_GPR) {
        step_set_gpr(registers, instruction->target.number, value, instruction->width);
    } else if (!step_store(stepper, effective_address(stepper), &value, instruction->width)) {
        registers->gpr[RSP] -= instruction->width;
        return false;
    }
    return true;
}

static bool step_short_push(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    uint64_t value = instruction->target.kind == OPERAND_GPR
                         ? stepper->state->registers.gpr[instruction->target.number]
                         : (uint64_t)instruction->immediate;
    return (instruction->target.kind != OPERAND_MEMORY ||
            step_load(stepper, effective_address(stepper), &value, instruction->width)) &&
           step_push(stepper, value, instruction->width);
}

static bool step_segment_base(struct stepper *stepper, guest_addr *base, bool writing)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    uint64_t value =
        registers->gpr[instruction->target.number] & low_bits(UINT64_C(8) * instruction->width);
    if (!writing)
        step_set_gpr(registers, instruction->target.number, *base, instruction->width);
    else if (value != (uint64_t)sign_extend(value, 48))
        return step_fault(stepper, SIGSEGV, 0);
    else
        *base = value;
    return true;
}

static bool step_enabled_components(struct stepper *stepper)
{
    uint64_t *gpr = stepper->state->registers.gpr;
    if ((uint32_t)gpr[RCX] != 0)
        return step_fault(stepper, SIGSEGV, 0);
    gpr[RAX] = XSAVE_COMPONENTS;
    gpr[RDX] = 0;
    return true;
}

bool step_emulated(struct stepper *stepper)
{
    struct registers *registers = &stepper->state->registers;
    ZydisMnemonic mnemonic = stepper->instruction->mnemonic;
    uint32_t mxcsr = 0;

    switch (mnemonic) {
    case M(CLD):
    case M(STD):
        registers->direction = mnemonic == M(STD);
        return true;
    case M(PUSHF):
    case M(PUSHFQ):
        return step_push(stepper, registers_rflags(registers), stepper->instruction->width);
    case M(PUSH):
        return step_short_push(stepper);
    case M(POP):
    case M(POPF):
    case M(POPFQ):
        return step_rare_pop(stepper);
    case M(ENTER):
        return step_enter(stepper);
    case M(CPUID):
        cpu_model_identify(stepper->model, registers);
        return true;
    case M(XGETBV):
        return step_enabled_components(stepper);
    case M(RDFSBASE):
    case M(WRFSBASE):
        return step_segment_base(stepper, &registers->fs_base, mnemonic == M(WRFSBASE));
    case M(RDGSBASE):
    case M(WRGSBASE):
        return step_segment_base(stepper, &registers->gs_base, mnemonic == M(WRGSBASE));
    case M(LDMXCSR):
    case M(VLDMXCSR):
        return step_load(stepper, effective_address(stepper), &mxcsr, sizeof mxcsr) &&
               set_mxcsr(stepper, mxcsr);
    case M(FNSTENV):
    case M(FNSAVE):
        return step_x87_environment(stepper);
    case M(FXSAVE):
    case M(FXSAVE64):
        return step_state_image(stepper, true, false);
    case M(FXRSTOR):
    case M(FXRSTOR64):
        return step_state_image(stepper, false, false);
    default:
        return step_state_image(stepper, mnemonic == M(XSAVE) || mnemonic == M(XSAVE64), true);
    }
}
