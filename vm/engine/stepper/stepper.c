#include "vm/engine/stepper/stepper.h"

#include <Zydis/Mnemonic.h>
#include <signal.h>
#include <string.h>

bool step_fault(struct stepper *stepper, int signal, guest_addr address)
{
    stepper->signal = signal;
    stepper->fault_address = address;
    return false;
}

/* Runs once for each instruction: after its load, before its store. */
static void step_flow(struct stepper *stepper)
{
    struct tracker *tracker = stepper->tracker;
    stepper->flow_advanced = true;
    stepper->effect = flow_step(&tracker->flow, stepper->instruction, stepper->loaded);
    tracker->escaped |= stepper->effect.escaped;
    if (tracker->hopeful)
        flow_lose_flags(&tracker->flow, stepper->instruction);
}

static inline void advance_flow(struct stepper *stepper)
{
    const struct tracker *tracker = stepper->tracker;
    if (tracker && !stepper->flow_advanced && (tracker->plan.word_count != 0 || tracker->hopeful))
        step_flow(stepper);
}

static bool memory_fault(struct stepper *stepper, guest_addr address, size_t size, unsigned need)
{
    return step_fault(stepper, SIGSEGV,
                      address + memory_span(stepper->state->memory, address, size, need));
}

static void widen(struct range *range, guest_addr address, size_t size)
{
    /* A gather's elements may lie far apart, and then the last one has to do. */
    bool near = range->start < range->end && address - range->start + PAGE_BYTES < 3 * PAGE_BYTES;
    *range = (struct range){near ? MIN(range->start, address) : address,
                            near ? MAX(range->end, address + size) : address + size};
}

/* An access lies in at most two pages. With no bytes, it is only checked. */
static bool access_paged(struct stepper *stepper, guest_addr address, void *bytes, size_t size,
                         unsigned need)
{
    struct memory *memory = stepper->state->memory;
    const size_t sizes[] = {bytes_in_page(address, size), size - bytes_in_page(address, size)};
    guest_addr places[2] = {0};
    for (size_t i = 0; i < 2 && sizes[i] > 0; i++)
        if (!stepper->paging.translate(stepper->paging.context, address + i * sizes[0], need,
                                       &places[i]) ||
            !memory_page_flags(memory, places[i]))
            return step_fault(stepper, SIGSEGV, address + i * sizes[0]);
    for (size_t i = 0; i < 2 && bytes; i++) {
        if (need == PAGE_WRITE)
            memory_write(memory, places[i], (uint8_t *)bytes + i * sizes[0], sizes[i]);
        else
            memory_read(memory, places[i], (uint8_t *)bytes + i * sizes[0], sizes[i]);
    }
    return true;
}

/* True if a worker makes the access at the guest's own address. */
static bool is_in_place(struct stepper *stepper, guest_addr address, size_t size, bool writes)
{
    return stepper->claims &&
           claims_admit_step(stepper->claims, stepper->instruction->address, address, size, writes);
}

bool step_load(struct stepper *stepper, guest_addr address, void *bytes, size_t size)
{
    if (state_is_paged(stepper->state))
        return access_paged(stepper, address, bytes, size, PAGE_READ);
    widen(&stepper->loads, address, size);
    if (is_in_place(stepper, address, size, false)) {
        memcpy(bytes, (const void *)address, size);
        return true;
    }
    const struct instruction *instruction = stepper->instruction;
    bool loaded = stepper->tracker
                      ? tracker_read(stepper->tracker, instruction->address, address, bytes, size,
                                     flow_can_load(instruction) ? &stepper->loaded : NULL)
                      : memory_read(stepper->state->memory, address, bytes, size);
    return loaded || memory_fault(stepper, address, size, PAGE_READ);
}

