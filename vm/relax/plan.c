#include "vm/relax/plan.h"

#include "state/sparse.h"
#include "vm/analysis/nests/merging.h"

#include <stdlib.h>
#include <string.h>

enum { STENCIL_REACH = 2, PLANNING_EFFORT = 100 };

static void add_item(struct relaxed_plan *plan, struct relaxed_item item)
{
    for (unsigned i = 0; i < plan->item_count; i++)
        if (plan->items[i].range.start == item.range.start &&
            plan->items[i].range.end == item.range.end)
            return;
    if (plan->item_count < MAX_RELAXED_ITEMS)
        plan->items[plan->item_count++] = item;
}

/* All that an affine access covers. Of another, what was seen. */
static struct range range_of(const struct nest_access *access)
{
    const bool writes = access->model.writes;
    struct range seen = {UINT64_MAX, 0};
    if (access->is_affine) {
        const struct span span = affine_extent(&access->model);
        return (struct range){(guest_addr)span.least, (guest_addr)span.most + 1};
    }
    for (EACH_ITEM(const struct sample, sample, access->site->addresses[writes]))
        seen = (struct range){MIN(seen.start, sample->value),
                              MAX(seen.end, sample->value + access->site->bytes[writes])};
    return seen;
}

/* Whatever is stored of a reduction is one too. */
static void add_reduction(struct relaxed_plan *plan, const struct nest *nest,
                          const struct dependence *dependence)
{
    g_autoptr(GHashTable) reached = sites_reached(nest, dependence->later, FORWARD);
    const unsigned bytes = MIN(dependence->bytes, 8);
    struct relaxed_item item = {
        .kind = ITEM_REDUCTION, .bytes = bytes, .operation = dependence->operation};
    if (dependence->place != IN_MEMORY) {
        const uint64_t size = dependence->place < GPR_COUNT ? bytes : VECTOR_BYTES;
        item.range = (struct range){dependence->address, dependence->address + size};
        add_item(plan, item);
    }
    for (EACH_ITEM(const struct nest_access, access, nest->accesses)) {
        if (access->model.writes &&
            (access->site == dependence->earlier || g_hash_table_contains(reached, access->site))) {
            item.range = range_of(access);
            item.bytes = MIN(bytes, access->site->bytes[1]);
            item.margin = access->is_affine || access->is_fixed
                              ? 0
                              : MAX(item.range.end - item.range.start, PAGE_BYTES);
            if (!range_holds(plan->dead_stack, item.range.start))
                add_item(plan, item);
        }
    }
}

static void add_dependence(struct relaxed_plan *plan, const struct nest *nest,
                           struct cycles *cycles, const struct dependence *dependence)
{
    const unsigned bytes = MIN(dependence->bytes, 8);
    if (dependence->role == ROLE_INDUCTION &&
        (dependence->place < GPR_COUNT || dependence->place == IN_MEMORY)) {
        add_item(plan,
                 (struct relaxed_item){.kind = ITEM_INDUCTION,
                                       .range = {dependence->address, dependence->address + bytes},
                                       .bytes = bytes,
                                       .stride = dependence->stride});
    } else if (dependence->role == ROLE_REDUCTION &&
               reduction_can_merge(nest, cycles, dependence)) {
        add_reduction(plan, nest, dependence);
    } else if (dependence->role != ROLE_NONE && dependence->is_scalar) {
        plan->needed |= BIT(dependence->place);
        plan->is_promising = false;
    }
}

/* True if a load takes the scalar from an earlier iteration, or from before the loop. */
static bool is_read_first(const struct nest *nest, struct range range)
{
    for (EACH_ITEM(const struct nest_access, load, nest->accesses)) {
        if (load->model.writes || !load->is_fixed || !range_holds(range, range_of(load).start))
            continue;
        bool follows_store = false;
        for (guint i = 0; i < load->site->inputs->len; i++) {
            const struct link *link = load->site->inputs->pdata[i];
            follows_store |=
                link->place == IN_MEMORY && link_is_inside(nest, link) && !link_carry(nest, link);
        }
        if (!follows_store)
            return true;
    }
    return false;
}

static bool feeds_later_iteration(const struct nest *nest, const struct site *store,
                                  enum role least)
{
    for (EACH_ITEM(const struct dependence, dependence, nest->dependences))
        if (dependence->earlier == store && dependence->kind == DEPENDENCE_FLOW &&
            dependence->place == IN_MEMORY && dependence->role >= least)
            return true;
    return false;
}

static bool is_planned(const struct relaxed_plan *plan, struct range range)
{
    const struct relaxed_item *item = relaxed_plan_item(plan, range.start, false);
    return item && range_holds(item->range, range.start);
}

