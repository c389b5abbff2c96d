/* vm/engine/native/permit_checks.c - the inline checks of code that runs while segments are in
 * place.
 *
 * Sums are computed in the *spare* register, which is lent like the counter's. Saving a register
 * for each check would chain the checks through memory.
 */
#include "vm/engine/native/translator.h"

enum {
    OP_ADD = WIDE | 0x03,
    OP_SUBTRACT = WIDE | 0x2b,
    OP_MULTIPLY = WIDE | IMMEDIATE_32 | 0x69,
    OP_UNARY = WIDE | 0xf7,
    FIELD_TEST = 0,
    FIELD_DIVIDE = 6,
};

static struct context *context_of(const struct translator *translator)
{
    return translator->translations->context;
}

void spare_give_back(struct translator *translator)
{
    const unsigned spare = translator->place.spare;
    if (spare != NO_SPARE)
        emit_memory(&translator->translations->hot, OP_LOAD, spare,
                    at_host(&context_of(translator)->lent[spare]), 0);
    translator->place.spare = NO_SPARE;
}

static unsigned spare_take(struct translator *translator)
{
    if (translator->place.spare == NO_SPARE) {
        const unsigned spare = choose_unused(translator, BIT(translator->place.counter) | BIT(RDX));
        emit_memory(&translator->translations->hot, OP_STORE, spare,
                    at_host(&context_of(translator)->lent[spare]), 0);
        translator->place.spare = (uint8_t)spare;
    }
    return translator->place.spare;
}

/* False unless the terms are those of a memory operand. */
static bool as_operand(const struct linear *form, struct memory_operand *operand)
{
    *operand = at_register(NO_GPR, 0);
    for (size_t i = 0; i < LINEAR_TERMS && form->factors[i] != 0; i++) {
        int32_t factor = form->factors[i];
        const bool other_is_base = i == 0 && form->factors[1] == 1 && form->gprs[1] == RSP;
        if (factor % 2 == 1 && operand->base == NO_GPR && !other_is_base) {
            operand->base = form->gprs[i];
            factor--;
        }
        if (factor == 0)
            continue;
        if (factor < 0 || factor > 8 || (factor & (factor - 1)) || operand->index != NO_GPR ||
            form->gprs[i] == RSP)
            return false;
        operand->index = form->gprs[i];
        operand->scale = (uint8_t)__builtin_ctz((unsigned)factor);
    }
    return true;
}

static uint64_t lent_gprs(const struct translator *translator)
{
    return BIT(translator->place.counter) | BIT(translator->place.spare);
}

static bool is_simple(const struct translator *translator, const struct linear *form)
{
    return !(linear_gprs(form) & lent_gprs(translator)) &&
           as_operand(form, &(struct memory_operand){0});
}

static void emit_product(struct translator *translator, unsigned target, unsigned gpr,
                         int32_t factor)
{
    struct assembler *hot = &translator->translations->hot;
    if (lent_gprs(translator) & BIT(gpr))
        emit_memory(hot, OP_MULTIPLY, target, at_host(&context_of(translator)->lent[gpr]), factor);
    else
        emit_registers(hot, OP_MULTIPLY, target, gpr, factor);
}

/* The constant is left to the permit. Only a form that is not simple changes the flags. */
static void emit_terms(struct translator *translator, const struct linear *form)
{
    struct assembler *hot = &translator->translations->hot;
    const unsigned spare = translator->place.spare;
    struct memory_operand operand;
    if (is_simple(translator, form) && as_operand(form, &operand)) {
        emit_memory(hot, OP_LEA, spare, operand, 0);
        return;
    }
    emit_product(translator, spare, form->gprs[0], form->factors[0]);
    const unsigned second = form->gprs[1];
    const bool is_lent = lent_gprs(translator) & BIT(second);
    if (ABS(form->factors[1]) == 1 && !is_lent) {
        emit_registers(hot, form->factors[1] == 1 ? OP_ADD : OP_SUBTRACT, spare, second, 0);
    } else if (form->factors[1] != 0) {
        const struct memory_operand saved = at_host(&context_of(translator)->check_rax);
        emit_memory(hot, OP_STORE, RAX, saved, 0);
        emit_product(translator, RAX, second, form->factors[1]);
        emit_registers(hot, OP_ADD, spare, RAX, 0);
        emit_memory(hot, OP_LOAD, RAX, saved, 0);
    }
}

