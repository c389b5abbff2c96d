#include "vm/speculate/relaxed_plan.h"

#include "state/sparse.h"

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

/* All that an affine store covers. Of another, what was seen. */
static struct range range_of(const struct nest_access *store)
{
    struct range seen = {UINT64_MAX, 0};
    if (store->is_affine) {
        const struct span span = affine_extent(&store->model);
        return (struct range){(guest_addr)span.least, (guest_addr)span.most + 1};
    }
    for (EACH_ITEM(const struct sample, sample, store->site->addresses[1]))
        seen = (struct range){MIN(seen.start, sample->value),
                              MAX(seen.end, sample->value + store->site->bytes[1])};
    return seen;
}

static bool can_merge(enum operation operation)
{
    return operation != OPERATION_NONE && operation != OPERATION_MULTIPLY &&
           operation != OPERATION_FLOAT_MULTIPLY;
}

/* Whatever is stored of a reduction is one too. */
static void add_reduction(struct relaxed_plan *plan, const struct nest *nest,
                          const struct dependence *dependence)
{
    g_autoptr(GHashTable) reached = sites_reached(nest, dependence->later, true);
    struct relaxed_item item = {ITEM_REDUCTION,        {0, 0}, MIN(dependence->bytes, 8), 0,
                                dependence->operation, 0};
    if (dependence->place != IN_MEMORY) {
        const uint64_t size = dependence->place < GPR_COUNT ? item.bytes : VECTOR_BYTES;
        item.range = (struct range){dependence->address, dependence->address + size};
        add_item(plan, item);
    }
    for (EACH_ITEM(const struct nest_access, access, nest->accesses)) {
        if (access->model.writes &&
            (access->site == dependence->earlier || g_hash_table_contains(reached, access->site))) {
            item.range = range_of(access);
            item.margin = access->is_affine || access->is_fixed
                              ? 0
                              : MAX(item.range.end - item.range.start, PAGE_BYTES);
            if (!range_holds(plan->dead_stack, item.range.start))
                add_item(plan, item);
        }
    }
}

static void add_dependence(struct relaxed_plan *plan, const struct nest *nest,
                           const struct dependence *dependence)
{
    const unsigned bytes = MIN(dependence->bytes, 8);
    const bool in_vector = dependence->place >= GPR_COUNT && dependence->place != IN_MEMORY;
    if (dependence->role == ROLE_INDUCTION && !in_vector) {
        add_item(plan, (struct relaxed_item){ITEM_INDUCTION,
                                             {dependence->address, dependence->address + bytes},
                                             bytes,
                                             dependence->stride,
                                             OPERATION_NONE,
                                             0});
    } else if (dependence->role == ROLE_REDUCTION && can_merge(dependence->operation)) {
        add_reduction(plan, nest, dependence);
    } else if (dependence->role != ROLE_NONE && dependence->is_scalar) {
        plan->needed |= (uint32_t)BIT(dependence->place);
        plan->is_promising = false;
    }
}

static bool feeds_later_iteration(const struct nest *nest, const struct site *store)
{
    for (EACH_ITEM(const struct dependence, dependence, nest->dependences))
        if (dependence->earlier == store && dependence->kind == DEPENDENCE_FLOW &&
            dependence->place == IN_MEMORY && dependence->role > ROLE_REDUCTION)
            return true;
    return false;
}