static void add_store(struct relaxed_plan *plan, const struct nest *nest,
                      const struct nest_access *store)
{
    const struct range range = range_of(store);
    const uint64_t stride = store->is_affine ? (uint64_t)llabs(store->model.address.slopes[0]) : 0;
    /* The greatest power of two that divides its size, up to a word. */
    const unsigned bytes = 1U << __builtin_ctz(store->site->bytes[1] | 8);
    plan->stored_bytes += stride;
    plan->reads_earlier_stores |=
        stride > 0 && feeds_later_iteration(nest, store->site, ROLE_PREDICTABLE);
    if (!store->is_fixed)
        plan->narrowest_store = MIN(plan->narrowest_store, bytes);
    if (stride > 0)
        plan->page_spacing = MAX(plan->page_spacing, PAGE_BYTES / stride + STENCIL_REACH);
    if (stride > 0 || !(store->is_affine || store->is_fixed))
        return;
    if (feeds_later_iteration(nest, store->site,
                              is_planned(plan, range) ? ROLE_PREDICTABLE : ROLE_REDUCTION))
        plan->is_promising = false;
    else if (!is_planned(plan, range) && !(store->is_fixed && is_read_first(nest, range)))
        add_item(plan,
                 (struct relaxed_item){.kind = ITEM_PRIVATE,
                                       .range = range,
                                       .bytes = bytes,
                                       .is_overwritten =
                                           store->is_fixed &&
                                           cycle_always_passes(nest->region->cycle,
                                                               store->site->instruction.address)});
}

bool relaxed_plan_make(struct relaxed_plan *plan, const struct region *region,
                       struct cycles *cycles, guest_addr rsp, struct range stack)
{
    const uint64_t red_zone = 128;
    const GArray *exits = region->cycle->exits;
    if (exits->len > MAX_RELAXED_EXITS)
        return false;
    struct nest *nest = nest_create(region, &(uint64_t){PLANNING_EFFORT});
    roles_assign(nest);
    *plan = (struct relaxed_plan){.head = region->cycle->head,
                                  .rsp = rsp,
                                  .exit_count = exits->len,
                                  .narrowest_store = 8,
                                  .is_promising = true};
    for (guint i = 0; i < exits->len; i++)
        plan->exits[i] = g_array_index(exits, guest_addr, i);
    /* A function that calls nothing may keep its variables below rsp. */
    bool calls = false;
    for (guint i = 0; i < region->sites->len; i++) {
        const struct site *site = region->sites->pdata[i];
        calls |= site->instruction.kind == KIND_CALL;
        if (site->count >= region->observed)
            plan->overwritten |= registers_in(site->instruction.use.written);
    }
    if (range_holds(stack, rsp))
        plan->dead_stack = (struct range){stack.start, calls ? rsp : rsp - red_zone};
    for (unsigned number = 0; number < IN_FLAGS; number++)
        plan->needed |= (uint64_t)cycle_needs_register(region->cycle, number) << number;
    for (EACH_ITEM(const struct dependence, dependence, nest->dependences))
        add_dependence(plan, nest, cycles, dependence);
    for (EACH_ITEM(const struct nest_access, access, nest->accesses))
        if (access->model.writes)
            add_store(plan, nest, access);
    nest_destroy(nest);
    return true;
}

bool relaxed_plan_jump(const struct relaxed_plan *plan, struct state *state, int64_t iterations)
{
    for (const struct relaxed_item *item = plan->items; item < plan->items + plan->item_count;
         item++) {
        if (item->kind != ITEM_INDUCTION)
            continue;
        const uint64_t value = state_value(state, item->range.start, item->bytes) +
                               (uint64_t)item->stride * (uint64_t)iterations;
        uint8_t *target = state_writable(state, item->range.start, item->bytes);
        if (!target)
            return false;
        memcpy(target, &value, item->bytes);
    }
    return true;
}

uint64_t relaxed_plan_position(const struct relaxed_plan *plan, const struct state *state)
{
    uint64_t digest = state->registers.gpr[RSP];
    for (const struct relaxed_item *item = plan->items; item < plan->items + plan->item_count;
         item++) {
        if (item->kind == ITEM_INDUCTION) {
            const uint64_t value = state_value(state, item->range.start, item->bytes);
            digest = XXH3_64bits_withSeed(&value, sizeof value, digest);
        }
    }
    return digest;
}

static uint64_t width_of(struct range range)
{
    return range.end - range.start;
}

/* In a margin, where neighbouring arrays may both reach, the kind of value decides, and then the
 * distance. Within a range, the narrowest wins. */
const struct relaxed_item *relaxed_plan_item(const struct relaxed_plan *plan, guest_addr address,
                                             bool is_float)
{
    static const struct relaxed_item dead = {.kind = ITEM_PRIVATE, .bytes = 1};
    const struct relaxed_item *best = NULL;
    uint64_t best_rank = UINT64_MAX;
    if (range_holds(plan->dead_stack, address))
        return &dead;
    for (const struct relaxed_item *item = plan->items; item < plan->items + plan->item_count;
         item++) {
        const struct range range = item->range;
        const uint64_t distance =
            address < range.start ? range.start - address : address - MIN(address, range.end - 1);
        const bool misfits = (item->operation >= OPERATION_FLOAT_ADD) != is_float;
        const uint64_t rank =
            distance == 0 ? width_of(range) : (GUEST_LIMIT << 2 * (1 + misfits)) + distance;
        if (distance <= item->margin && rank < best_rank) {
            best = item;
            best_rank = rank;
        }
    }
    return best;
}
