#include "vm/code/linear.h"

#include <Zydis/Mnemonic.h>
#include <glib.h>
#include <string.h>

enum { LARGEST_FACTOR = 1 << 24, LARGEST_FRAME_GAP = 4096 };

#define UNKNOWN_FORM ((struct linear){0})

#define OWN_VALUE(gpr) [gpr] = {.factors = {1}, .gprs = {gpr}, .bits = 64}
const struct linear_state linear_start = {{
    OWN_VALUE(RAX),
    OWN_VALUE(RCX),
    OWN_VALUE(RDX),
    OWN_VALUE(RBX),
    OWN_VALUE(RSP),
    OWN_VALUE(RBP),
    OWN_VALUE(RSI),
    OWN_VALUE(RDI),
    OWN_VALUE(R8),
    OWN_VALUE(R9),
    OWN_VALUE(R10),
    OWN_VALUE(R11),
    OWN_VALUE(R12),
    OWN_VALUE(R13),
    OWN_VALUE(R14),
    OWN_VALUE(R15),
}};

struct linear linear_add(struct linear a, int64_t factor, struct linear b)
{
    struct linear sum = {
        .constant = (int64_t)((uint64_t)a.constant + (uint64_t)factor * (uint64_t)b.constant),
        .bits = MIN(a.bits, b.bits)};
    size_t count = 0;
    FOR_EACH_BIT(gpr, linear_gprs(&a) | linear_gprs(&b)) {
        int64_t total = 0;
        for (size_t i = 0; i < LINEAR_TERMS; i++)
            total += (a.gprs[i] == gpr ? a.factors[i] : 0) +
                     (b.gprs[i] == gpr ? factor * b.factors[i] : 0);
        if (total == 0)
            continue;
        if (count == LINEAR_TERMS || ABS(total) > LARGEST_FACTOR)
            return UNKNOWN_FORM;
        sum.gprs[count] = (uint8_t)gpr;
        sum.factors[count++] = (int32_t)total;
    }
    return sum.bits == 0 ? UNKNOWN_FORM : sum;
}

bool linear_same_terms(const struct linear *a, const struct linear *b)
{
    return a->bits == b->bits && memcmp(a->factors, b->factors, sizeof a->factors) == 0 &&
           memcmp(a->gprs, b->gprs, sizeof a->gprs) == 0;
}

uint16_t linear_gprs(const struct linear *form)
{
    uint64_t gprs = 0;
    for (size_t i = 0; i < LINEAR_TERMS; i++)
        gprs |= form->factors[i] != 0 ? BIT(form->gprs[i]) : 0;
    return (uint16_t)gprs;
}

uint64_t linear_value(const struct linear *form, const uint64_t gprs[GPR_COUNT])
{
    uint64_t value = (uint64_t)form->constant;
    for (size_t i = 0; i < LINEAR_TERMS; i++)
        value += (uint64_t)form->factors[i] * gprs[form->gprs[i]];
    return value;
}

void linear_join(struct linear_state *state, const struct linear_state *other)
{
    for (unsigned gpr = 0; gpr < GPR_COUNT; gpr++)
        if (memcmp(&state->gprs[gpr], &other->gprs[gpr], sizeof(struct linear)) != 0)
            state->gprs[gpr] = UNKNOWN_FORM;
}

struct linear linear_operand(const struct linear_state *state,
                             const struct instruction *instruction, struct operand operand)
{
    return operand.kind == OPERAND_GPR         ? state->gprs[operand.number]
           : operand.kind == OPERAND_IMMEDIATE ? linear_constant(instruction->immediate)
                                               : UNKNOWN_FORM;
}

static struct linear address_of(const struct linear_state *state,
                                const struct memory_operand *operand)
{
    struct linear address =
        operand->base == NO_GPR ? linear_constant(0) : state->gprs[operand->base];
    if (address.bits != 0)
        address.constant = (int64_t)((uint64_t)address.constant + (uint64_t)operand->displacement);
    if (operand->index != NO_GPR)
        address = linear_add(address, 1 << operand->scale, state->gprs[operand->index]);
    return operand->short_address ? UNKNOWN_FORM : address;
}

