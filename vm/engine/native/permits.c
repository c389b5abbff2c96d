#include "vm/engine/native/permits.h"

#include <string.h>

enum { SHORT_LOOP = 48, MOST_SHORT_ASKS = 64 };

static gpointer key_of(uint32_t region, guest_addr address)
{
    return GSIZE_TO_POINTER((uint64_t)region * GUEST_LIMIT + address);
}

static void free_hoist(gpointer pointer)
{
    struct hoist *hoist = pointer;
    counted_loop_free(hoist->loop);
    g_ptr_array_unref(hoist->permits);
    g_free(hoist->routes);
    g_free(hoist);
}

void permits_open(struct permits *permits, struct permit *store)
{
    *permits = (struct permits){
        .store = store,
        .by_accesses =
            g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL),
        .all_accesses = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref),
        .hoists = g_hash_table_new(NULL, NULL),
        .all_hoists = g_ptr_array_new_with_free_func(free_hoist),
        .private_sites = g_hash_table_new(NULL, NULL),
        .open = g_ptr_array_new()};
}

void permits_close(struct permits *permits)
{
    g_hash_table_unref(permits->by_accesses);
    g_ptr_array_unref(permits->all_accesses);
    g_hash_table_unref(permits->hoists);
    g_ptr_array_unref(permits->all_hoists);
    g_hash_table_unref(permits->private_sites);
    g_ptr_array_unref(permits->open);
}

void permits_clear(struct permits *permits)
{
    g_hash_table_remove_all(permits->hoists);
    g_ptr_array_set_size(permits->all_hoists, 0);
    g_hash_table_remove_all(permits->by_accesses);
    g_ptr_array_set_size(permits->all_accesses, 0);
    g_hash_table_remove_all(permits->private_sites);
    g_ptr_array_set_size(permits->open, 0);
    permits->count = 0;
}

static gboolean is_in_region(gpointer key, gpointer value, gpointer region)
{
    (void)value;
    return GPOINTER_TO_SIZE(key) / GUEST_LIMIT / 2 == GPOINTER_TO_SIZE(region) / 2;
}

void permits_forget_region(struct permits *permits, uint32_t region)
{
    g_hash_table_foreach_remove(permits->hoists, is_in_region, GSIZE_TO_POINTER(region));
    g_hash_table_foreach_remove(permits->private_sites, is_in_region, GSIZE_TO_POINTER(region));
}

static void set_values(struct permit *permit, uint64_t low, uint64_t size)
{
    permit->low = low;
    permit->end = low + size;
    permit->size = size;
    permit->stripes_size = 0;
}

void permits_renew(struct permits *permits, const struct claims *claims)
{
    if (permits->serial == claims->serial)
        return;
    permits->serial = claims->serial;
    for (guint i = 0; i < permits->open->len; i++) {
        struct permit *permit = permits->open->pdata[i];
        set_values(permit, 0, 0);
        permit->is_open = false;
    }
    g_ptr_array_set_size(permits->open, 0);
}

static struct permit *new_guard(struct permits *permits, struct linear value)
{
    struct permit *permit = &permits->store[permits->count++];
    *permit = (struct permit){.value = value};
    return permit;
}

static bool goes_with(const GArray *accesses, const struct linear_access *access)
{
    const struct linear_access *first = &g_array_index(accesses, struct permitted, 0).access;
    return accesses->len == 0 || (linear_same_terms(&first->address, &access->address) &&
                                  first->segment == access->segment);
}

bool permits_gather(GArray *accesses, uint32_t region, guest_addr site,
                    const struct linear_access *access, enum route route)
{
    if (!goes_with(accesses, access))
        return false;
    for (guint i = 0; i < accesses->len; i++) {
        struct permitted *known = &g_array_index(accesses, struct permitted, i);
        if (known->route == route && linear_access_absorb(&known->access, access))
            return true;
    }
    const struct permitted added = {
        *access, {.name = GPOINTER_TO_SIZE(key_of(region, site))}, 0, route};
    g_array_append_val(accesses, added);
    return true;
}

static struct permit *new_permit(struct permits *permits, GArray *accesses)
{
    struct permit *permit =
        new_guard(permits, g_array_index(accesses, struct permitted, 0).access.address);
    g_ptr_array_add(permits->all_accesses, permit->accesses = g_array_ref(accesses));
    return permit;
}

/* Copies of a block share one, and ask only once. */
struct permit *permits_for(struct permits *permits, GArray *accesses)
{
    g_autoptr(GBytes) key = g_bytes_new(accesses->data, accesses->len * sizeof(struct permitted));
    struct permit *permit = g_hash_table_lookup(permits->by_accesses, key);
    if (!permit)
        g_hash_table_insert(permits->by_accesses, g_steal_pointer(&key),
                            permit = new_permit(permits, accesses));
    return permit;
}

