/* vm/engine/native/translator.c - lays out traces: counting, the counter's moves, and branches. */
#include "vm/engine/native/translator.h"

#include <string.h>

enum {
    MAX_TRACE_VERSIONS = 16,
    LOOP_ALIGNMENT = 64,
    UNROLLED_INSTRUCTIONS = 64,
    MAX_UNROLLING = 8,
    MAX_STRAIGHT_BLOCKS = 8,
};

struct exit translator_exit(const struct translator *translator, enum exit_kind kind)
{
    return (struct exit){.kind = (uint8_t)kind,
                         .place = translator->place,
                         .version = translator->version,
                         .index = (uint8_t)translator->index,
                         .scratch = translator->scratch};
}

static uint8_t *add_cold_exit(struct translator *translator, struct exit exit)
{
    uint8_t *stub = translator->translations->cold.at;
    translations_add_exit(translator->translations, &translator->translations->cold, exit);
    return stub;
}

enum test { ARRIVALS_WRAPPED, BUDGET_OVERDRAWN, FLOOR_REACHED };

/* Takes the exit if the test holds. */
static void emit_flagless_test(struct translator *translator, enum test test, const uint8_t *stub)
{
    struct assembler *hot = &translator->translations->hot;
    struct assembler *cold = &translator->translations->cold;
    struct memory_operand saved = at_host(&translator->translations->context->check_rcx);
    const uint8_t *restoring_stub = cold->at;
    emit_memory(cold, OP_LOAD, RCX, saved, 0);
    emit_jump(cold, ALWAYS, stub);

    emit_memory(hot, OP_STORE, RCX, saved, 0);
    if (test == FLOOR_REACHED) {
        emit_memory(hot, OP_LOAD, RCX, at_host(&translator->translations->context->minus_floor), 0);
        emit_memory(hot, OP_LEA, RCX, (struct memory_operand){.base = RSP, .index = RCX}, 0);
        EMIT(hot, 0x48, 0xf7, 0xd1); /* not rcx */
    } else {
        emit_memory(hot, OP_LEA, RCX,
                    at_register(translator->place.counter, test == ARRIVALS_WRAPPED), 0);
    }
    if (test != ARRIVALS_WRAPPED) {
        EMIT(hot, 0x48, 0x0f, 0xc9); /* bswap rcx */
        emit_registers(hot, OP_LOAD_BYTE, RCX, RCX, 0);
        EMIT(hot, 0xe3, 0x05); /* jrcxz past the jump */
    } else {
        emit_registers(hot, OP_LOAD_WORD, RCX, RCX, 0);
        EMIT(hot, 0xe3, 0x02, 0xeb, 0x05); /* jrcxz to the jump; else past it */
    }
    emit_jump(hot, ALWAYS, restoring_stub);
    emit_memory(hot, OP_LOAD, RCX, saved, 0);
}

static bool flags_dead_at_start(const struct translator *translator)
{
    return code_flags_dead(translator->engine->code, translator->version->block, 0,
                           translator->engine->tracker ? PAST_DIRECT_BRANCHES : WITHIN_BLOCK);
}

static void emit_floor_test(struct translator *translator)
{
    struct assembler *hot = &translator->translations->hot;
    const uint8_t *stub = add_cold_exit(translator, translator_exit(translator, EXIT_FLOOR));
    if (flags_dead_at_start(translator)) {
        emit_memory(hot, OP_COMPARE, RSP, at_host(&translator->translations->context->floor), 0);
        emit_jump(hot, IF_NOT_BELOW, stub);
    } else {
        emit_flagless_test(translator, FLOOR_REACHED, stub);
    }
}

