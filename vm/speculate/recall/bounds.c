#include "vm/speculate/recall/bounds.h"

enum {
    LEAST_ITERATION = 128, /* instructions; a guard would slow a shorter one too much */
    FRAME_REACH = 128,     /* bytes on either side of rsp */
};

void bounds_extend_plan(const struct bounds *bounds, struct carry_plan *plan, bool on_trial_too)
{
    for (const struct bound *bound = bounds->words; bound < bounds->words + bounds->count;
         bound++) {
        bool wanted =
            bound->verdict == BOUND_PROVEN || (bound->verdict == BOUND_ON_TRIAL && on_trial_too);
        for (uint32_t i = 0; i < plan->word_count; i++)
            wanted &= plan->words[i].address / 8 != bound->address / 8;
        if (wanted && plan->word_count < MAX_CARRIED_WORDS)
            plan->words[plan->word_count++] =
                (struct carried_word){bound->address, bound->halves, false};
    }
}

static uint32_t halves_of(unsigned bytes)
{
    return (bytes & 0x0f ? 1U : 0) | (bytes & 0xf0 ? 2U : 0);
}

/* A value that the loop has met is the bound of an inner loop, and its guard admits no other. */
static void judge(struct bound *bound, const struct entry_parts *parts)
{
    const uint32_t read = halves_of(sparse_get(parts->equal, bound->address, 8, &(uint64_t){0}));
    bound->halves &= ~read;
    for (size_t i = 0; i < parts->flow_count; i++)
        if (parts->flows[i].source / 8 == bound->address / 8 && parts->flows[i].kind != FLOW_COPY)
            bound->halves = 0;
    for (const struct guard *guard = parts->guards; guard < parts->guards + parts->guard_count;
         guard++) {
        if (guard->address / 8 != bound->address / 8)
            continue;
        bound->verdict = BOUND_PROVEN;
        bound->halves = guard->low == guard->high ? 0 : bound->halves;
    }
    if (bound->halves == 0)
        bound->verdict = BOUND_REJECTED;
}

static void propose(struct bounds *bounds, const struct entry_parts *parts, struct range range)
{
    for (guest_addr at = range.start; at < range.end && bounds->count < MAX_BOUNDS; at += 8) {
        uint32_t halves = 0;
        for (unsigned half = 0; half < 2; half++) {
            const guest_addr cell = at + (guest_addr)half * CELL_BYTES;
            uint64_t before = 0;
            uint64_t after = 0;
            if (sparse_get(parts->equal, cell, CELL_BYTES, &before) == 0xf &&
                (sparse_get(parts->write, cell, CELL_BYTES, &after) == 0 || after == before))
                halves |= 1U << half;
        }
        /* Half of a register that changes is the top of a counter. */
        bool is_new = halves != 0 && at != REGISTER_ADDRESS(gpr[RSP]) &&
                      !(is_register_address(at) && halves == 2);
        for (unsigned i = 0; i < bounds->count; i++)
            is_new &= bounds->words[i].address != at;
        if (is_new)
            bounds->words[bounds->count++] = (struct bound){at, halves, BOUND_ON_TRIAL};
    }
}

bool bounds_learn(struct bounds *bounds, const struct entry *entry, guest_addr rsp)
{
    const struct entry_parts parts = entry_parts(entry);
    const unsigned known = bounds->count;
    for (unsigned i = 0; i < known; i++)
        if (bounds->words[i].verdict != BOUND_REJECTED)
            judge(&bounds->words[i], &parts);
    if (entry->header.arrivals == 0 || entry->header.start_rip != entry->header.end_rip ||
        entry->header.instructions / entry->header.arrivals < LEAST_ITERATION)
        return false;
    rsp -= rsp % 8;
    propose(bounds, &parts, (struct range){REGISTER_PAGE, REGISTER_ADDRESS(rip)});
    if (rsp >= GUEST_FLOOR && rsp < GUEST_LIMIT - FRAME_REACH)
        propose(bounds, &parts, (struct range){rsp - FRAME_REACH, rsp + FRAME_REACH});
    return bounds->count > known;
}
