/* vm/engine/native/checks.c - the inline shadow checks of tracked code, and their cold paths.
 *
 * A load starts out unchecked, reading the view in which only stable pages are accessible. One that
 * faults on a private page is translated again with a check. A check passes when the shadow holds
 * the expected pattern; its cold path deals with first touches, and leaves the rest to C.
 */
#include "vm/engine/native/translator.h"

#include "vm/code/stream.h"

#include <string.h>

enum { MAX_PIECES = 16, RANGE_BYTES = 192, MANY_CHECKED_LOADS = 512 };
#define UNTOUCHED_WORD UINT64_C(0x0101010101010101)

/* A part of an access that one comparison covers. */
struct piece {
    unsigned offset;
    unsigned size;
    uint32_t pattern; /* sign-extended to the size */
};

struct check {
    struct translator *translator;
    struct memory_operand operand;
    unsigned size;
    enum access access;
    bool flags_live;
    struct piece pieces[MAX_PIECES];
    unsigned piece_count;
    uint8_t *failures[3 * MAX_PIECES]; /* jumps to the exit */
    unsigned failure_count;
};

static void cut_into_pieces(struct check *check, struct memory_tags expected)
{
    for (unsigned offset = 0; offset < check->size;) {
        bool tagged = offset / 8 < TAGGED_WORDS && tags_present(expected.words[offset / 8]);
        unsigned left = check->size - offset;
        unsigned size = left >= 8 && !tagged ? 8 : left >= 4 ? 4 : left >= 2 ? 2 : 1;
        uint8_t tag = tagged ? expected.cells[offset / CELL_BYTES] : NO_TAG;
        check->pieces[check->piece_count++] = (struct piece){offset, size, tag_pattern(tag)};
        offset += size;
    }
}

static struct memory_operand shadow_of(struct memory_operand operand, unsigned offset)
{
    operand.segment = SEGMENT_FS;
    operand.displacement += offset;
    return operand;
}

/* Adapts a 32-bit opcode with an immediate, whose byte form is one less. */
static unsigned sized(unsigned opcode, unsigned size)
{
    return size == 1   ? IMMEDIATE_8 | (opcode - 1)
           : size == 2 ? PREFIX_66 | IMMEDIATE_16 | opcode
                       : (size == 8 ? WIDE : 0) | IMMEDIATE_32 | opcode;
}

static void emit_compare(struct assembler *assembler, struct memory_operand shadow, unsigned size,
                         uint32_t pattern)
{
    bool short_form = pattern == UINT32_MAX && size > 1;
    unsigned opcode =
        short_form ? (sized(0x83, size) & ~(unsigned)(IMMEDIATE_16 | IMMEDIATE_32)) | IMMEDIATE_8
                   : sized(0x81, size);
    emit_memory(assembler, opcode, FIELD_COMPARE, shadow, (int32_t)pattern);
}

static void emit_set(struct assembler *assembler, struct memory_operand shadow, unsigned size,
                     uint32_t pattern)
{
    emit_memory(assembler, sized(0xc7, size), 0, shadow, (int32_t)pattern);
}

/* Compares through rcx and jrcxz, which leave the flags alone. */
static void emit_flagless_test(struct check *check, const struct piece *piece, const uint8_t *cold)
{
    static const unsigned loads[] = {[1] = 0x0fbe, [2] = 0x0fbf, [4] = OP_LOAD32, [8] = OP_LOAD};
    struct assembler *hot = &check->translator->translations->hot;
    struct memory_operand saved = at_host(&check->translator->translations->context->check_rcx);

    emit_memory(hot, OP_STORE, RCX, saved, 0);
    emit_memory(hot, loads[piece->size], RCX, shadow_of(check->operand, piece->offset), 0);
    emit_memory(hot, piece->size == 8 ? OP_LEA : OP_LEA & ~WIDE, RCX,
                at_register(RCX, (int32_t)-piece->pattern), 0);
    EMIT(hot, 0xe3, 0x05); /* jrcxz past the jump */
    emit_jump(hot, ALWAYS, cold);
    emit_memory(hot, OP_LOAD, RCX, saved, 0);
}

static void fail_if(struct check *check, unsigned condition)
{
    check->failures[check->failure_count++] =
        emit_jump(&check->translator->translations->cold, condition, NULL);
}