static const struct walk *walk_at(const struct hoist *hoist, uint64_t index)
{
    return &g_array_index(hoist->loop->walks, struct walk, index);
}

/* Makes the permits for the walks that it covers. */
static void group_walks(struct permits *permits, uint32_t region, struct hoist *hoist)
{
    g_ptr_array_set_size(hoist->permits, 0);
    for (guint i = 0; i < hoist->loop->walks->len; i++) {
        const struct walk *walk = walk_at(hoist, i);
        const struct permitted added = {
            walk->first,
            {.name = GPOINTER_TO_SIZE(key_of(region, walk->site)) | WALK_SITE},
            i,
            hoist->routes[i]};
        struct permit *const *known = (struct permit **)hoist->permits->pdata;
        guint group = 0;
        if (hoist->routes[i] == ROUTE_NO_PERMIT)
            continue;
        while (group < hoist->permits->len && !goes_with(known[group]->accesses, &walk->first))
            group++;
        g_autoptr(GArray) accesses = group < hoist->permits->len
                                         ? g_array_ref(known[group]->accesses)
                                         : g_array_new(false, false, sizeof added);
        g_array_append_val(accesses, added);
        if (accesses->len == 1)
            g_ptr_array_add(hoist->permits, new_permit(permits, accesses));
    }
}

static struct hoist *new_hoist(struct permits *permits, uint32_t region, struct counted_loop *loop,
                               bool is_worker)
{
    struct hoist *hoist = g_new0(struct hoist, 1);
    uint64_t strides = linear_gprs(&loop->step);
    hoist->loop = loop;
    hoist->permits = g_ptr_array_new();
    hoist->routes = g_new0(enum route, loop->walks->len);
    for (guint i = 0; i < loop->walks->len; i++) {
        const struct walk *walk = walk_at(hoist, i);
        hoist->routes[i] =
            is_worker ? permits_route(permits, region, walk->site, &walk->first) : ROUTE_IN_PLACE;
        strides |= hoist->routes[i] != ROUTE_NO_PERMIT ? linear_gprs(&walk->stride) : 0;
    }
    group_walks(permits, region, hoist);
    if (loop->loaded_bound.width != 0) {
        hoist->trips = new_guard(permits, loop->distance);
    } else {
        hoist->distance = new_guard(permits, loop->distance);
        hoist->bound = loop->relation == WHILE_DIFFERENT ? NULL : new_guard(permits, loop->bound);
    }
    FOR_EACH_BIT(gpr, strides)
        hoist->strides[gpr] = new_guard(permits, linear_start.gprs[gpr]);
    g_ptr_array_add(permits->all_hoists, hoist);
    return hoist;
}

struct hoist *permits_hoist(struct permits *permits, struct code *code, uint32_t region,
                            guest_addr head, guest_addr watch, bool is_worker)
{
    gpointer known = NULL;
    if (g_hash_table_lookup_extended(permits->hoists, key_of(region, head), NULL, &known))
        return known;
    struct counted_loop *loop = counted_loop_read(code, head);
    struct hoist *hoist = loop ? new_hoist(permits, region, loop, is_worker) : NULL;
    if (hoist)
        hoist->is_watched = head == watch;
    g_hash_table_insert(permits->hoists, key_of(region, head), hoist);
    return hoist;
}

static enum route private_route(uint32_t region)
{
    return region_is_settled(region) ? ROUTE_SETTLED : ROUTE_NO_PERMIT;
}

enum route permits_route(const struct permits *permits, uint32_t region, guest_addr site,
                         const struct linear_access *access)
{
    if (access->segment != SEGMENT_NONE)
        return ROUTE_NO_PERMIT;
    return access->is_on_stack ||
                   g_hash_table_contains(permits->private_sites, key_of(region | 1, site))
               ? private_route(region)
               : ROUTE_IN_PLACE;
}

void permits_make_private(struct permits *permits, uint32_t region, guest_addr site)
{
    g_hash_table_add(permits->private_sites, key_of(region | 1, site));
}

static void open_permit(struct permits *permits, struct permit *permit, uint64_t low, uint64_t size)
{
    set_values(permit, low - (uint64_t)permit->value.constant, size);
    if (!permit->is_open)
        g_ptr_array_add(permits->open, permit);
    permit->is_open = true;
}

/* How far the accesses of a permit may move together, and all stay in their claims. */
struct leeway {
    struct slack in_hulls, in_stripes;
    uint64_t period; /* of the claims that have one */
    bool has_many_periods;
};

#define ANY_DISTANCE ((struct slack){GUEST_LIMIT, GUEST_LIMIT})