bool step_store(struct stepper *stepper, guest_addr address, const void *bytes, size_t size)
{
    if (state_is_paged(stepper->state))
        return access_paged(stepper, address, (void *)bytes, size, PAGE_WRITE);
    widen(&stepper->stores, address, size);
    advance_flow(stepper);
    if (is_in_place(stepper, address, size, true) && stepper->tracker) {
        stepper->tracker->escaped |= memory_tags_sources(stepper->effect.stored);
        memcpy((void *)address, bytes, size);
        return true;
    }
    bool stored = stepper->tracker ? tracker_write(stepper->tracker, address, bytes, size,
                                                   stepper->effect.stored)
                                   : memory_write(stepper->state->memory, address, bytes, size);
    return stored || memory_fault(stepper, address, size, PAGE_WRITE);
}

/* Before an instruction changes registers, its store must be known to succeed. */
static bool prepare_store(struct stepper *stepper, guest_addr address, size_t size)
{
    if (state_is_paged(stepper->state))
        return access_paged(stepper, address, NULL, size, PAGE_WRITE);
    bool writable = stepper->tracker
                        ? view_open_for_writing(stepper->tracker->view, address)
                        : memory_span(stepper->state->memory, address, size, PAGE_WRITE) == size;
    return writable || memory_fault(stepper, address, size, PAGE_WRITE);
}

bool step_push(struct stepper *stepper, uint64_t value, size_t size)
{
    uint64_t *rsp = &stepper->state->registers.gpr[RSP];
    if (!step_store(stepper, *rsp - size, &value, size))
        return false;
    *rsp -= size;
    return true;
}

void step_set_gpr(struct registers *registers, unsigned gpr, uint64_t value, unsigned width)
{
    uint64_t mask = low_bits(UINT64_C(8) * width);
    registers->gpr[gpr] = (value & mask) | (width < 4 ? registers->gpr[gpr] & ~mask : 0);
}

static bool run_on_host(struct stepper *stepper, uint8_t *operand)
{
    struct registers *registers = &stepper->state->registers;
    const uint32_t mxcsr = registers->mxcsr;
    int signal = thunks_run(stepper->thunks, stepper->instruction, registers, operand);
    if (stepper->like_unicorn)
        registers->mxcsr &= signal != 0 ? mxcsr : mxcsr | ~MXCSR_DENORMAL;
    return signal == 0 || step_fault(stepper, signal, stepper->instruction->address);
}

bool step_on_host(struct stepper *stepper)
{
    return run_on_host(stepper, thunks_operand(stepper->thunks));
}

uint64_t step_operand_value(struct stepper *stepper, struct operand operand, size_t word)
{
    const struct registers *registers = &stepper->state->registers;
    uint64_t value = 0;
    if (operand.kind == OPERAND_GPR)
        return registers->gpr[operand.number];
    if (operand.kind == OPERAND_IMMEDIATE)
        return (uint64_t)stepper->instruction->immediate;
    memcpy(&value,
           (operand.kind == OPERAND_VECTOR ? registers->vector[operand.number]
                                           : thunks_operand(stepper->thunks)) +
               word * sizeof value,
           sizeof value);
    return value;
}

/* Other processes use shared memory meanwhile, so an access to it must stay one access, and an
 * atomic one atomic. NULL for any other memory, or if the access faults. */
static uint8_t *shared_place(struct stepper *stepper, guest_addr address, size_t size, bool writing)
{
    struct memory *memory = stepper->state->memory;
    if (stepper->tracker || !(memory_page_flags(memory, address) & PAGE_SHARED))
        return NULL;
    const bool reading = stepper->instruction->reads_memory;
    if ((reading && !memory_readable(memory, address, size)) ||
        (writing && !memory_writable(memory, address, size)))
        return NULL;
    if (reading)
        widen(&stepper->loads, address, size);
    if (writing)
        widen(&stepper->stores, address, size);
    return memory_host(memory, address);
}