/* In a cold path the address is in rcx, and rax is free. */
static void require_untouched(struct check *check, unsigned offset, unsigned size)
{
    struct assembler *cold = &check->translator->translations->cold;
    struct memory_operand shadow = shadow_of(at_register(RCX, 0), offset);
    if (size == 8) {
        emit_constant(cold, RAX, UNTOUCHED_WORD);
        emit_memory(cold, WIDE | 0x39 /* cmp */, RAX, shadow, 0);
    } else {
        emit_compare(cold, shadow, size, (uint32_t)UNTOUCHED_WORD);
    }
    fail_if(check, IF_DIFFERENT);
}

/* Adds bytes from the address in rcx to the log of reads. */
static void emit_log_read(struct check *check, unsigned offset, unsigned size)
{
    struct assembler *cold = &check->translator->translations->cold;
    struct memory_operand log = at_host(&check->translator->translations->context->read_log);
    emit_memory(cold, OP_LOAD, RAX, log, 0);
    emit_memory(cold, OP_STORE, RCX, at_register(RAX, 0), 0);
    emit_set(cold, at_register(RAX, 6), 2, size << 8 | offset);
    emit_memory(cold, OP_LEA, RAX, at_register(RAX, sizeof(uint64_t)), 0);
    emit_memory(cold, OP_STORE, RAX, log, 0);
}

static void emit_first_read(struct check *check, const struct piece *piece)
{
    struct assembler *cold = &check->translator->translations->cold;
    struct memory_operand shadow = shadow_of(at_register(RCX, 0), piece->offset);
    uint8_t *already = NULL;

    if (check->piece_count > 1 || piece->pattern != UINT32_MAX) {
        emit_compare(cold, shadow, piece->size, piece->pattern);
        if (piece->pattern != UINT32_MAX) {
            fail_if(check, IF_DIFFERENT);
            return;
        }
        already = emit_jump(cold, IF_EQUAL, NULL);
    }
    require_untouched(check, piece->offset, piece->size);
    emit_set(cold, shadow, piece->size, UINT32_MAX);
    emit_log_read(check, piece->offset, piece->size);
    if (already)
        retarget_jump(already, cold->at);
}

/* Does `opcode rax, gpr` with the guest's value of the register, wherever that is now. */
static void emit_with_guest(struct check *check, unsigned opcode, unsigned gpr)
{
    struct assembler *cold = &check->translator->translations->cold;
    struct context *context = check->translator->translations->context;
    const uint64_t *saved = gpr == check->translator->place.counter ? &context->lent[gpr]
                            : gpr == RAX                            ? &context->check_rax
                            : gpr == RCX                            ? &context->check_rcx
                                                                    : NULL;
    if (saved)
        emit_memory(cold, opcode, RAX, at_host(saved), 0);
    else
        emit_registers(cold, opcode, RAX, gpr, 0);
}

/* A loop that streams through untouched memory has a range of it checked and logged at once, and
 * its next accesses then pass. Near the loop's end, or if any of the range has been touched, this
 * falls through to the single access. Too large a read set could only cost hits. Returns the jump
 * that is taken on success, or NULL if the access is no stream. */
static uint8_t *emit_range_read(struct check *check)
{
    const struct translator *translator = check->translator;
    const struct block *block = translator->version->block;
    struct assembler *cold = &translator->translations->cold;
    uint8_t *declined[RANGE_BYTES / sizeof(uint64_t) + 1];
    size_t count = 0;
    struct stream stream;
    if (translator->scratch != 0 || any_tags(translator->loaded) || translator->place.region != 0 ||
        block->range.start == translator->engine->watch ||
        !stream_find(block, &check->operand, check->size, &stream))
        return NULL;

    const unsigned wide = stream.width == 8 ? WIDE : 0;
    if (stream.bound.kind == OPERAND_GPR)
        emit_with_guest(check, wide | OP_LOAD32, stream.bound.number);
    else
        emit_constant(cold, RAX, (uint64_t)stream.limit);
    emit_with_guest(check, wide | 0x2b /* sub */, stream.counter);
    emit_registers(cold, wide | IMMEDIATE_32 | 0x81, FIELD_COMPARE, RAX,
                   stream.step * (RANGE_BYTES / check->size + 1));
    declined[count++] = emit_jump(cold, IF_LESS, NULL);
    emit_constant(cold, RAX, UNTOUCHED_WORD);
    for (unsigned offset = 0; offset < RANGE_BYTES; offset += sizeof(uint64_t)) {
        emit_memory(cold, WIDE | 0x39 /* cmp */, RAX, shadow_of(at_register(RCX, 0), offset), 0);
        declined[count++] = emit_jump(cold, IF_DIFFERENT, NULL);
    }
    for (unsigned offset = 0; offset < RANGE_BYTES; offset += sizeof(uint64_t))
        emit_set(cold, shadow_of(at_register(RCX, 0), offset), sizeof(uint64_t), UINT32_MAX);
    emit_log_read(check, 0, RANGE_BYTES);
    uint8_t *done = emit_jump(cold, ALWAYS, NULL);
    while (count > 0)
        retarget_jump(declined[--count], cold->at);
    return done;
}