/* Charges the whole block to the counter. Returns true if it also stops when that runs out. */
static bool emit_charge(struct translator *translator, bool wants_check)
{
    struct assembler *hot = &translator->translations->hot;
    const struct block *block = translator->version->block;
    unsigned counter = translator->place.counter;
    bool watched = engine_counts_at(translator->engine, block->range.start);
    int64_t charge = ((int64_t)block->count << COUNTER_SHIFT) + watched;
    bool flags_dead = (wants_check || watched) && flags_dead_at_start(translator);
    const uint8_t *stub = flags_dead || watched || translator->exact
                              ? add_cold_exit(translator, translator_exit(translator, EXIT_COUNTER))
                              : NULL;
    if (flags_dead) {
        emit_registers(hot, OP_ARITHMETIC, FIELD_SUBTRACT, counter, charge);
        translator->version->charge_end = hot->at;
        emit_jump(hot, IF_LESS, stub);
        if (watched) {
            emit_registers(hot, PREFIX_66 | IMMEDIATE_8 | 0x83, FIELD_COMPARE, counter, -1);
            emit_jump(hot, IF_EQUAL, stub);
        }
        return true;
    }
    emit_memory(hot, OP_LEA, counter, at_register(counter, -charge), 0);
    translator->version->charge_end = hot->at;
    if (watched)
        emit_flagless_test(translator, ARRIVALS_WRAPPED, stub);
    if (translator->exact)
        emit_flagless_test(translator, BUDGET_OVERDRAWN, stub);
    return translator->exact;
}

static void move_counter(struct translator *translator, unsigned to)
{
    struct assembler *hot = &translator->translations->hot;
    uint64_t *lent = translator->translations->context->lent;
    unsigned from = translator->place.counter;
    if (from == to)
        return;
    emit_memory(hot, OP_STORE, to, at_host(&lent[to]), 0);
    emit_registers(hot, OP_LOAD, to, from, 0);
    emit_memory(hot, OP_LOAD, from, at_host(&lent[from]), 0);
    translator->place.counter = (uint8_t)to;
}

/* Where the current instruction leads. A counted loop is noticed at its branch back. */
static struct place place_at(const struct translator *translator, guest_addr target)
{
    const struct instruction *branch = translator->instruction;
    struct engine *engine = translator->engine;
    struct place place = translator->place;
    place.address = target;
    if (place.region == 0 ||
        (place.hoist && counted_loop_continues(place.hoist->loop, branch->address, target)))
        return place;
    const bool may_loop =
        target != 0 && target <= branch->address && branch->kind != KIND_CALL &&
        code_flags_dead(engine->code, code_block(engine->code, target), 0, PAST_DIRECT_BRANCHES);
    place.hoist = may_loop ? permits_hoist(&translator->translations->permits, engine->code,
                                           place.region, target, engine->watch, engine->tracker)
                           : NULL;
    place.coverage = place.hoist ? ENTERING : UNCOVERED;
    return place;
}

static void emit_edge_in(struct translator *translator, struct assembler *assembler,
                         unsigned condition, struct place place)
{
    struct translations *translations = translator->translations;
    const guest_addr target = place.address;
    struct exit exit = {.kind = EXIT_EDGE, .place = place};
    exit.unconditional = condition == ALWAYS;
    exit.backward = target <= translator->instruction->address;
    exit.passing = translator->instruction->kind == KIND_CALL && exit.backward;
    exit.jump_end = emit_jump(assembler, condition, NULL);
    retarget_jump(exit.jump_end, translations->cold.at);
    uint32_t index = translations_add_exit(translations, &translations->cold, exit);
    struct version *known =
        target == 0 ? NULL : translations_find(translations, exit.place, exit.backward);
    if (known)
        translations_link(translations, index, known);
}

static void emit_edge_to(struct translator *translator, unsigned condition, struct place place)
{
    emit_edge_in(translator, &translator->translations->hot, condition, place);
}

static void emit_edge(struct translator *translator, unsigned condition, guest_addr target)
{
    emit_edge_to(translator, condition, place_at(translator, target));
}