static bool is_planned(const struct relaxed_plan *plan, struct range range)
{
    const struct relaxed_item *item = relaxed_plan_item(plan, range.start);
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
    plan->reads_earlier_stores |= stride > 0 && feeds_later_iteration(nest, store->site);
    if (!store->is_fixed)
        plan->narrowest_store = MIN(plan->narrowest_store, bytes);
    if (stride > 0)
        plan->page_spacing = MAX(plan->page_spacing, PAGE_BYTES / stride + STENCIL_REACH);
    if (stride > 0 || !(store->is_affine || store->is_fixed))
        return;
    if (feeds_later_iteration(nest, store->site))
        plan->is_promising = false;
    else if (!is_planned(plan, range))
        add_item(plan, (struct relaxed_item){ITEM_PRIVATE, range, bytes, 0, OPERATION_NONE, 0});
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
        plan->needed |= (uint32_t)cycle_needs_register(cycles, region->cycle, number) << number;
    for (EACH_ITEM(const struct dependence, dependence, nest->dependences))
        add_dependence(plan, nest, dependence);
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
static const struct relaxed_item *find_item(const struct relaxed_plan *plan, guest_addr address,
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

const struct relaxed_item *relaxed_plan_item(const struct relaxed_plan *plan, guest_addr address)
{
    return find_item(plan, address, false);
}

/* By the exponent in its last byte, which no count or small sum has. */
static bool looks_like_float(const uint8_t *word)
{
    const unsigned top = word[sizeof(uint64_t) - 1] & 0x7fU;
    return top >= 0x30 && top < 0x60;
}

static double float_at(const uint8_t *bytes, unsigned size)
{
    float narrow = 0;
    double wide = 0;
    memcpy(size == sizeof narrow ? (void *)&narrow : &wide, bytes, size);
    return size == sizeof narrow ? narrow : wide;
}

static void reduce_floats(const struct relaxed_item *item, const uint8_t *before,
                          const uint8_t *after, uint8_t *merged)
{
    const double earlier = float_at(merged, item->bytes);
    const double later = float_at(after, item->bytes);
    const double start = float_at(before, item->bytes);
    const double wide = item->operation == OPERATION_FLOAT_ADD ? earlier + (later - start)
                        : later < start                        ? MIN(earlier, later)
                                                               : MAX(earlier, later);
    const float narrow = (float)wide;
    memcpy(merged, item->bytes == sizeof narrow ? (const void *)&narrow : &wide, item->bytes);
}

static void reduce_integers(const struct relaxed_item *item, const uint8_t *before,
                            const uint8_t *after, uint8_t *merged)
{
    uint64_t start = 0;
    uint64_t later = 0;
    uint64_t value = 0;
    memcpy(&start, before, item->bytes);
    memcpy(&later, after, item->bytes);
    memcpy(&value, merged, item->bytes);
    /* Whether an extreme is a minimum or a maximum shows in which way it has moved. */
    const unsigned least =
        item->operation >= OPERATION_MIN_UNSIGNED ? OPERATION_MIN_UNSIGNED : OPERATION_MIN;
    const unsigned extreme = least + (extreme_of(least, item->bytes, start, later) == start);
    value = item->operation == OPERATION_ADD   ? value + later - start
            : item->operation == OPERATION_XOR ? value ^ later ^ start
            : item->operation == OPERATION_AND ? value & later
            : item->operation == OPERATION_OR  ? value | later
                                               : extreme_of(extreme, item->bytes, value, later);
    memcpy(merged, &value, item->bytes);
}

/* For a word that both chunks have changed. Parts of two values would not make a whole, so it is
 * taken apart no further than the stores at that place are wide. */
static bool merge_word(const struct relaxed_plan *plan, guest_addr address, const uint8_t *before,
                       const uint8_t *after, uint8_t *merged)
{
    for (size_t at = 0, size = 0; at < sizeof(uint64_t); at += size) {
        const struct relaxed_item *item = find_item(plan, address + at, looks_like_float(after));
        size = item ? item->bytes : plan->narrowest_store;
        size = at % size == 0 ? size : 1;
        if (memcmp(before + at, after + at, size) == 0)
            continue;
        if (memcmp(before + at, merged + at, size) == 0 || (item && item->kind != ITEM_REDUCTION))
            memcpy(merged + at, after + at, size);
        else if (!item || size != item->bytes)
            return false;
        else if (item->operation >= OPERATION_FLOAT_ADD)
            reduce_floats(item, before + at, after + at, merged + at);
        else
            reduce_integers(item, before + at, after + at, merged + at);
    }
    return true;
}

bool relaxed_plan_merge(const struct relaxed_plan *plan, guest_addr address, size_t size,
                        const uint8_t *before, const uint8_t *after, uint8_t *merged)
{
    const size_t word = sizeof(uint64_t);
    for (size_t at = 0; at < size; at += word) {
        if (memcmp(before + at, after + at, word) == 0)
            continue;
        if (memcmp(before + at, merged + at, word) == 0)
            memcpy(merged + at, after + at, word);
        else if (!merge_word(plan, address + at, before + at, after + at, merged + at))
            return false;
    }
    return true;
}

bool relaxed_plan_merge_registers(const struct relaxed_plan *plan, const struct registers *before,
                                  const struct registers *after, struct registers *merged)
{
    const struct registers earlier = *merged;
    *merged = *after;
    merged->mxcsr |= earlier.mxcsr & MXCSR_STICKY;
    for (unsigned place = 0; place < IN_FLAGS; place++) {
        const guest_addr address = place_address(place);
        const size_t offset = address - REGISTER_PAGE;
        const size_t size = place < GPR_COUNT ? sizeof(uint64_t) : VECTOR_BYTES;
        const struct relaxed_item *item = relaxed_plan_item(plan, address);
        const uint8_t *start = (const uint8_t *)before + offset;
        const uint8_t *first = (const uint8_t *)&earlier + offset;
        const uint8_t *second = (const uint8_t *)after + offset;
        uint8_t *target = (uint8_t *)merged + offset;
        if (memcmp(start, first, size) == 0 || (item && item->kind == ITEM_INDUCTION))
            continue;
        if (!item && (plan->needed & BIT(place)))
            return false;
        if (item || (!(plan->overwritten & BIT(place)) && memcmp(start, second, size) == 0))
            memcpy(target, first, size);
        if (item && !relaxed_plan_merge(plan, address, size, start, second, target))
            return false;
    }
    return true;
}

bool relaxed_plan_differs(const struct relaxed_plan *plan, guest_addr address, size_t size,
                          const uint8_t *one, const uint8_t *other)
{
    for (size_t at = 0; at < size; at += LINE_BYTES)
        FOR_EACH_BIT(byte, line_differences(one + at, other + at))
            if (!relaxed_plan_item(plan, address + at + byte))
                return true;
    return false;
}
