#include "cache/entry.h"

#include "cache/replay.h"
#include "state/ranges.h"

#include <string.h>

size_t entry_packed_size(const struct entry_parts *parts)
{
    return sizeof(struct entry) + (parts->equal.count + parts->write.count) * sizeof(struct line) +
           parts->page_count * sizeof(struct range) + parts->flow_count * sizeof(struct flow) +
           parts->step_count * sizeof(struct replay_step) +
           parts->guard_count * sizeof(struct guard);
}

static uint8_t *append(uint8_t *end, const void *items, size_t size)
{
    return size == 0 || items == end ? end + size : mempcpy(end, items, size);
}

void entry_pack(const struct entry_parts *parts, struct entry *packed)
{
    *packed =
        (struct entry){parts->header,     parts->equal.count, parts->write.count, parts->page_count,
                       parts->flow_count, parts->step_count,  parts->guard_count};
    uint8_t *end = (uint8_t *)(packed + 1);
    end = append(end, parts->steps, parts->step_count * sizeof(struct replay_step));
    end = append(end, parts->equal.lines, parts->equal.count * sizeof(struct line));
    end = append(end, parts->write.lines, parts->write.count * sizeof(struct line));
    end = append(end, parts->pages, parts->page_count * sizeof(struct range));
    end = append(end, parts->guards, parts->guard_count * sizeof(struct guard));
    append(end, parts->flows, parts->flow_count * sizeof(struct flow));
}

struct entry_parts entry_parts(const struct entry *entry)
{
    const struct replay_step *steps = (const struct replay_step *)(entry + 1);
    const struct line *equal = (const struct line *)(steps + entry->step_count);
    const struct line *write = equal + entry->equal_count;
    const struct range *pages = (const struct range *)(write + entry->write_count);
    const struct guard *guards = (const struct guard *)(pages + entry->page_count);
    return (struct entry_parts){
        .header = entry->header,
        .equal = {equal, entry->equal_count},
        .write = {write, entry->write_count},
        .pages = pages,
        .page_count = entry->page_count,
        .guards = guards,
        .guard_count = entry->guard_count,
        .flows = (const struct flow *)(guards + entry->guard_count),
        .flow_count = entry->flow_count,
        .steps = steps,
        .step_count = entry->step_count,
    };
}

size_t entry_size(const struct entry *entry)
{
    struct entry_parts parts = entry_parts(entry);
    return entry_packed_size(&parts);
}

uint64_t entry_weight(const struct entry *entry)
{
    const uint64_t fixed_part = 16;
    const uint64_t steps_per_line = 8;
    return fixed_part + entry->equal_count + entry->write_count + entry->flow_count +
           entry->step_count / steps_per_line;
}

struct entry *entry_create(const struct entry_parts *parts)
{
    struct entry *entry = g_atomic_rc_box_alloc(entry_packed_size(parts));
    entry_pack(parts, entry);
    return entry;
}

struct entry *entry_copy(const struct entry *entry)
{
    const struct entry_parts parts = entry_parts(entry);
    return entry_create(&parts);
}

struct entry *entry_ref(struct entry *entry)
{
    return g_atomic_rc_box_acquire(entry);
}

void entry_unref(struct entry *entry)
{
    if (entry)
        g_atomic_rc_box_release(entry);
}

bool entry_wants_freeze(const struct entry *entry)
{
    const uint64_t many_lines = 1024;
    return entry->equal_count > entry->write_count + many_lines;
}

/* A line's bytes in `state`, if it is a register line or lies in a private writable page. A
 * worker does not notice a store of an equal value to a byte it has read, so what it read by value
 * must be writable too. */
static const uint8_t *live_line(const struct state *state, guest_addr address)
{
    if (is_register_address(address))
        return state_bytes(state, address, LINE_BYTES, 0);
    unsigned flags = memory_page_flags(state->memory, address);
    return (flags & (PAGE_WRITE | PAGE_SHARED)) == PAGE_WRITE ? memory_host(state->memory, address)
                                                              : NULL;
}