bool step_with_operand(struct stepper *stepper, guest_addr address)
{
    const struct instruction *instruction = stepper->instruction;
    const size_t size = instruction->access_bytes;
    uint8_t *operand = thunks_operand(stepper->thunks);
    const bool needs_operand = instruction->reads_memory ||
                               (instruction->writes_memory && instruction_uses_x87(instruction) &&
                                unmasks_x87_exceptions(&stepper->state->registers));
    const bool has_quirks = stepper->like_unicorn && instruction->vectors != 0;

    if (instruction->needs_alignment && address % size != 0 &&
        (!stepper->like_unicorn || instruction->vex))
        return step_fault(stepper, SIGSEGV, address);
    uint8_t *shared = size != 0 && !has_quirks
                          ? shared_place(stepper, address, size, instruction->writes_memory)
                          : NULL;
    if (shared)
        return run_on_host(stepper, shared);
    if ((instruction->writes_memory && !prepare_store(stepper, address, size)) ||
        (needs_operand && !step_load(stepper, address, operand, size)))
        return false;
    advance_flow(stepper);
    if (stepper->effect.guarded)
        step_note_comparison(stepper);
    bool ran = stepper->effect.deferred ? step_deferred(stepper)
               : has_quirks             ? step_with_unicorn_nans(stepper)
                                        : step_on_host(stepper);
    return ran && (!instruction->writes_memory || step_store(stepper, address, operand, size));
}

static bool step_plain(struct stepper *stepper, bool counter)
{
    const struct instruction *instruction = stepper->instruction;
    size_t size = instruction->access_bytes;
    guest_addr address = operand_address(&instruction->memory, &stepper->state->registers);
    uint8_t *operand = thunks_operand(stepper->thunks);

    if (counter && tracker_claim_counter(stepper->tracker, address, instruction->width)) {
        memcpy(operand, stepper->tracker->view->data + address, size);
        step_on_host(stepper);
        memcpy(stepper->tracker->view->data + address, operand, size);
        return true;
    }
    const unsigned cursor =
        stepper->tracker ? flow_store_cursor(&stepper->tracker->flow, instruction) : NO_GPR;
    return cursor != NO_GPR ? step_deferred_store(stepper, cursor)
                            : step_with_operand(stepper, address);
}

static bool step_lea(struct stepper *stepper)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    advance_flow(stepper);
    if (stepper->effect.deferred)
        return step_deferred(stepper);
    step_set_gpr(registers, instruction->target.number,
                 operand_offset(&instruction->memory, registers), instruction->width);
    return true;
}

/* The operand of a push, jump or call. */
static bool fetch_word(struct stepper *stepper, uint64_t *value)
{
    const struct instruction *instruction = stepper->instruction;
    *value = 0;
    if (instruction->right.kind == OPERAND_MEMORY)
        return step_load(stepper, operand_address(&instruction->memory, &stepper->state->registers),
                         value, instruction->word);
    *value = step_operand_value(stepper, instruction->right, 0);
    return true;
}

static bool pop_from(struct stepper *stepper, guest_addr top, uint64_t *target)
{
    uint64_t value = 0;
    if (!step_load(stepper, top, &value, stepper->instruction->word))
        return false;
    stepper->state->registers.gpr[RSP] = top + stepper->instruction->word;
    *target = value;
    return true;
}

static bool condition_holds(const struct instruction *instruction, const uint8_t *flags)
{
    unsigned code = instruction_condition(instruction);
    bool less = flags[FLAG_SF] != flags[FLAG_OF];
    const bool holds[] = {
        flags[FLAG_OF], flags[FLAG_CF], flags[FLAG_ZF], flags[FLAG_CF] || flags[FLAG_ZF],
        flags[FLAG_SF], flags[FLAG_PF], less,           less || flags[FLAG_ZF]};
    return holds[code / 2] != (code % 2);
}