static void emit_first_reads(struct check *check)
{
    uint8_t *done = emit_range_read(check);
    for (unsigned i = 0; i < check->piece_count; i++)
        emit_first_read(check, &check->pieces[i]);
    if (done)
        retarget_jump(done, check->translator->translations->cold.at);
}

/* A store needs only that its pages are open. */
static void emit_first_write(struct check *check)
{
    struct assembler *cold = &check->translator->translations->cold;
    for (unsigned end = 0; end < MIN(check->size, 2); end++) {
        emit_compare(cold, shadow_of(at_register(RCX, 0), end * (check->size - 1)), 1,
                     SHADOW_CLOSED);
        fail_if(check, IF_EQUAL);
    }
    for (unsigned i = 0; i < check->piece_count; i++)
        emit_set(cold, shadow_of(at_register(RCX, 0), check->pieces[i].offset),
                 check->pieces[i].size, check->pieces[i].pattern);
}

static void emit_first_count(struct check *check)
{
    struct assembler *cold = &check->translator->translations->cold;
    emit_compare(cold, shadow_of(at_register(RCX, 0), 0), check->size, UINT32_MAX);
    uint8_t *known_value = emit_jump(cold, IF_EQUAL, NULL);
    emit_registers(cold, IMMEDIATE_8 | 0xf6 /* test */, 0, RCX, check->size - 1);
    fail_if(check, IF_DIFFERENT);
    require_untouched(check, 0, check->size);
    for (unsigned i = 0; i < check->piece_count; i++)
        emit_set(cold, shadow_of(at_register(RCX, 0), check->pieces[i].offset), CELL_BYTES,
                 check->pieces[i].pattern);
    retarget_jump(known_value, cold->at);
}

static void emit_restore(struct check *check)
{
    struct assembler *cold = &check->translator->translations->cold;
    struct context *context = check->translator->translations->context;
    if (check->flags_live) {
        emit_memory(cold, OP_LOAD, RAX, at_host(&context->check_flags), 0);
        emit_unpack_flags(cold);
    }
    emit_memory(cold, OP_LOAD, RAX, at_host(&context->check_rax), 0);
    emit_memory(cold, OP_LOAD, RCX, at_host(&context->check_rcx), 0);
}

static void emit_cold_path(struct check *check)
{
    struct translator *translator = check->translator;
    struct translations *translations = translator->translations;
    struct assembler *cold = &translations->cold;
    struct context *context = translations->context;

    emit_memory(cold, check->flags_live ? OP_LOAD : OP_STORE, RCX, at_host(&context->check_rcx), 0);
    emit_memory(cold, OP_STORE, RAX, at_host(&context->check_rax), 0);
    emit_memory(cold, OP_LEA, RCX, check->operand, 0);
    if (check->flags_live) {
        emit_pack_flags(cold);
        emit_memory(cold, OP_STORE, RAX, at_host(&context->check_flags), 0);
    }
    if (check->access == ACCESS_STORE)
        emit_first_write(check);
    else if (check->access == ACCESS_COUNT)
        emit_first_count(check);
    else
        emit_first_reads(check);
    emit_restore(check);
    emit_jump(cold, ALWAYS, translations->hot.at);

    for (unsigned i = 0; i < check->failure_count; i++)
        retarget_jump(check->failures[i], cold->at);
    emit_memory(cold, OP_STORE, RCX, at_host(&context->fault_address), 0);
    emit_restore(check);
    FOR_EACH_BIT(gpr, translator->scratch)
        emit_memory(cold, OP_LOAD, (unsigned)gpr, at_host(&context->scratch[gpr]), 0);
    struct exit exit =
        translator_exit(translator, check->access == ACCESS_STORE ? EXIT_STEP : EXIT_CHECK);
    exit.scratch = 0;
    exit.jump_end = emit_jump(cold, ALWAYS, NULL);
    translations_add_exit(translations, cold, exit);
}

