/* vm/engine/native/lower.c - the host code for one guest instruction.
 *
 * Whatever can fault comes before any change to the guest's registers, apart from scratch ones, so
 * a fault can be handed to the stepper as if the instruction had not begun. Scratch registers are
 * all borrowed before anything that can fault.
 */
#include "vm/engine/native/translator.h"

#include <Zydis/Mnemonic.h>
#include <string.h>

/* Room for the offsets that checks add. */
enum { DISPLACEMENT_MARGIN = 256 };

enum { LOCK_PREFIX = 0xf0, IDLE_PREFIX = 0x3e /* ds, which 64-bit code ignores */ };

static struct assembler *hot_of(const struct translator *translator)
{
    return &translator->translations->hot;
}

static struct context *context_of(const struct translator *translator)
{
    return translator->translations->context;
}

static bool fits_displacement(int64_t value)
{
    return value >= INT32_MIN && value <= INT32_MAX - DISPLACEMENT_MARGIN;
}

static void borrow_register(struct translator *translator, unsigned gpr)
{
    emit_memory(hot_of(translator), OP_STORE, gpr, at_host(&context_of(translator)->scratch[gpr]),
                0);
    translator->scratch |= (uint16_t)BIT(gpr);
}

/* The lowest free register. No instruction with a memory operand names enough of them to push
 * the first choice past rdi, where it would need a prefix. */
unsigned lower_borrow(struct translator *translator)
{
    uint64_t taken = translator->instruction->gprs | translator->scratch | BIT(RSP) |
                     BIT(translator->place.counter);
    unsigned gpr = (unsigned)__builtin_ctzll(~taken);
    borrow_register(translator, gpr);
    return gpr;
}

static void give_back(struct translator *translator, uint64_t gprs)
{
    FOR_EACH_BIT(gpr, gprs)
        emit_memory(hot_of(translator), OP_LOAD, (unsigned)gpr,
                    at_host(&context_of(translator)->scratch[gpr]), 0);
}

static bool can_address(const struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    const struct memory_operand *operand = &instruction->memory;
    bool tracked = translator->engine->tracker != NULL;
    /* Relocation adds at most a prefix, a SIB byte and a wider displacement. */
    if (instruction->length > MAX_INSTRUCTION_BYTES - 2 || operand->segment == SEGMENT_GS)
        return false;
    if (instruction->rip_relative)
        return operand->segment == SEGMENT_NONE && !operand->short_address;
    if (!tracked)
        return true;
    return fits_displacement(operand->displacement) && !operand->short_address &&
           (operand->segment == SEGMENT_NONE ||
            ((operand->base == NO_GPR || operand->index == NO_GPR) &&
             __builtin_popcount(instruction->gprs) <= 4));
}

/* A processor hands a stored integer straight to the next load of it, unless their address is
 * absolute. */
static bool is_updated_in_block(const struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    const struct block *block = translator->version->block;
    bool is_read = false;
    bool is_written = false;
    if (translator->engine->tracker || instruction->vectors != 0 || instruction->kind != KIND_PLAIN)
        return false;
    for (const struct instruction *other = block->instructions;
         other < block->instructions + block->count; other++) {
        const bool is_same =
            other->rip_relative && other->memory.displacement == instruction->memory.displacement;
        is_read |= is_same && other->reads_memory;
        is_written |= is_same && other->writes_memory;
    }
    return is_read && is_written;
}

struct memory_operand lower_operand(struct translator *translator)
{
    struct memory_operand operand = translator->instruction->memory;
    if (translator->instruction->rip_relative &&
        (!fits_displacement(operand.displacement) || is_updated_in_block(translator))) {
        unsigned gpr = lower_borrow(translator);
        emit_constant(hot_of(translator), gpr, (uint64_t)operand.displacement);
        return at_register(gpr, 0);
    }
    if (operand.segment == SEGMENT_FS && !translator->engine->tracker) {
        operand.segment = SEGMENT_GS;
    } else if (operand.segment == SEGMENT_FS) {
        unsigned gpr = lower_borrow(translator);
        emit_memory(hot_of(translator), OP_LOAD, gpr, at_host(&context_of(translator)->guest_fs),
                    0);
        operand.segment = SEGMENT_NONE;
        if (operand.base == NO_GPR) {
            operand.base = (uint8_t)gpr;
        } else {
            operand.index = (uint8_t)gpr;
            operand.scale = 0;
        }
    }
    return operand;
}