static enum verdict check_equal(struct sparse equal, const struct state *state, guest_addr *where)
{
    /* Backwards, because the registers sort last and are the likeliest to differ. */
    for (size_t i = equal.count; i-- > 0;) {
        const struct line *line = &equal.lines[i];
        const uint8_t *live = live_line(state, line->address);
        *where = line->address;
        if (!live)
            return VERDICT_NO_ACCESS;
        uint64_t differences = line_differences(live, line->bytes) & line->mask;
        if (differences != 0) {
            *where += (guest_addr)__builtin_ctzll(differences);
            return VERDICT_VALUE_DIFFERS;
        }
    }
    return VERDICT_VALID;
}

static bool guard_holds(const struct guard *guard, const struct state *state)
{
    uint64_t value = state_value(state, guard->address, (unsigned)guard->width);
    return guard->low <= value && value <= guard->high &&
           state_bytes(state, guard->address, guard->width, PAGE_READ);
}

static bool pages_unchanged(const struct entry_parts *parts, const struct memory *memory,
                            guest_addr *where)
{
    struct change change;
    for (uint64_t epoch = parts->header.epoch; memory_next_change(memory, &epoch, &change);) {
        *where = change.range.start;
        if (ranges_intersect(parts->pages, parts->page_count, change.range))
            return false;
    }
    return true;
}

static bool effects_allowed(const struct entry_parts *parts, const struct state *state,
                            guest_addr *where)
{
    for (size_t i = 0; i < parts->write.count; i++) {
        *where = parts->write.lines[i].address;
        if (!live_line(state, *where))
            return false;
    }
    for (size_t i = 0; i < parts->flow_count; i++) {
        const struct flow *flow = &parts->flows[i];
        *where = flow->target;
        if (!state_bytes(state, flow->source, flow->width, PAGE_READ) ||
            !state_bytes(state, flow->target, flow->width, PAGE_WRITE))
            return false;
    }
    return true;
}

enum verdict entry_check(const struct entry *entry, const struct state *state, uint64_t horizon,
                         guest_addr *where)
{
    struct entry_parts parts = entry_parts(entry);
    *where = entry->header.start_rip;
    if (entry->header.instructions > horizon)
        return VERDICT_PAST_HORIZON;
    enum verdict verdict = check_equal(parts.equal, state, where);
    if (verdict != VERDICT_VALID)
        return verdict;
    for (size_t i = 0; i < parts.guard_count; i++) {
        *where = parts.guards[i].address;
        if (!guard_holds(&parts.guards[i], state))
            return VERDICT_VALUE_DIFFERS;
    }
    if (!pages_unchanged(&parts, state->memory, where))
        return VERDICT_PAGE_CHANGED;
    return effects_allowed(&parts, state, where) ? VERDICT_VALID : VERDICT_NO_ACCESS;
}

size_t entry_differing_cells(const struct entry *entry, const struct state *state,
                             guest_addr *cells, size_t limit)
{
    struct entry_parts parts = entry_parts(entry);
    struct sparse equal = parts.equal;
    size_t count = 0;
    for (size_t i = 0; i < parts.guard_count && count < limit; i++)
        if (!guard_holds(&parts.guards[i], state))
            cells[count++] = parts.guards[i].address;
    for (size_t i = equal.count; i-- > 0 && count < limit;) {
        const struct line *line = &equal.lines[i];
        const uint8_t *live = live_line(state, line->address);
        uint64_t differences = live ? line_differences(live, line->bytes) & line->mask : 0;
        for (unsigned offset = 0; offset < LINE_BYTES && count < limit; offset += 4)
            if (differences >> offset & 0xf)
                cells[count++] = line->address + offset;
    }
    return count;
}

uint64_t flow_result(const struct flow *flow, uint64_t source_value)
{
    if (flow->kind >= FLOW_MIN)
        return extreme_of(flow->kind - FLOW_MIN + OPERATION_MIN, flow->width, source_value,
                          flow->operand);
    uint64_t result = flow->kind == FLOW_ADD   ? source_value + flow->operand
                      : flow->kind == FLOW_XOR ? source_value ^ flow->operand
                                               : source_value;
    return result & low_bits(UINT64_C(8) * flow->width);
}