static void emit_division_registers(struct translator *translator, unsigned opcode)
{
    struct assembler *cold = &translator->translations->cold;
    emit_memory(cold, opcode, RAX, at_host(&context_of(translator)->check_rax), 0);
    emit_memory(cold, opcode, RDX, at_host(&context_of(translator)->check_rcx), 0);
}

/* Moves the permit to the stripe of the value, if that is claimed too. The spare holds it less the
 * permit's `low`. */
static void emit_stripe_search(struct translator *translator, struct permit *permit, unsigned gpr,
                               const uint8_t *failure)
{
    struct assembler *cold = &translator->translations->cold;
    const struct memory_operand value = at_host(&context_of(translator)->check_value);
    uint8_t *misses[2];
    emit_division_registers(translator, OP_STORE);
    emit_registers(cold, OP_LOAD, RAX, gpr, 0);
    if (gpr == translator->place.spare && gpr != NO_SPARE)
        emit_memory(cold, OP_ADD, RAX, at_host(&permit->low), 0);
    emit_memory(cold, OP_STORE, RAX, value, 0);
    emit_memory(cold, OP_SUBTRACT, RAX, at_host(&permit->stripes_low), 0);
    emit_memory(cold, OP_COMPARE, RAX, at_host(&permit->stripes_size), 0);
    misses[0] = emit_jump(cold, IF_NOT_BELOW, NULL);
    emit_constant(cold, RDX, 0);
    emit_memory(cold, OP_UNARY, FIELD_DIVIDE, at_host(&permit->period), 0);
    emit_memory(cold, OP_COMPARE, RDX, at_host(&permit->stripe_size), 0);
    misses[1] = emit_jump(cold, IF_NOT_BELOW, NULL);
    emit_memory(cold, OP_LOAD, RAX, value, 0);
    emit_registers(cold, OP_SUBTRACT, RAX, RDX, 0);
    emit_memory(cold, OP_STORE, RAX, at_host(&permit->low), 0);
    emit_memory(cold, OP_LOAD, RDX, at_host(&permit->stripe_size), 0);
    emit_memory(cold, OP_STORE, RDX, at_host(&permit->size), 0);
    emit_registers(cold, OP_ADD, RAX, RDX, 0);
    emit_memory(cold, OP_STORE, RAX, at_host(&permit->end), 0);
    emit_division_registers(translator, OP_LOAD);
    emit_jump(cold, ALWAYS, translator->translations->hot.at);
    for (size_t i = 0; i < G_N_ELEMENTS(misses); i++)
        retarget_jump(misses[i], cold->at);
    emit_division_registers(translator, OP_LOAD);
    emit_jump(cold, ALWAYS, failure);
}

/* True for a constant, or a constant and one register that is in its place. */
static bool needs_no_spare(const struct translator *translator, const struct linear *form)
{
    return form->factors[0] == 0 ||
           (form->factors[0] == 1 && form->factors[1] == 0 &&
            form->gprs[0] != translator->place.counter &&
            (form->gprs[0] != translator->place.spare || form->gprs[0] == NO_SPARE));
}

/* With the value in the spare. */
static void emit_spare_test(struct translator *translator, struct permit *permit, unsigned width,
                            const uint8_t *failure)
{
    struct assembler *hot = &translator->translations->hot;
    const unsigned spare = translator->place.spare;
    emit_memory(hot, width == 8 ? OP_SUBTRACT : OP_SUBTRACT & ~WIDE, spare, at_host(&permit->low),
                0);
    emit_memory(hot, OP_COMPARE, spare, at_host(&permit->size), 0);
    emit_jump(hot, IF_NOT_BELOW, failure);
}