static enum access access_of(const struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    if (!any_tags(translator->loaded) && translator->engine->tracker &&
        stepper_folds_counter(&translator->engine->stepper, translator->place.flow,
                              translator->version->block, translator->index))
        return ACCESS_COUNT;
    return !instruction->writes_memory ? ACCESS_LOAD
           : instruction->reads_memory ? ACCESS_UPDATE
                                       : ACCESS_STORE;
}

static struct memory_operand checked_operand(struct translator *translator)
{
    return check_access(translator, lower_operand(translator),
                        translator->instruction->access_bytes, access_of(translator));
}

static bool has_removable_lock(const struct instruction *instruction)
{
    return instruction->mnemonic == ZYDIS_MNEMONIC_XCHG
               ? instruction->access_bytes >= 4 && instruction->left.kind == OPERAND_GPR
               : instruction->locked;
}

/* A tracked run has its memory to itself, so it need not pay for atomic operations. */
static void lower_without_lock(struct translator *translator)
{
    struct instruction unlocked = *translator->instruction;
    struct assembler *hot = hot_of(translator);
    if (unlocked.mnemonic != ZYDIS_MNEMONIC_XCHG) {
        for (unsigned i = 0; i < unlocked.prefix_count; i++)
            if (unlocked.bytes[i] == LOCK_PREFIX)
                unlocked.bytes[i] = IDLE_PREFIX;
        emit_relocated(hot, &unlocked, checked_operand(translator));
        return;
    }
    const unsigned wide = unlocked.access_bytes == 8 ? WIDE : 0;
    const unsigned old = lower_borrow(translator);
    const struct memory_operand place = checked_operand(translator);
    emit_memory(hot, OP_LOAD32 | wide, old, place, 0);
    emit_memory(hot, OP_STORE32 | wide, unlocked.left.number, place, 0);
    emit_registers(hot, OP_LOAD32 | wide, unlocked.left.number, old, 0);
}

static void lower_plain(struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    if (translator->effect.deferred)
        lower_deferred(translator);
    else if (translator->effect.guarded)
        lower_guarded(translator);
    else if (instruction->access_bytes == 0 ||
             (!translator->engine->tracker && !instruction->rip_relative &&
              !instruction->memory.segment))
        emit_bytes(hot_of(translator), instruction->bytes, instruction->length);
    else if (translator->engine->tracker && has_removable_lock(instruction))
        lower_without_lock(translator);
    else
        emit_relocated(hot_of(translator), instruction, checked_operand(translator));
}

static void move_stack(struct translator *translator, unsigned from, int64_t distance)
{
    emit_memory(hot_of(translator), OP_LEA, RSP, at_register(from, distance), 0);
}

static void load_word(struct translator *translator, unsigned gpr, struct memory_operand operand)
{
    emit_memory(hot_of(translator), OP_LOAD, gpr, check_access(translator, operand, 8, ACCESS_LOAD),
                0);
}

/* Pushes `gpr`, or `constant` if that is NO_GPR. */
static void push_word(struct translator *translator, unsigned gpr, int64_t constant)
{
    struct assembler *hot = hot_of(translator);
    if (!translator->engine->tracker && gpr == NO_GPR && constant == (int32_t)constant) {
        EMIT(hot, 0x68);
        emit_bytes(hot, &constant, sizeof(int32_t));
        return;
    }
    struct memory_operand top = check_access(translator, at_register(RSP, -8), 8, ACCESS_STORE);
    if (gpr != NO_GPR) {
        emit_memory(hot, OP_STORE, gpr, top, 0);
    } else if (constant == (int32_t)constant) {
        emit_memory(hot, OP_SET, 0, top, constant);
    } else {
        emit_memory(hot, OP_SET32, 0, top, constant);
        top.displacement += 4;
        emit_memory(hot, OP_SET32, 0, top, constant >> 32);
    }
    move_stack(translator, RSP, -8);
}