static struct slack least_of(struct slack a, struct slack b)
{
    return (struct slack){MIN(a.below, b.below), MIN(a.above, b.above)};
}

static void narrow(struct leeway *leeway, struct area claim, struct area need)
{
    struct slack slack;
    /* Where the shapes do not nest evenly, the claim is good for this one access. */
    const bool nests = area_holds(claim, need, &slack);
    leeway->in_hulls =
        least_of(leeway->in_hulls, nests ? (struct slack){need.hull.start - claim.hull.start,
                                                          claim.hull.end - need.hull.end}
                                         : (struct slack){0, 0});
    if (!nests || claim.period == 0)
        return;
    leeway->has_many_periods |= leeway->period != 0 && leeway->period != claim.period;
    leeway->period = claim.period;
    claim.hull = (struct range){0, 2 * GUEST_LIMIT};
    area_holds(claim, need, &slack);
    leeway->in_stripes = least_of(leeway->in_stripes, slack);
}

/* It may move on to the stripes that lie wholly in the claims. */
static void open_within(struct permits *permits, struct permit *permit, uint64_t value,
                        const struct leeway *leeway)
{
    const struct slack in_hulls = leeway->in_hulls;
    const struct slack in_stripe = leeway->in_stripes;
    const struct slack slack = least_of(in_hulls, in_stripe);
    const int64_t period = (int64_t)leeway->period;
    open_permit(permits, permit, value - slack.below, slack.below + slack.above + 1);
    if (period == 0 || leeway->has_many_periods)
        return;
    const int64_t below = ((int64_t)(in_hulls.below - in_stripe.below) + period) / period - 1;
    const int64_t above = ((int64_t)(in_hulls.above - in_stripe.above) + period) / period - 1;
    permit->period = leeway->period;
    permit->stripe_size = in_stripe.below + in_stripe.above + 1;
    permit->stripes_low =
        value - (uint64_t)permit->value.constant - in_stripe.below - (uint64_t)(below * period);
    if (below + above >= 0)
        permit->stripes_size = (uint64_t)((below + above) * period) + permit->stripe_size;
}

/* What a check was made for. */
struct occasion {
    struct claims *claims;
    const uint64_t *gprs;
    guest_addr base;     /* of the segment */
    struct hoist *hoist; /* NULL for single accesses */
    uint64_t trips, arrivals_left;
    uint64_t trips_done; /* which count among the trips */
};

static int64_t stride_of(const struct occasion *occasion, const struct permitted *permitted)
{
    return occasion->hoist ? (int64_t)linear_value(
                                 &walk_at(occasion->hoist, permitted->walk)->stride, occasion->gprs)
                           : 0;
}

static guest_addr first_address(const struct occasion *occasion, const struct permitted *permitted)
{
    return linear_value(&permitted->access.address, occasion->gprs) + occasion->base -
           occasion->trips_done * (uint64_t)stride_of(occasion, permitted);
}

static enum admission admit_access(const struct occasion *occasion, struct permitted *permitted,
                                   struct leeway *leeway)
{
    const struct linear_access *access = &permitted->access;
    const struct walk *walk = occasion->hoist ? walk_at(occasion->hoist, permitted->walk) : NULL;
    /* Only a test that is foreseen for certain spares the last iteration what follows it. */
    const uint64_t count =
        walk ? MIN(occasion->trips - (walk->follows_test && !occasion->hoist->trips),
                   occasion->arrivals_left)
             : 1;
    struct need need = {.writes = access->writes, .reads = access->reads};
    struct area claim;
    if (!area_of_walk(first_address(occasion, permitted), access->width,
                      stride_of(occasion, permitted), MAX(count, 1), &need.area))
        return REFUSED;
    const enum admission admission =
        permitted->route == ROUTE_SETTLED
            ? claims_admit_to_scratch(occasion->claims, &need, &claim)
            : claims_admit(occasion->claims, &permitted->site, &need, &claim);
    if (admission == ADMITTED)
        narrow(leeway, claim, need.area);
    if (admission == ADMITTED_PRIVATELY && walk)
        occasion->hoist->routes[permitted->walk] = ROUTE_NO_PERMIT;
    return admission;
}

/* Whatever has turned private changes the code, so that counts before a refusal. */
static enum admission joined(enum admission so_far, enum admission next)
{
    return next == ADMITTED || so_far == ADMITTED_PRIVATELY ? so_far : next;
}

static enum admission admit(struct permits *permits, struct permit *permit,
                            const struct occasion *occasion)
{
    struct leeway leeway = {ANY_DISTANCE, ANY_DISTANCE, 0, false};
    enum admission outcome = ADMITTED;
    set_values(permit, 0, 0);
    for (guint i = 0; i < permit->accesses->len && outcome != REFUSED; i++)
        outcome = joined(outcome, admit_access(occasion, permit_access(permit, i), &leeway));
    if (outcome == ADMITTED)
        open_within(permits, permit, first_address(occasion, permit_access(permit, 0)), &leeway);
    return outcome;
}