static void emit_check(struct translator *translator, struct memory_operand operand, unsigned size,
                       enum access access, struct memory_tags expected)
{
    struct translations *translations = translator->translations;
    struct check check = {
        .translator = translator,
        .operand = operand,
        .size = size,
        .access = access,
        .flags_live = !code_flags_dead(
            translator->engine->code, translator->version->block, translator->index,
            translator->engine->tracker->hopeful ? HOPEFUL : PAST_DIRECT_BRANCHES),
    };
    cut_into_pieces(&check, expected);
    for (unsigned i = 0; i < check.piece_count; i++) {
        const struct piece *piece = &check.pieces[i];
        if (check.flags_live) {
            emit_flagless_test(&check, piece, translations->cold.at);
        } else {
            emit_compare(&translations->hot, shadow_of(operand, piece->offset), piece->size,
                         piece->pattern);
            emit_jump(&translations->hot, IF_DIFFERENT, translations->cold.at);
        }
    }
    emit_cold_path(&check);
}

static bool is_known(const struct translator *translator, struct memory_operand operand,
                     unsigned size)
{
    for (unsigned i = 0; i < translator->known_count; i++)
        if (same_operand(translator->known[i].operand, operand) &&
            translator->known[i].size >= size)
            return translator->scratch == 0;
    return false;
}

/* Tags go on before the store, which can no longer fail once its shadow has taken them. */
static void emit_stored_tags(struct translator *translator, struct memory_operand operand,
                             unsigned size)
{
    const uint8_t *stored = translator->effect.stored.cells;
    for (unsigned cell = 0; cell < MIN(size / CELL_BYTES, TAGGED_CELLS); cell++)
        if (stored[cell] != translator->loaded.cells[cell])
            emit_set(&translator->translations->hot, shadow_of(operand, cell * CELL_BYTES),
                     CELL_BYTES, tag_pattern(stored[cell]));
}

/* Each wrong hope costs a fault and a translation. In a large program that has dashed many, a check
 * on every load is cheaper. */
static bool may_skip_check(const struct translator *translator)
{
    return translator->place.region == 0 &&
           g_hash_table_size(translator->checked_loads) < MANY_CHECKED_LOADS &&
           !g_hash_table_contains(translator->checked_loads,
                                  GSIZE_TO_POINTER(translator->place.address));
}

struct memory_operand check_access(struct translator *translator, struct memory_operand operand,
                                   unsigned size, enum access access)
{
    if (!translator->engine->tracker ||
        (translator->is_in_place && (operand.base != RSP || operand.index != NO_GPR)))
        return operand;
    struct memory_tags expected = access == ACCESS_COUNT   ? counter_tags(size)
                                  : access == ACCESS_STORE ? translator->effect.stored
                                                           : translator->loaded;
    bool known = !any_tags(expected) && (is_known(translator, operand, size) ||
                                         (region_is_settled(translator->place.region) &&
                                          translator->instruction->memory.segment == SEGMENT_NONE));
    if (access == ACCESS_LOAD && !known && operand.base != RSP && !any_tags(expected) &&
        may_skip_check(translator)) {
        translator->unchecked_load = true;
        return operand;
    }
    if (!known)
        emit_check(translator, operand, size, access, expected);
    if (access == ACCESS_UPDATE)
        emit_stored_tags(translator, operand, size);

    if (any_tags(translator->effect.stored))
        translator->known_count = 0;
    else if (!known && !any_tags(expected) && translator->scratch == 0 &&
             translator->known_count < MAX_KNOWN_ACCESSES)
        translator->known[translator->known_count++] = (struct known_access){operand, size};
    operand.segment = SEGMENT_GS;
    return operand;
}

void check_after_instruction(struct translator *translator)
{
    const struct lane_use *use = &translator->instruction->use;
    uint32_t changed = lanes_registers(use->written.gpr | use->maybe_written.gpr);
    unsigned kept = 0;
    for (unsigned i = 0; i < translator->known_count; i++) {
        struct memory_operand operand = translator->known[i].operand;
        if (!(changed & (BIT(operand.base) | BIT(operand.index))))
            translator->known[kept++] = translator->known[i];
    }
    translator->known_count = kept;
}