static void emit_closed_test(struct translator *translator, struct permit *permit,
                             const uint8_t *failure)
{
    struct assembler *hot = &translator->translations->hot;
    emit_memory(hot, WIDE | IMMEDIATE_8 | 0x83, FIELD_COMPARE, at_host(&permit->size), 0);
    emit_jump(hot, IF_EQUAL, failure);
}

static void emit_direct_test(struct translator *translator, struct permit *permit,
                             const uint8_t *failure)
{
    struct assembler *hot = &translator->translations->hot;
    if (permit->value.factors[0] == 0) {
        emit_closed_test(translator, permit, failure);
        return;
    }
    emit_memory(hot, OP_COMPARE, permit->value.gprs[0], at_host(&permit->low), 0);
    emit_jump(hot, IF_LESS, failure);
    emit_memory(hot, OP_COMPARE, permit->value.gprs[0], at_host(&permit->end), 0);
    emit_jump(hot, IF_NOT_LESS, failure);
}

static void emit_access_test(struct translator *translator, struct permit *permit, bool is_direct,
                             const uint8_t *failure)
{
    translations_make_cold_room(translator->translations);
    const bool moves = linear_gprs(&permit->value) & ~BIT(RSP);
    const uint8_t *search = moves ? translator->translations->cold.at : failure;
    if (is_direct)
        emit_direct_test(translator, permit, search);
    else
        emit_spare_test(translator, permit, 8, search);
    if (moves)
        emit_stripe_search(translator, permit,
                           is_direct ? permit->value.gprs[0] : translator->place.spare, failure);
}

static void emit_flags_away(struct translator *translator)
{
    struct assembler *hot = &translator->translations->hot;
    struct context *context = context_of(translator);
    emit_memory(hot, OP_STORE, RAX, at_host(&context->check_rax), 0);
    emit_pack_flags(hot);
    emit_memory(hot, OP_STORE, RAX, at_host(&context->check_flags), 0);
    emit_memory(hot, OP_LOAD, RAX, at_host(&context->check_rax), 0);
}

static void emit_flags_back(struct translator *translator, struct assembler *assembler)
{
    struct context *context = context_of(translator);
    emit_memory(assembler, OP_STORE, RAX, at_host(&context->check_rax), 0);
    emit_memory(assembler, OP_LOAD, RAX, at_host(&context->check_flags), 0);
    emit_unpack_flags(assembler);
    emit_memory(assembler, OP_LOAD, RAX, at_host(&context->check_rax), 0);
}

static bool flags_dead_at(const struct translator *translator, uint32_t index)
{
    const struct tracker *tracker = translator->engine->tracker;
    return code_flags_dead(translator->engine->code, translator->version->block, index,
                           tracker && tracker->hopeful ? HOPEFUL : PAST_DIRECT_BRANCHES);
}

static void emit_check(struct translator *translator, struct permit *permit, bool flags_are_away)
{
    struct translations *translations = translator->translations;
    const bool is_thread_local = permit_access(permit, 0)->access.segment == SEGMENT_FS;
    const bool is_direct = !is_thread_local && needs_no_spare(translator, &permit->value);
    if (!is_direct) {
        spare_take(translator);
        emit_terms(translator, &permit->value);
    }
    if (is_thread_local)
        emit_memory(&translations->hot, OP_ADD, translator->place.spare,
                    at_host(&context_of(translator)->guest_fs), 0);

    translations_make_cold_room(translations);
    const uint8_t *failure = translations->cold.at;
    if (flags_are_away)
        emit_flags_back(translator, &translations->cold);
    struct exit exit = translator_exit(translator, EXIT_PERMIT);
    exit.permit = permit;
    const uint32_t index = translations_add_exit(translations, &translations->cold, exit);
    emit_access_test(translator, permit, is_direct, failure);
    translations_exit(translations, index)->jump_end = translations->hot.at;
}

static enum route route_of(const struct translator *translator, uint32_t index,
                           const struct linear_access *access)
{
    return translator->engine->tracker
               ? permits_route(&translator->translations->permits, translator->place.region,
                               translator->version->block->instructions[index].address, access)
               : ROUTE_IN_PLACE;
}