static void lower_stack(struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    if (!translator->engine->tracker && instruction->access_bytes == 0) {
        emit_bytes(hot_of(translator), instruction->bytes, instruction->length);
    } else if (instruction->kind == KIND_POP) {
        load_word(translator, instruction->target.number, at_register(RSP, 0));
        move_stack(translator, RSP, 8);
    } else if (instruction->kind == KIND_LEAVE) {
        unsigned frame = lower_borrow(translator);
        load_word(translator, frame, at_register(RBP, 0));
        move_stack(translator, RBP, 8);
        emit_registers(hot_of(translator), OP_LOAD, RBP, frame, 0);
    } else if (instruction->right.kind == OPERAND_MEMORY) {
        unsigned value = lower_borrow(translator);
        load_word(translator, value, lower_operand(translator));
        push_word(translator, value, 0);
    } else {
        push_word(translator,
                  instruction->right.kind == OPERAND_GPR ? instruction->right.number : NO_GPR,
                  instruction->immediate);
    }
}

static void lower_transfer(struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    if (!instruction_is_direct_branch(instruction)) {
        borrow_register(translator, RCX);
        if (instruction->kind == KIND_RETURN) {
            load_word(translator, RCX, at_register(RSP, 0));
            move_stack(translator, RSP, 8 + (uint16_t)instruction->immediate);
        } else if (instruction->right.kind == OPERAND_MEMORY) {
            load_word(translator, RCX, lower_operand(translator));
        } else {
            emit_registers(hot_of(translator), OP_LOAD, RCX, instruction->right.number, 0);
        }
    }
    if (instruction->kind == KIND_CALL)
        push_word(translator, NO_GPR, (int64_t)instruction_end(instruction));
}

static void lower_lea(struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    if (translator->effect.deferred)
        lower_deferred(translator);
    else if (instruction->rip_relative)
        emit_constant(hot_of(translator), instruction->target.number,
                      (uint64_t)instruction->memory.displacement &
                          low_bits(UINT64_C(8) * instruction->width));
    else
        emit_bytes(hot_of(translator), instruction->bytes, instruction->length);
}

static bool can_lower(const struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    /* A loop that does these often gains nothing anyway. */
    if (translator->effect.deferred > DEFER_ARITHMETIC)
        return false;
    switch (instruction->kind) {
    case KIND_NOP:
        return true;
    case KIND_EMULATED:
    case KIND_SYSTEM:
    case KIND_FAULT:
        return false;
    case KIND_IRREGULAR:
        return !translator->engine->tracker && !instruction->rip_relative &&
               instruction->memory.segment == SEGMENT_NONE;
    case KIND_LEA:
        return !instruction->rip_relative ||
               (instruction->width >= 4 && !instruction->memory.short_address);
    default:
        return instruction->access_bytes == 0 || can_address(translator);
    }
}

bool lower_instruction(struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    uint64_t kept = 0;
    if (!can_lower(translator))
        return false;
    context_of(translator)->uses_avx |= instruction->vex && instruction->vectors != 0;
    context_of(translator)->uses_x87 |= instruction_uses_x87(instruction);

    switch (instruction->kind) {
    case KIND_PLAIN:
        lower_plain(translator);
        break;
    case KIND_IRREGULAR:
        emit_bytes(hot_of(translator), instruction->bytes, instruction->length);
        break;
    case KIND_LEA:
        lower_lea(translator);
        break;
    case KIND_PUSH:
    case KIND_POP:
    case KIND_LEAVE:
        lower_stack(translator);
        break;
    case KIND_JUMP:
    case KIND_CALL:
    case KIND_RETURN:
        lower_transfer(translator);
        kept = instruction_is_direct_branch(instruction) ? 0 : BIT(RCX);
        break;
    default:
        break;
    }
    give_back(translator, translator->scratch & ~kept);
    return true;
}