/* One guess is `lea rcx, [rcx + step]; jrcxz its_edge`, and the steps add up to zero. */
enum { LEA_BYTES = 7, GUESS_BYTES = LEA_BYTES + 2, EDGE_BYTES = 12 };

static void set_guess_step(uint8_t *guesses, uint32_t index, int64_t step)
{
    int32_t narrow = (int32_t)step;
    memcpy(guesses + (size_t)index * GUESS_BYTES + LEA_BYTES - sizeof narrow, &narrow,
           sizeof narrow);
}

/* A guess that is not set yet stands for address 0, where its edge duly leads. The first guess
 * has the last edge, so that its target's code can follow at once. */
static void emit_indirect_jump(struct translator *translator)
{
    struct translations *translations = translator->translations;
    struct assembler *hot = &translations->hot;
    for (int i = 0; i <= GUESSES; i++) {
        EMIT(hot, 0x48, 0x8d, 0x89, 0, 0, 0, 0);
        if (i < GUESSES)
            EMIT(hot, 0xe3,
                 (uint8_t)((GUESSES - 1 - i) * GUESS_BYTES + LEA_BYTES + JUMP_BYTES +
                           (GUESSES - 1 - i) * EDGE_BYTES));
    }
    struct exit exit = translator_exit(translator, EXIT_GUESS);
    exit.scratch = BIT(RCX);
    exit.jump_end = emit_jump(hot, ALWAYS, NULL);
    for (int i = 0; i < GUESSES; i++) {
        emit_memory(hot, OP_LOAD, RCX, at_host(&translations->context->scratch[RCX]), 0);
        emit_edge(translator, ALWAYS, 0);
    }
    retarget_jump(exit.jump_end, translations->cold.at);
    emit_memory(&translations->cold, OP_STORE, RCX, at_host(&translations->context->target), 0);
    translations_add_exit(translations, &translations->cold, exit);
}

void translator_add_guess(struct translator *translator, uint32_t index, guest_addr target)
{
    struct translations *translations = translator->translations;
    struct exit *exit = translations_exit(translations, index);
    uint8_t *guesses = exit->jump_end - JUMP_BYTES - LEA_BYTES - (size_t)GUESSES * GUESS_BYTES;
    bool fits = target >= GUEST_FLOOR && target <= INT32_MAX;

    if (fits) {
        struct exit *edge = exit - ++exit->guesses;
        guest_addr previous = 0;
        edge->place.address = target;
        edge->passing = true;
        for (uint32_t i = 0; i <= GUESSES; i++) {
            guest_addr guess = i < GUESSES ? exit[-1 - (int)i].place.address : 0;
            set_guess_step(guesses, i, (int64_t)(previous - guess));
            previous = guess;
        }
    }
    if (fits && exit->guesses < GUESSES)
        return;
    /* Every other target goes through the table. */
    retarget_jump(exit->jump_end, translations->hot.at);
    translator->place = exit->place;
    move_counter(translator, USUAL_COUNTER);
    translations_make_cold_room(translations);
    translations_emit_lookup(translations, &translator->place);
}

/* Returns true if execution can go on to the next address. */
static bool emit_branch(struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    const uint8_t *opcode = instruction->bytes + instruction->prefix_count;
    struct assembler *hot = &translator->translations->hot;
    guest_addr target = (guest_addr)instruction->immediate;

    if (!instruction_ends_block(instruction))
        return true;
    if (instruction->kind == KIND_BRANCH) {
        emit_edge(translator, instruction_condition(instruction), target);
        return true;
    }
    if (instruction->kind == KIND_COUNT_BRANCH) {
        if (instruction->memory.short_address)
            EMIT(hot, 0x67);
        EMIT(hot, opcode[0], 0x02, 0xeb, 0x05); /* to the edge; else past it */
    }
    if (instruction_is_direct_branch(instruction)) {
        emit_edge(translator, ALWAYS, target);
    } else {
        emit_indirect_jump(translator);
    }
    return instruction->kind == KIND_COUNT_BRANCH;
}