/* True if it needs no permit, or has been checked for one. */
static bool is_covered(const struct translator *translator, uint32_t index, unsigned which,
                       const struct linear_access *access)
{
    const struct place *place = &translator->place;
    const enum route route = route_of(translator, index, access);
    if (translator->is_checked[index][which] || route == ROUTE_NO_PERMIT)
        return true;
    const guint walk =
        place->coverage == COVERED && which == OPERAND_ACCESS
            ? GPOINTER_TO_UINT(g_hash_table_lookup(
                  place->hoist->loop->walk_of,
                  GSIZE_TO_POINTER(translator->version->block->instructions[index].address)))
            : 0;
    return walk != 0 && place->hoist->routes[walk - 1] == route;
}

static bool lacks_check(const struct translator *translator, uint32_t index, unsigned which,
                        const struct linear_access *access)
{
    return access->width != 0 && access->address.bits == 64 && access->segment != SEGMENT_GS &&
           !is_covered(translator, index, which, access);
}

/* Checks here an access of the instruction at `first`, before which the registers are in `state`,
 * and all later ones in the block that go with it. */
static void check_from(struct translator *translator, uint32_t first, unsigned which,
                       struct linear_state state, bool flags_are_away)
{
    const struct block *block = translator->version->block;
    g_autoptr(GArray) accesses = g_array_new(false, false, sizeof(struct permitted));
    for (uint32_t i = first; i < block->count; i++, which = 0) {
        const struct instruction *instruction = &block->instructions[i];
        for (; which < ACCESSES; which++) {
            const struct linear_access access = linear_access(&state, instruction, which);
            if (lacks_check(translator, i, which, &access))
                translator->is_checked[i][which] =
                    permits_gather(accesses, translator->place.region, instruction->address,
                                   &access, route_of(translator, i, &access));
        }
        linear_step(&state, instruction);
    }
    emit_check(translator, permits_for(&translator->translations->permits, accesses),
               flags_are_away);
}

static bool overwrites_flags(const struct instruction *instruction)
{
    return (instruction->use.written.other & LANE_FLAGS) &&
           !(instruction->use.read.other & LANE_FLAGS);
}

/* Saving the flags costs more than a check. So all the accesses that would need it are checked at
 * once: before the instruction that sets them, or else under one saving. */
static void check_while_flags_live(struct translator *translator, bool flags_are_away)
{
    const struct block *block = translator->version->block;
    struct linear_state state = linear_start;
    for (uint32_t i = translator->index; i < block->count; i++) {
        const struct instruction *instruction = &block->instructions[i];
        if (i > translator->index && overwrites_flags(instruction))
            return;
        for (unsigned which = 0; which < ACCESSES; which++) {
            const struct linear_access access = linear_access(&state, instruction, which);
            if (!lacks_check(translator, i, which, &access))
                continue;
            if (i > translator->index && flags_dead_at(translator, i))
                return;
            check_from(translator, i, which, state, flags_are_away);
        }
        linear_step(&state, instruction);
    }
}

/* False if it is for the stepper. */
static bool sort_accesses(struct translator *translator, bool *lacks_checks)
{
    const struct instruction *instruction = translator->instruction;
    for (unsigned which = 0; which < ACCESSES && instruction->kind != KIND_EMULATED; which++) {
        const struct linear_access access = linear_access(&linear_start, instruction, which);
        const enum route route =
            access.width == 0 ? ROUTE_NO_PERMIT : route_of(translator, translator->index, &access);
        if (route == ROUTE_NO_PERMIT)
            continue;
        if (access.address.bits != 64 || access.segment == SEGMENT_GS ||
            !as_operand(&access.address, &(struct memory_operand){0}))
            return false;
        translator->is_in_place |= which == OPERAND_ACCESS && route == ROUTE_IN_PLACE;
        *lacks_checks |= !is_covered(translator, translator->index, which, &access);
    }
    return true;
}

