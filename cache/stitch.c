#include "cache/stitch.h"

#include "state/ranges.h"

/* Joining flows takes time in proportion to their number squared. */
enum { MAX_FLOWS = 1024 };

static struct range target_of(const struct flow *flow)
{
    return (struct range){flow->target, flow->target + flow->width};
}

static unsigned bytes_covered(struct sparse vector, guest_addr address, unsigned width)
{
    uint64_t unused = 0;
    return sparse_get(vector, address, width, &unused);
}

/* True if `second` finds what it expects, in every state that `first` accepts. */
static bool can_follow(const struct entry_parts *first, const struct entry_parts *second)
{
    if (first->step_count + second->step_count > 0 ||
        first->flow_count + second->flow_count > MAX_FLOWS ||
        first->header.end_rip != second->header.start_rip ||
        !sparse_agree(second->equal, first->write))
        return false;
    for (size_t i = 0; i < first->write.count; i++)
        if (ranges_intersect(second->pages, second->page_count,
                             page_range(first->write.lines[i].address)))
            return false;
    for (size_t i = 0; i < first->flow_count; i++) {
        const struct flow *flow = &first->flows[i];
        if (bytes_covered(second->equal, flow->target, flow->width) != 0 ||
            ranges_intersect(second->pages, second->page_count, target_of(flow)))
            return false;
    }
    return true;
}

/* Restates a flow of the second entry in terms of the state before `first`. */
static bool carry_back(struct flow flow, const struct entry_parts *first, GArray *write,
                       GArray *flows)
{
    uint64_t value = 0;
    unsigned known = sparse_get(first->write, flow.source, flow.width, &value);
    if (known == low_bits(flow.width)) {
        sparse_set(write, flow.target, flow.width, flow_result(&flow, value));
        return true;
    }
    if (known != 0)
        return false;
    for (size_t i = 0; i < first->flow_count; i++) {
        const struct flow *earlier = &first->flows[i];
        if (!ranges_overlap(target_of(earlier),
                            (struct range){flow.source, flow.source + flow.width}))
            continue;
        bool mixed =
            earlier->kind != FLOW_COPY && flow.kind != FLOW_COPY && earlier->kind != flow.kind;
        if (mixed || earlier->target != flow.source || earlier->width != flow.width)
            return false;
        if (earlier->kind != FLOW_COPY)
            flow.operand = flow_result(&flow, earlier->operand);
        flow.kind = MAX(flow.kind, earlier->kind);
        flow.source = earlier->source;
        break;
    }
    sparse_clear(write, flow.target, flow.width);
    g_array_append_val(flows, flow);
    return true;
}

/* Keeps a flow of the first entry unless `second` overwrites its target. */
static bool carry_forward(const struct flow *flow, const struct entry_parts *second, GArray *flows)
{
    unsigned overwritten = bytes_covered(second->write, flow->target, flow->width);
    for (size_t i = 0; i < second->flow_count; i++)
        for (unsigned byte = 0; byte < flow->width; byte++)
            if (range_holds(target_of(&second->flows[i]), flow->target + byte))
                overwritten |= 1U << byte;
    if (overwritten == 0)
        g_array_append_vals(flows, flow, 1);
    return overwritten == 0 || overwritten == low_bits(flow->width);
}

static bool join_flows(const struct entry_parts *first, const struct entry_parts *second,
                       GArray *write, GArray *flows)
{
    for (size_t i = 0; i < second->flow_count; i++)
        if (!carry_back(second->flows[i], first, write, flows))
            return false;
    for (size_t i = 0; i < first->flow_count; i++)
        if (!carry_forward(&first->flows[i], second, flows))
            return false;
    return true;
}

/* Narrows a guard on a sum to one on what was added to. */
static void subtract_from(struct guard *guard, uint64_t amount)
{
    const uint64_t largest = low_bits(8 * guard->width);
    const uint64_t low = (guard->low - amount) & largest;
    const uint64_t high = (guard->high - amount) & largest;
    /* Of a range that wraps, the part in which the sum itself does not is kept. */
    const bool adds = amount <= largest / 2;
    guard->low = low > high && adds ? 0 : low;
    guard->high = low > high && !adds ? largest : high;
}

/* Restates a guard of the second entry in terms of the state before `first`. */
static bool carry_guard_back(struct guard guard, const struct entry_parts *first, GArray *guards)
{
    uint64_t value = 0;
    unsigned known = sparse_get(first->write, guard.address, (unsigned)guard.width, &value);
    if (known != 0)
        return known == low_bits(guard.width) && guard.low <= value && value <= guard.high;
    for (size_t i = 0; i < first->flow_count; i++) {
        const struct flow *flow = &first->flows[i];
        if (!ranges_overlap(target_of(flow),
                            (struct range){guard.address, guard.address + guard.width}))
            continue;
        if (flow->kind > FLOW_ADD || flow->target != guard.address || flow->width != guard.width)
            return false;
        if (flow->kind == FLOW_ADD)
            subtract_from(&guard, flow->operand);
        guard.address = flow->source;
        break;
    }
    for (guint i = 0; i < guards->len; i++) {
        struct guard *other = &g_array_index(guards, struct guard, i);
        if (other->address == guard.address && other->width == guard.width) {
            other->low = MAX(other->low, guard.low);
            other->high = MIN(other->high, guard.high);
            return other->low <= other->high;
        }
    }
    g_array_append_val(guards, guard);
    return true;
}

struct entry *entry_stitch(const struct entry *first, const struct entry *second)
{
    struct entry_parts a = entry_parts(first);
    struct entry_parts b = entry_parts(second);
    if (!can_follow(&a, &b))
        return NULL;

    g_autoptr(GArray) outside_reads = sparse_subtract(b.equal, a.write);
    g_autoptr(GArray) write = sparse_overlay(a.write, b.write);
    g_autoptr(GArray) flows = g_array_new(false, false, sizeof(struct flow));
    if (!sparse_agree(sparse_of(outside_reads), a.equal) || !join_flows(&a, &b, write, flows))
        return NULL;

    g_autoptr(GArray) guards = g_array_new(false, false, sizeof(struct guard));
    g_array_append_vals(guards, a.guards, (guint)a.guard_count);
    for (size_t i = 0; i < b.guard_count; i++)
        if (!carry_guard_back(b.guards[i], &a, guards))
            return NULL;
    g_autoptr(GArray) equal = sparse_overlay(sparse_of(outside_reads), a.equal);
    g_autoptr(GArray) pages = ranges_create();
    g_array_append_vals(pages, a.pages, (guint)a.page_count);
    for (size_t i = 0; i < b.page_count; i++)
        ranges_add(pages, b.pages[i]);

    return entry_create(&(struct entry_parts){
        .header = {.start_rip = a.header.start_rip,
                   .end_rip = b.header.end_rip,
                   .instructions = a.header.instructions + b.header.instructions,
                   .arrivals = a.header.arrivals + b.header.arrivals,
                   .epoch = MIN(a.header.epoch, b.header.epoch)},
        .equal = sparse_of(equal),
        .write = sparse_of(write),
        .pages = ranges_items(pages),
        .page_count = pages->len,
        .guards = (const struct guard *)(void *)guards->data,
        .guard_count = guards->len,
        .flows = (const struct flow *)(void *)flows->data,
        .flow_count = flows->len,
    });
}