static void apply_writes(struct sparse write, struct state *state)
{
    const struct memory_observer *observer = state->memory->observer;
    struct range thawed = {0, 0};
    for (size_t i = 0; i < write.count; i++) {
        const struct line *line = &write.lines[i];
        if (observer)
            observer->will_write(observer->context, line->address, line->mask);
        if (is_register_address(line->address)) {
            line_apply(line, state_writable(state, line->address, LINE_BYTES));
            continue;
        }
        if (line->address >= thawed.end) {
            thawed = page_range(line->address);
            for (size_t next = i + 1;
                 next < write.count &&
                 write.lines[next].address < MIN(thawed.end + PAGE_BYTES, GUEST_LIMIT);
                 next++)
                thawed.end = page_range(write.lines[next].address).end;
            memory_thaw(state->memory, thawed);
        }
        line_apply(line, memory_host(state->memory, line->address));
    }
}

/* The bytes that flows and guards name. The caller owns them. */
static GArray *carried_bytes(const struct entry_parts *parts)
{
    GArray *bytes = sparse_create();
    for (const struct flow *flow = parts->flows; flow < parts->flows + parts->flow_count; flow++) {
        sparse_set(bytes, flow->source, flow->width, 0);
        sparse_set(bytes, flow->target, flow->width, 0);
    }
    for (size_t i = 0; i < parts->guard_count; i++)
        sparse_set(bytes, parts->guards[i].address, (unsigned)parts->guards[i].width, 0);
    return bytes;
}

/* The worker never made its logged stores, so they must miss all that it read or wrote. */
static bool stores_are_apart(const struct entry_parts *parts, const struct state *state,
                             const uint64_t *replayed)
{
    g_autoptr(GArray) carried = carried_bytes(parts);
    for (size_t i = 0; i < parts->step_count; i++) {
        const unsigned size = replay_stored_bytes(&parts->steps[i]);
        const guest_addr address = replayed[i];
        uint64_t unused = 0;
        if (size == 0)
            continue;
        if (address > GUEST_LIMIT - size || !live_line(state, address) ||
            !live_line(state, address + size - 1) ||
            ranges_intersect(parts->pages, parts->page_count,
                             (struct range){address, address + size}) ||
            (sparse_get(parts->equal, address, size, &unused) |
             sparse_get(parts->write, address, size, &unused) |
             sparse_get(sparse_of(carried), address, size, &unused)) != 0)
            return false;
    }
    return true;
}

bool entry_apply(const struct entry *entry, struct state *state, GArray *scratch)
{
    struct entry_parts parts = entry_parts(entry);
    g_array_set_size(scratch, (guint)(parts.flow_count + parts.step_count + 1));
    uint64_t *results = (uint64_t *)(void *)scratch->data;
    uint64_t *replayed = results + parts.flow_count;

    const enum replay_outcome outcome =
        replay_run(parts.steps, parts.step_count, state, parts.header.quiet_exceptions, replayed);
    const bool stores = outcome == REPLAY_LEAVES_STORES;
    if (outcome == REPLAY_REFUSED || (stores && !stores_are_apart(&parts, state, replayed)))
        return false;
    for (size_t i = 0; i < parts.flow_count; i++) {
        const struct flow *flow = &parts.flows[i];
        results[i] = flow->kind == FLOW_REPLAY
                         ? replayed[flow->operand / sizeof(struct replay_step)]
                         : flow_result(flow, state_value(state, flow->source, flow->width));
    }
    apply_writes(parts.write, state);
    for (size_t i = 0; stores && i < parts.step_count; i++) {
        const unsigned size = replay_stored_bytes(&parts.steps[i]);
        if (size != 0)
            memcpy(state_writable(state, replayed[i], size), &parts.steps[i].other, size);
    }
    for (size_t i = 0; i < parts.flow_count; i++) {
        const struct flow *flow = &parts.flows[i];
        memcpy(state_writable(state, flow->target, flow->width), &results[i], flow->width);
    }
    return true;
}