enum admission permits_admit(struct permits *permits, struct claims *claims, struct permit *permit,
                             const uint64_t gprs[GPR_COUNT], guest_addr base)
{
    return admit(permits, permit, &(struct occasion){.claims = claims, .gprs = gprs, .base = base});
}

static void open_guard(struct permits *permits, struct permit *guard, struct span values)
{
    open_permit(permits, guard, values.low, values.count);
}

static void make_walks_private(struct permits *permits, uint32_t region, struct hoist *hoist)
{
    GHashTableIter iterator;
    gpointer site = NULL;
    gpointer walk = NULL;
    for (g_hash_table_iter_init(&iterator, hoist->loop->walk_of);
         g_hash_table_iter_next(&iterator, &site, &walk);)
        if (hoist->routes[GPOINTER_TO_UINT(walk) - 1] == ROUTE_NO_PERMIT)
            permits_make_private(permits, region, GPOINTER_TO_SIZE(site));
    for (guint i = 0; i < hoist->loop->walks->len; i++)
        if (hoist->routes[i] == ROUTE_NO_PERMIT)
            hoist->routes[i] = private_route(region);
    group_walks(permits, region, hoist);
}

/* A short loop that keeps asking, as the butterflies of an FFT do, is better checked access by
 * access. */
static bool abandon_if_restless(struct hoist *hoist, uint64_t serial, uint64_t trips)
{
    hoist->short_asks = (hoist->serial == serial ? hoist->short_asks : 0) + (trips < SHORT_LOOP);
    hoist->serial = serial;
    hoist->is_abandoned = hoist->short_asks > MOST_SHORT_ASKS;
    if (hoist->is_abandoned)
        memset(hoist->routes, 0, hoist->loop->walks->len * sizeof *hoist->routes);
    return hoist->is_abandoned;
}

static void open_test(struct permits *permits, struct hoist *hoist, const struct occasion *occasion,
                      const struct trip_count *trips)
{
    const struct counted_loop *loop = hoist->loop;
    if (hoist->trips) {
        const uint64_t covered = MIN(occasion->trips, occasion->arrivals_left);
        const uint64_t step = linear_value(&loop->step, occasion->gprs);
        open_permit(permits, hoist->trips, 0, covered);
        hoist->trips->low = covered * step;
        hoist->trips->end = linear_value(&loop->distance, occasion->gprs) -
                            (uint64_t)loop->distance.constant +
                            (covered - occasion->trips_done) * step;
        return;
    }
    const bool may_vary = loop->relation != WHILE_DIFFERENT || hoist_has_even_steps(hoist);
    open_guard(permits, hoist->distance,
               may_vary ? trips->distances
                        : (struct span){linear_value(&loop->distance, occasion->gprs), 1});
    if (hoist->bound)
        open_guard(permits, hoist->bound, trips->bounds);
}

/* A loop that has run out is admitted from its start, so that the next entry may be as long. */
enum admission permits_admit_loop(struct permits *permits, struct claims *claims, uint32_t region,
                                  struct hoist *hoist, const struct loop_entry *entry)
{
    const uint64_t done = entry->has_run_out && !hoist->is_watched ? hoist->trips->size : 0;
    enum admission outcome = ADMITTED;
    struct trip_count trips;
    set_values(hoist->trips ? hoist->trips : hoist->distance, 0, 0);
    if (!counted_loop_trips(hoist->loop, entry->gprs, entry->loaded_bound, &trips))
        return REFUSED;
    if (hoist->is_abandoned || (claims->mode != CLAIMS_SAMPLING &&
                                abandon_if_restless(hoist, claims->serial, done + trips.most)))
        return ADMITTED_PRIVATELY;
    const struct occasion occasion = {
        claims, entry->gprs, 0, hoist, done + trips.most, entry->arrivals_left, done};
    for (guint i = 0; i < hoist->permits->len && outcome != REFUSED; i++)
        outcome = joined(outcome, admit(permits, hoist->permits->pdata[i], &occasion));
    if (outcome == ADMITTED_PRIVATELY)
        make_walks_private(permits, region, hoist);
    if (outcome != ADMITTED)
        return outcome;

    open_test(permits, hoist, &occasion, &trips);
    for (unsigned gpr = 0; gpr < GPR_COUNT; gpr++)
        if (hoist->strides[gpr])
            open_guard(permits, hoist->strides[gpr], (struct span){entry->gprs[gpr], 1});
    return ADMITTED;
}