static bool can_fault(const struct instruction *instruction)
{
    return instruction->kind != KIND_NOP && instruction->kind != KIND_BRANCH;
}

static bool emit_permit_checks(struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    if (!permit_checks_emit(translator))
        return false;
    /* A value that is stored in place is there for all to see. */
    if (translator->is_in_place)
        translator->effect.escaped |= memory_tags_sources(translator->effect.stored);
    /* What is logged is not computed, so addresses that rest on it are not as foretold. */
    if (translator->effect.deferred && instruction->target.kind == OPERAND_GPR) {
        memset(translator->is_checked, 0, sizeof translator->is_checked);
        translator->place.coverage = UNCOVERED;
    }
    if (instruction_ends_block(instruction) && !instruction_is_direct_branch(instruction))
        spare_give_back(translator);
    return true;
}

/* False if the instruction is left to the stepper, and the rest of the block with it. */
static bool translate_instruction(struct translator *translator)
{
    struct translations *translations = translator->translations;
    const struct instruction *instruction = translator->instruction;
    const struct tracker *tracker = translator->engine->tracker;
    bool has_tags = tracker && (tracker->plan.word_count > 0 || tracker->hopeful);
    struct flow_state after;

    translations_make_cold_room(translations);
    translator->place.address = instruction->address;
    translator->scratch = 0;
    translator->unchecked_load = translator->is_in_place = false;
    translator->effect = (struct flow_effect){0};
    if (has_tags) {
        after = *translator->place.flow;
        translator->effect = flow_step(&after, instruction, translator->loaded);
        if (tracker->hopeful)
            flow_lose_flags(&after, instruction);
    }
    if (instruction->gprs & BIT(translator->place.spare))
        spare_give_back(translator);
    if (instruction->gprs & BIT(translator->place.counter))
        move_counter(translator, choose_unused(translator, BIT(translator->place.spare)));
    const bool is_checked = translator->place.region == 0 || emit_permit_checks(translator);

    uint8_t *code = translations->hot.at;
    if (!is_checked || !lower_instruction(translator)) {
        translations_add_exit(translations, &translations->hot,
                              translator_exit(translator, EXIT_STEP));
        return false;
    }
    if (can_fault(instruction)) {
        struct exit site = translator_exit(translator, EXIT_STEP);
        site.code = code;
        site.unchecked_load = translator->unchecked_load;
        g_array_append_val(translations->sites, site);
    }
    if (tracker) {
        check_after_instruction(translator);
        lane_use_append(&translator->version->use, &instruction->use);
        translator->version->escaped |= translator->effect.escaped;
    }
    if (has_tags)
        translator->place.flow = engine_intern_flow(translator->engine, &after);
    translator->loaded = NO_MEMORY_TAGS;
    return true;
}

/* Translates the current version from `index` up to its jump. False if it goes to the stepper. */
static bool translate_body(struct translator *translator)
{
    const struct block *block = translator->version->block;
    translator->known_count = 0;
    for (; translator->index < block->count; translator->index++) {
        translator->instruction = &block->instructions[translator->index];
        if (!translate_instruction(translator))
            return false;
    }
    return true;
}

static struct version *add_version(struct translator *translator, struct trace *trace,
                                   const struct block *block, uint32_t index)
{
    struct version *version = g_new0(struct version, 1);
    version->place = translator->place;
    version->block = block;
    version->trace = trace;
    if (trace->first)
        translator->version->next_in_trace = version;
    else
        *trace = (struct trace){.range = block->range, .first = version};
    /* A block that could not be fetched still depends on the bytes it would have had. */
    trace->range.end = block->range.end + MAX_INSTRUCTION_BYTES;
    if (translator->place.region != 0)
        memset(translator->is_checked, 0, sizeof translator->is_checked);
    translator->version = version;
    translator->index = index;
    translator->scratch = 0;
    translations_make_cold_room(translator->translations);
    version->armed_stub = add_cold_exit(translator, translator_exit(translator, EXIT_ARMED));
    return version;
}