bool permit_checks_emit(struct translator *translator)
{
    const struct instruction *instruction = translator->instruction;
    bool lacks_checks = false;
    translator->is_in_place = false;
    /* The stepper notices if a tag unsettles the scratch. */
    if (instruction->kind == KIND_IRREGULAR ||
        (region_is_settled(translator->place.region) && any_tags(translator->effect.stored)) ||
        !sort_accesses(translator, &lacks_checks))
        return false;
    if (!lacks_checks && !overwrites_flags(instruction))
        return true;
    const bool flags_live = !flags_dead_at(translator, translator->index);
    if (flags_live && !lacks_checks)
        return true;
    if (flags_live)
        emit_flags_away(translator);
    check_while_flags_live(translator, flags_live);
    if (flags_live)
        emit_flags_back(translator, &translator->translations->hot);
    return true;
}

static void emit_guard(struct translator *translator, struct permit *guard, unsigned width,
                       const uint8_t *failure)
{
    if (!guard)
        return;
    emit_terms(translator, &guard->value);
    emit_spare_test(translator, guard, width, failure);
}

void permit_checks_emit_hoisted(struct translator *translator)
{
    struct translations *translations = translator->translations;
    struct hoist *hoist = translator->place.hoist;
    const struct counted_loop *loop = hoist->loop;
    const unsigned spare = spare_take(translator);
    const uint8_t *failure = translations->cold.at;
    const uint32_t index = translations_add_exit(translations, &translations->cold,
                                                 translator_exit(translator, EXIT_HOIST));

    if (hoist->is_watched)
        emit_jump(&translations->hot, ALWAYS, failure);
    if (hoist->trips) {
        emit_closed_test(translator, hoist->trips, failure);
        emit_terms(translator, &hoist->trips->value);
        emit_memory(&translations->hot, OP_ADD, spare, at_host(&hoist->trips->low), 0);
        emit_memory(&translations->hot, OP_STORE, spare, at_host(&hoist->trips->end), 0);
    }
    emit_guard(translator, hoist->distance, loop->width, failure);
    if (hoist->distance && loop->relation == WHILE_DIFFERENT && hoist_has_even_steps(hoist)) {
        emit_registers(&translations->hot, OP_UNARY | IMMEDIATE_32, FIELD_TEST, spare,
                       ABS(loop->step.constant) - 1);
        emit_jump(&translations->hot, IF_DIFFERENT, failure);
    }
    emit_guard(translator, hoist->bound, loop->width, failure);
    for (unsigned gpr = 0; gpr < GPR_COUNT; gpr++)
        emit_guard(translator, hoist->strides[gpr], 8, failure);
    for (guint i = 0; i < hoist->permits->len; i++) {
        struct permit *permit = hoist->permits->pdata[i];
        const bool is_direct = needs_no_spare(translator, &permit->value);
        if (!is_direct)
            emit_terms(translator, &permit->value);
        emit_access_test(translator, permit, is_direct, failure);
    }
    translations_exit(translations, index)->jump_end = translations->hot.at;
}

void permit_checks_count_trip(struct translator *translator)
{
    struct translations *translations = translator->translations;
    const struct place *place = &translator->place;
    if (place->coverage != COVERED || place->address != place->hoist->loop->range.start ||
        !place->hoist->trips || place->hoist->is_abandoned)
        return;
    const struct permit *trips = place->hoist->trips;
    const bool is_direct = needs_no_spare(translator, &trips->value);
    if (!is_direct) {
        emit_jump_sized_no_op(&translations->hot); /* room for arming */
        spare_take(translator);
        emit_terms(translator, &trips->value);
    }
    const uint8_t *failure = translations->cold.at;
    const uint32_t index = translations_add_exit(translations, &translations->cold,
                                                 translator_exit(translator, EXIT_HOIST));
    emit_memory(&translations->hot,
                place->hoist->loop->width == 8 ? OP_COMPARE : OP_COMPARE & ~WIDE,
                is_direct ? trips->value.gprs[0] : place->spare, at_host(&trips->end), 0);
    emit_jump(&translations->hot, IF_EQUAL, failure);
    translations_exit(translations, index)->jump_end = translations->hot.at;
}