static struct linear result_of(const struct linear_state *state,
                               const struct instruction *instruction)
{
    const struct linear before = state->gprs[instruction->target.number];
    const struct linear right = linear_operand(state, instruction, instruction->right);
    switch (instruction->mnemonic) {
    case ZYDIS_MNEMONIC_LEA:
        return address_of(state, &instruction->memory);
    case ZYDIS_MNEMONIC_MOV:
        return instruction->passage == PASSAGE_MOVE ? right : UNKNOWN_FORM;
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
        return instruction->passage == PASSAGE_COMPUTE
                   ? linear_add(before, instruction->mnemonic == ZYDIS_MNEMONIC_ADD ? 1 : -1, right)
                   : UNKNOWN_FORM;
    case ZYDIS_MNEMONIC_INC:
        return linear_add(before, 1, linear_constant(1));
    case ZYDIS_MNEMONIC_DEC:
        return linear_add(before, -1, linear_constant(1));
    default:
        return UNKNOWN_FORM;
    }
}

static bool moves_stack_by_a_word(const struct instruction *instruction)
{
    return (instruction->kind == KIND_PUSH || instruction->kind == KIND_POP) &&
           !(instruction->kind == KIND_POP && instruction->target.number == RSP);
}

void linear_step(struct linear_state *state, const struct instruction *instruction)
{
    const struct lane_use *use = &instruction->use;
    if (instruction->kind == KIND_PLAIN && (use->written.gpr | use->maybe_written.gpr) == 0)
        return;
    const bool computes = (instruction->kind == KIND_PLAIN || instruction->kind == KIND_LEA) &&
                          instruction->target.kind == OPERAND_GPR && instruction->width >= 4;
    struct linear result = computes ? result_of(state, instruction) : UNKNOWN_FORM;
    const struct linear stack =
        linear_add(state->gprs[RSP], instruction->kind == KIND_PUSH ? -1 : 1, linear_constant(8));
    result.bits = instruction->width == 8 ? result.bits : MIN(result.bits, 32);
    FOR_EACH_BIT(gpr, lanes_registers(use->written.gpr | use->maybe_written.gpr))
        state->gprs[gpr] = UNKNOWN_FORM;
    if (result.bits != 0)
        state->gprs[instruction->target.number] = result;
    if (instruction->kind != KIND_PLAIN && (instruction->gprs & BIT(RSP)) &&
        instruction->kind != KIND_LEA && instruction->kind != KIND_NOP)
        state->gprs[RSP] = moves_stack_by_a_word(instruction) ? stack : UNKNOWN_FORM;
}

static struct linear_access stack_access(const struct linear_state *state,
                                         const struct instruction *instruction)
{
    const unsigned kind = instruction->kind;
    const bool pushes = kind == KIND_PUSH || kind == KIND_CALL;
    if (!pushes && kind != KIND_POP && kind != KIND_RETURN && kind != KIND_LEAVE)
        return (struct linear_access){0};
    return (struct linear_access){linear_add(state->gprs[kind == KIND_LEAVE ? RBP : RSP],
                                             pushes ? -1 : 0, linear_constant(8)),
                                  8,
                                  true,
                                  !pushes,
                                  true,
                                  SEGMENT_NONE};
}

struct linear_access linear_access(const struct linear_state *state,
                                   const struct instruction *instruction, unsigned which)
{
    const struct memory_operand *operand = &instruction->memory;
    if (which == STACK_ACCESS)
        return stack_access(state, instruction);
    if (instruction->access_bytes == 0 || instruction->kind == KIND_LEA ||
        instruction->kind == KIND_NOP)
        return (struct linear_access){0};
    const bool is_on_stack = operand->base == RSP && operand->index == NO_GPR;
    const bool is_regular =
        instruction->kind != KIND_IRREGULAR && instruction->kind != KIND_EMULATED;
    return (struct linear_access){is_regular ? address_of(state, operand) : UNKNOWN_FORM,
                                  instruction->access_bytes,
                                  instruction->writes_memory || is_on_stack,
                                  instruction->reads_memory,
                                  is_on_stack,
                                  operand->segment};
}

bool linear_access_absorb(struct linear_access *access, const struct linear_access *other)
{
    const int64_t offset =
        (int64_t)((uint64_t)other->address.constant - (uint64_t)access->address.constant);
    const int64_t gap = access->is_on_stack && other->is_on_stack ? LARGEST_FRAME_GAP : 0;
    if (!linear_same_terms(&access->address, &other->address) ||
        access->segment != other->segment || offset > (int64_t)access->width + gap ||
        offset < -(int64_t)other->width - gap)
        return false;
    const int64_t end = MAX((int64_t)access->width, offset + (int64_t)other->width);
    const bool is_within = offset >= 0 && end == (int64_t)access->width;
    if (access->writes != other->writes && !(access->writes && is_within))
        return false;
    access->reads |= other->reads;
    access->address.constant += MIN(offset, 0);
    access->width = (uint64_t)(end - MIN(offset, 0));
    return true;
}