static void start_version(struct translator *translator, bool *wants_check)
{
    struct version *version = translator->version;
    version->code = translator->translations->hot.at;
    version->checks_budget = *wants_check;
    translations_add_version(translator->translations, version);
    permit_checks_count_trip(translator);
    if (engine_is_floored(translator->engine, version->place.address))
        emit_floor_test(translator);
    if (emit_charge(translator, *wants_check || translator->exact)) {
        version->checks_budget = true;
        *wants_check = false;
    }
    if (translator->polls)
        first_runs_emit_poll(translator);
}

static void refund(struct assembler *assembler, unsigned counter, int64_t instructions)
{
    emit_memory(assembler, OP_LEA, counter,
                at_register(counter, instructions * (1 << COUNTER_SHIFT)), 0);
}

/* The blocks of a loop that only branches out or back to its head, as they are laid out. */
struct straight_loop {
    struct version *head;
    struct range range;
    uint32_t instructions;
    unsigned count;
    struct copy {
        struct version *version;
        uint8_t *exit_jump; /* the end of its branch out of the loop; or NULL */
        struct place exit;
    } copies[MAX_STRAIGHT_BLOCKS * MAX_UNROLLING];
};

static bool needs_attention(const struct engine *engine, guest_addr address)
{
    return address == engine->watch || engine_is_floored(engine, address);
}

/* A branch that leads straight back into the loop is one of its paths, and may be taken often. */
static bool leaves(struct code *code, guest_addr target, struct range loop)
{
    const struct block *block = code_block(code, target);
    const struct instruction *last = block_last(block);
    return !ranges_overlap((struct range){target, block->range.end + (last->kind == KIND_BRANCH)},
                           loop) &&
           !(instruction_is_direct_branch(last) && range_holds(loop, (guest_addr)last->immediate));
}

/* False unless the current version is the head of one. With more blocks than one, no other may
 * check the budget in its place. */
static bool find_straight_loop(const struct translator *translator, bool checks_budget,
                               struct straight_loop *loop)
{
    const struct block *block = translator->version->block;
    guest_addr exits[MAX_STRAIGHT_BLOCKS];
    loop->head = translator->version;
    loop->range = block->range;
    loop->instructions = loop->count = 0;
    for (unsigned blocks = 1; blocks <= (checks_budget ? MAX_STRAIGHT_BLOCKS : 1); blocks++) {
        const struct instruction *last = block_last(block);
        const guest_addr target = (guest_addr)last->immediate;
        loop->instructions += block->count;
        loop->range.end = block->range.end;
        if (last->kind != KIND_BRANCH || loop->instructions > MAX_BLOCK_INSTRUCTIONS ||
            needs_attention(translator->engine, block->range.start))
            return false;
        exits[blocks - 1] = target == loop->range.start ? loop->range.end : target;
        if (target == loop->range.start) {
            bool all_leave = true;
            for (unsigned i = 0; i < blocks && blocks > 1; i++)
                all_leave &= leaves(translator->engine->code, exits[i], loop->range);
            return all_leave;
        }
        block = code_block(translator->engine->code, block->range.end);
    }
    return false;
}

/* Only the first iteration can be armed, since the others do just what it does. False if the
 * block is for the stepper. */
static bool add_copy(struct translator *translator, struct straight_loop *loop, guest_addr address,
                     bool is_first_iteration)
{
    translator->place.address = address;
    struct version *version = add_version(translator, loop->head->trace,
                                          code_block(translator->engine->code, address), 0);
    version->is_prepaid = true;
    loop->copies[loop->count++] = (struct copy){.version = version};
    if (is_first_iteration) {
        version->code = translator->translations->hot.at;
        translations_add_version(translator->translations, version);
        emit_jump_sized_no_op(&translator->translations->hot); /* room for arming */
        if (translator->polls)
            first_runs_emit_poll(translator);
    }
    return translate_body(translator);
}