static bool count_branch_taken(const struct instruction *instruction, struct registers *registers)
{
    unsigned width = instruction->memory.short_address ? 4 : 8;
    ZydisMnemonic mnemonic = instruction->mnemonic;
    if (mnemonic == ZYDIS_MNEMONIC_JRCXZ || mnemonic == ZYDIS_MNEMONIC_JECXZ)
        return (registers->gpr[RCX] & low_bits(UINT64_C(8) * width)) == 0;
    step_set_gpr(registers, RCX, registers->gpr[RCX] - 1, width);
    return registers->gpr[RCX] != 0 &&
           (mnemonic == ZYDIS_MNEMONIC_LOOP ||
            registers->flags[FLAG_ZF] == (mnemonic == ZYDIS_MNEMONIC_LOOPE));
}

static bool execute(struct stepper *stepper, bool counter, guest_addr *next)
{
    const struct instruction *instruction = stepper->instruction;
    struct registers *registers = &stepper->state->registers;
    uint64_t value = 0;

    switch ((enum instruction_kind)instruction->kind) {
    case KIND_PLAIN:
        return step_plain(stepper, counter);
    case KIND_NOP:
        return true;
    case KIND_LEA:
        return step_lea(stepper);
    case KIND_PUSH:
        return fetch_word(stepper, &value) && step_push(stepper, value, instruction->word);
    case KIND_POP:
    case KIND_LEAVE:
        return pop_from(stepper, registers->gpr[instruction->kind == KIND_POP ? RSP : RBP],
                        &registers->gpr[instruction->target.number]);
    case KIND_IRREGULAR:
        return step_irregular(stepper);
    case KIND_EMULATED:
        return step_emulated(stepper);
    case KIND_JUMP:
        return fetch_word(stepper, next);
    case KIND_BRANCH:
    case KIND_COUNT_BRANCH:
        if (instruction->kind == KIND_BRANCH ? condition_holds(instruction, registers->flags)
                                             : count_branch_taken(instruction, registers))
            *next = (guest_addr)instruction->immediate;
        return true;
    case KIND_CALL:
        return fetch_word(stepper, next) &&
               step_push(stepper, instruction_end(instruction), instruction->word);
    case KIND_RETURN:
        if (!pop_from(stepper, registers->gpr[RSP], next))
            return false;
        registers->gpr[RSP] += (uint16_t)instruction->immediate;
        return true;
    default:
        return step_fault(stepper, instruction->signal, instruction->address);
    }
}

bool stepper_folds_counter(const struct stepper *stepper, const struct flow_state *flow,
                           const struct block *block, uint32_t index)
{
    const struct instruction *instruction = &block->instructions[index];
    return stepper->tracker && stepper->tracker->plan.fold_counters &&
           flow_is_counter_update(instruction) &&
           (instruction->right.kind != OPERAND_GPR ||
            !tags_present(flow->gpr[instruction->right.number])) &&
           code_flags_dead(stepper->code, block, index + 1, PAST_DIRECT_BRANCHES);
}

bool stepper_step(struct stepper *stepper, struct block *block, uint32_t index)
{
    struct instruction *instruction = &block->instructions[index];
    struct tracker *tracker = stepper->tracker;
    guest_addr next = instruction_end(instruction);

    stepper->instruction = instruction;
    stepper->loaded = NO_MEMORY_TAGS;
    stepper->effect = (struct flow_effect){0};
    stepper->loads = stepper->stores = (struct range){0, 0};
    stepper->flow_advanced = false;
    if ((state_is_paged(stepper->state) &&
         !access_paged(stepper, instruction->address, NULL, MAX(instruction->length, 1),
                       PAGE_EXECUTE)) ||
        !execute(stepper, tracker && stepper_folds_counter(stepper, &tracker->flow, block, index),
                 &next))
        return false;
    advance_flow(stepper);
    if (tracker)
        lane_use_append(&tracker->use, &instruction->use);
    stepper->state->registers.rip = next;
    return true;
}
