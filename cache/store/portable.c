#include "cache/store/portable.h"

#include <string.h>

enum { STACK_BELOW_RSP = 128, STACK_ABOVE_RSP = 512 };

#define STATE_END (REGISTER_PAGE + sizeof(struct registers))

static bool lines_are_sound(struct sparse vector)
{
    for (size_t i = 0; i < vector.count; i++) {
        const guest_addr address = vector.lines[i].address;
        if (address % LINE_BYTES != 0 || address >= STATE_END ||
            (i > 0 && address <= vector.lines[i - 1].address))
            return false;
    }
    return true;
}

static bool is_word(guest_addr address, uint64_t width)
{
    return (width == 4 || width == 8) && address <= STATE_END - width;
}

static bool is_handle(uint64_t handle, size_t step_count)
{
    return handle / sizeof(struct replay_step) < step_count;
}

static bool effects_are_sound(const struct entry_parts *parts)
{
    for (const struct flow *flow = parts->flows; flow < parts->flows + parts->flow_count; flow++)
        if (!is_word(flow->source, flow->width) || !is_word(flow->target, flow->width) ||
            flow->kind > FLOW_MAX_UNSIGNED ||
            (flow->kind == FLOW_REPLAY && !is_handle(flow->operand, parts->step_count)))
            return false;
    for (size_t i = 0; i < parts->step_count; i++) {
        const struct replay_step *step = &parts->steps[i];
        if (step->operation != OPERATION_LOAD &&
            (step->operation > OPERATION_FLOAT_MAX || !is_handle(step->earlier, i) ||
             ((step->form & STEP_BOTH) && !is_handle((uint32_t)step->other, i))))
            return false;
    }
    return lines_are_sound(parts->write);
}

static bool conditions_are_sound(const struct entry_parts *parts)
{
    for (size_t i = 0; i < parts->guard_count; i++)
        if (!is_word(parts->guards[i].address, parts->guards[i].width))
            return false;
    for (size_t i = 0; i < parts->page_count; i++) {
        const struct range range = parts->pages[i];
        if ((range.start | range.end) % PAGE_BYTES != 0 || range.start >= range.end ||
            range.end > GUEST_LIMIT || (i > 0 && range.start < parts->pages[i - 1].end))
            return false;
    }
    return lines_are_sound(parts->equal);
}

size_t entry_checked_size(const void *bytes, size_t size)
{
    const struct entry *entry = bytes;
    if (size < sizeof *entry ||
        (entry->equal_count | entry->write_count | entry->page_count | entry->flow_count |
         entry->step_count | entry->guard_count) > size ||
        entry_size(entry) > size)
        return 0;
    const struct entry_parts parts = entry_parts(entry);
    return entry->header.instructions > 0 && entry->header.arrivals <= entry->header.instructions &&
                   conditions_are_sound(&parts) && effects_are_sound(&parts)
               ? entry_size(entry)
               : 0;
}

static XXH128_hash_t *hashes_of(struct entry *portable)
{
    return (XXH128_hash_t *)(void *)((uint8_t *)portable + entry_size(portable));
}

bool portable_is_well_formed(const void *bytes, size_t size)
{
    const size_t entry_bytes = entry_checked_size(bytes, size);
    return entry_bytes != 0 &&
           size - entry_bytes == ((const struct entry *)bytes)->page_count * sizeof(XXH128_hash_t);
}

/* Adds the words of `range` that the entry reads, and either changes or does not. */
static size_t add_words(struct index_record *record, size_t count, const struct entry_parts *parts,
                        struct range range, bool changing)
{
    for (guest_addr at = range.start; at < range.end && count < INDEX_WORDS;
         at += sizeof(uint64_t)) {
        struct index_word word = {.address = at};
        FOR_EACH_BIT(byte, sparse_get(parts->equal, at, sizeof(uint64_t), &word.value))
            word.bits |= UINT64_C(0xff) << 8 * byte;
        uint64_t after = 0;
        const bool changes = sparse_get(parts->write, at, sizeof after, &after) != 0 &&
                             ((after ^ word.value) & word.bits) != 0;
        word.value &= word.bits;
        if (word.bits != 0 && changes == changing)
            record->words[count++] = word;
    }
    return count;
}

struct entry *portable_create(const struct entry *entry, const struct state *state,
                              struct page_hashes *hashes, struct index_record *record)
{
    const struct entry_parts parts = entry_parts(entry);
    const size_t size = entry_size(entry) + parts.page_count * sizeof(XXH128_hash_t);
    struct entry *portable = memcpy(g_malloc(size), entry, entry_size(entry));
    portable->header.epoch = 0;
    for (size_t i = 0; i < parts.page_count; i++)
        hashes_of(portable)[i] = page_hash_of_range(hashes, parts.pages[i]);

    *record = (struct index_record){.name = XXH3_128bits(portable, size),
                                    .instructions = entry->header.instructions,
                                    .size_bytes = size,
                                    .rip = entry->header.start_rip};
    const guest_addr rsp = state->registers.gpr[RSP] & ~UINT64_C(7);
    const struct range registers = {REGISTER_PAGE, REGISTER_ADDRESS(rip)};
    const struct range stack = {rsp - STACK_BELOW_RSP, rsp + STACK_ABOVE_RSP};
    /* What changes tells entries apart soonest. */
    size_t count = add_words(record, 0, &parts, registers, true);
    count = add_words(record, count, &parts, stack, true);
    count = add_words(record, count, &parts, registers, false);
    add_words(record, count, &parts, stack, false);
    return portable;
}

bool portable_admit(struct entry *portable, const struct state *state, struct page_hashes *hashes,
                    uint64_t horizon)
{
    const struct entry_parts parts = entry_parts(portable);
    portable->header.epoch = memory_epoch(state->memory);
    if (portable->header.start_rip != state->registers.rip ||
        entry_check(portable, state, horizon, &(guest_addr){0}) != VERDICT_VALID)
        return false;
    for (size_t i = 0; i < parts.page_count; i++)
        if (!XXH128_isEqual(hashes_of(portable)[i], page_hash_of_range(hashes, parts.pages[i])))
            return false;
    return true;
}

bool index_record_matches(const struct index_record *record, const struct state *state)
{
    for (const struct index_word *word = record->words;
         word < record->words + INDEX_WORDS && word->bits != 0; word++)
        if ((state_value(state, word->address, sizeof(uint64_t)) & word->bits) != word->value)
            return false;
    return record->rip == state->registers.rip;
}