/* Goes on from the current version, whose body is there, to the branch back. */
static bool finish_iteration(struct translator *translator, struct straight_loop *loop,
                             bool is_first)
{
    while (translator->version->block->range.end != loop->range.end) {
        const struct instruction *branch = block_last(translator->version->block);
        struct copy *copy = &loop->copies[loop->count - 1];
        copy->exit = place_at(translator, (guest_addr)branch->immediate);
        copy->exit_jump =
            emit_jump(&translator->translations->hot, instruction_condition(branch), NULL);
        if (!add_copy(translator, loop, instruction_end(branch), is_first))
            return false;
    }
    return true;
}

/* The head pays for all the copies, and each way out gives back what was not run. */
static void settle_charges(struct translator *translator, struct straight_loop *loop)
{
    struct translations *translations = translator->translations;
    uint32_t later = 0;
    for (struct copy *copy = loop->copies + loop->count; copy-- > loop->copies;) {
        copy->version->prepaid = (uint8_t)later;
        if (copy->exit_jump) {
            translations_make_cold_room(translations);
            retarget_jump(copy->exit_jump, translations->cold.at);
            refund(&translations->cold, copy->exit.counter, later);
            emit_edge_in(translator, &translations->cold, ALWAYS, copy->exit);
        }
        later += copy->version->block->count;
    }
    /* Both forms of the charge end with its amount. */
    uint8_t *amount = loop->head->charge_end - sizeof(int32_t);
    int32_t charge = 0;
    memcpy(&charge, amount, sizeof charge);
    charge = charge / (int32_t)loop->head->block->count * (int32_t)later;
    memcpy(amount, &charge, sizeof charge);
}

static uint32_t iterations_per_charge(const struct translator *translator,
                                      const struct straight_loop *loop)
{
    const struct place *place = &loop->head->place;
    return places_agree(&translator->place, place) &&
                   (place->region == 0 || (place->hoist && !place->hoist->trips))
               ? CLAMP(UNROLLED_INSTRUCTIONS / loop->instructions, 1, MAX_UNROLLING)
               : 1;
}

/* In the tightest loops even the counter costs much, so the head pays for several iterations. True
 * if execution can go on to the address after the loop. */
static bool unroll(struct translator *translator, struct straight_loop *loop)
{
    struct assembler *hot = &translator->translations->hot;
    uint8_t *early_exits[MAX_UNROLLING];
    loop->copies[loop->count++] = (struct copy){.version = loop->head};
    const bool goes_on = finish_iteration(translator, loop, true);
    const uint32_t iterations = goes_on ? iterations_per_charge(translator, loop) : 1;
    for (uint32_t left = iterations - 1; left > 0; left--) {
        early_exits[left] =
            emit_jump(hot, instruction_condition(translator->instruction) ^ 1, NULL);
        add_copy(translator, loop, loop->range.start, false);
        finish_iteration(translator, loop, false);
    }
    if (goes_on)
        emit_branch(translator);
    settle_charges(translator, loop);
    /* Each early exit lands among the refunds, and the last one pays to pass them all. */
    if (iterations > 1)
        refund(hot, translator->place.counter, -(int64_t)(iterations - 1) * loop->instructions);
    for (uint32_t left = iterations - 1; left > 0; left--) {
        retarget_jump(early_exits[left], hot->at);
        refund(hot, translator->place.counter, loop->instructions);
    }
    return goes_on;
}

/* Follows the fall-through path. A loop's trace copies blocks that exist elsewhere, so that its
 * usual path has no jump but the one that closes it. */
static void extend(struct translator *translator, struct trace *trace, bool wants_check,
                   bool is_loop)
{
    for (int count = 1; translate_body(translator); count++) {
        struct straight_loop loop;
        if (count == 1 && is_loop && find_straight_loop(translator, !wants_check, &loop)
                ? !unroll(translator, &loop)
                : !emit_branch(translator))
            break;
        const struct instruction *last = block_last(translator->version->block);
        bool closes_loop =
            instruction_is_direct_branch(last) && (guest_addr)last->immediate <= trace->range.start;
        is_loop = is_loop && !closes_loop;
        translator->place = place_at(translator, instruction_end(last));
        /* Checked code is dear to translate, and often translated again. */
        if (count == MAX_TRACE_VERSIONS || (translator->place.region != 0 && !is_loop) ||
            (!is_loop &&
             translations_find(translator->translations, translator->place, wants_check))) {
            emit_edge_to(translator, ALWAYS, translator->place);
            break;
        }
        add_version(translator, trace,
                    code_block(translator->engine->code, translator->place.address), 0);
        start_version(translator, &wants_check);
    }
    for (struct version *version = trace->first; version; version = version->next_in_trace)
        if ((translator->engine->tracker && !translator->polls) ||
            engine_has_probe(translator->engine, version->place.address))
            version_arm(version);
}

/* It counts no instructions, and the covered head that it leads to checks the budget. */
static void translate_hoisted_checks(struct translator *translator)
{
    struct version *version = translator->version;
    translator->instruction = version->block->instructions;
    version->code = translator->translations->hot.at;
    version->checks_budget = true;
    translations_add_version(translator->translations, version);
    emit_jump_sized_no_op(&translator->translations->hot); /* room for arming */
    if (!translator->place.hoist->is_abandoned)
        permit_checks_emit_hoisted(translator);
    translator->place.coverage = COVERED;
    emit_edge_to(translator, ALWAYS, translator->place);
}

struct version *translate_trace(struct translator *translator, struct place place,
                                enum arrival arrival)
{
    struct translations *translations = translator->translations;
    struct code *code = translator->engine->code;
    const struct block *block = code_block(code, place.address);
    struct trace *trace = translations_add_trace(translations);
    bool wants_check = arrival >= BY_GUESS;

    translator->engine->translated++;
    translator->place = place;
    translator->loaded = NO_MEMORY_TAGS;
    struct version *version = add_version(translator, trace, block, 0);
    if (place.coverage == ENTERING) {
        translate_hoisted_checks(translator);
        return version;
    }
    if (arrival == BY_BACKWARD_EDGE)
        emit_alignment(&translations->hot, LOOP_ALIGNMENT);
    if (arrival == BY_INDIRECT_BRANCH)
        translations_add_landing(translations, version);
    start_version(translator, &wants_check);
    extend(translator, trace, wants_check, arrival == BY_BACKWARD_EDGE);
    return version;
}

static struct version *add_continuation(struct translator *translator, struct trace *trace,
                                        const struct exit *from, uint32_t index)
{
    struct version *version = add_version(translator, trace, from->version->block, index);
    version->depth = from->version->depth + 1;
    version->code = translator->translations->hot.at;
    emit_jump_sized_no_op(&translator->translations->hot); /* room for arming */
    if (translator->polls)
        first_runs_emit_poll(translator);
    return version;
}

/* The block has been charged for already, and may not stop. The load has a version to itself, so
 * that what follows from its tags counts only once they have been found. */
struct version *translate_continuation(struct translator *translator, const struct exit *exit,
                                       struct memory_tags loaded)
{
    const struct exit from = *exit;
    struct trace *trace = translations_add_trace(translator->translations);
    translator->place = from.place;
    translator->loaded = loaded;
    translator->instruction = &from.version->block->instructions[from.index];
    translator->known_count = 0;

    struct version *version = add_continuation(translator, trace, &from, from.index);
    if (from.version->prepaid > 0)
        refund(&translator->translations->hot, translator->place.counter, from.version->prepaid);
    translate_instruction(translator);
    add_continuation(translator, trace, &from, from.index + 1U);
    extend(translator, trace, false, false);
    return version;
}
