#include "vm/engine/native/permits.h"

#include <string.h>
#include <xxhash.h>

enum { SHORT_LOOP = 48, MOST_SHORT_ASKS = 64 };

static gpointer key_of(uint32_t region, guest_addr address)
{
    return GSIZE_TO_POINTER((uint64_t)region * GUEST_LIMIT + address);
}

static guint hash_permit(gconstpointer pointer)
{
    const struct permit *permit = pointer;
    return (guint)XXH3_64bits_withSeed(&permit->access, sizeof permit->access, permit->site.name);
}

static gboolean permits_equal(gconstpointer first, gconstpointer second)
{
    const struct permit *a = first;
    const struct permit *b = second;
    return a->site.name == b->site.name && memcmp(&a->access, &b->access, sizeof a->access) == 0;
}

static void free_hoist(gpointer pointer)
{
    struct hoist *hoist = pointer;
    counted_loop_free(hoist->loop);
    g_free(hoist->walks);
    g_free(hoist);
}

void permits_open(struct permits *permits, struct permit *store)
{
    *permits = (struct permits){.store = store,
                                .by_access = g_hash_table_new(hash_permit, permits_equal),
                                .hoists = g_hash_table_new(NULL, NULL),
                                .all_hoists = g_ptr_array_new_with_free_func(free_hoist),
                                .private_sites = g_hash_table_new(NULL, NULL),
                                .open = g_ptr_array_new()};
}

void permits_close(struct permits *permits)
{
    g_hash_table_unref(permits->by_access);
    g_hash_table_unref(permits->hoists);
    g_ptr_array_unref(permits->all_hoists);
    g_hash_table_unref(permits->private_sites);
    g_ptr_array_unref(permits->open);
}

void permits_clear(struct permits *permits)
{
    g_hash_table_remove_all(permits->hoists);
    g_ptr_array_set_size(permits->all_hoists, 0);
    g_hash_table_remove_all(permits->by_access);
    g_hash_table_remove_all(permits->private_sites);
    g_ptr_array_set_size(permits->open, 0);
    permits->count = 0;
}

void permits_renew(struct permits *permits, const struct claims *claims)
{
    if (permits->serial == claims->serial)
        return;
    permits->serial = claims->serial;
    for (guint i = 0; i < permits->open->len; i++) {
        struct permit *permit = permits->open->pdata[i];
        permit->size = permit->stripes_size = 0;
        permit->is_open = false;
    }
    g_ptr_array_set_size(permits->open, 0);
}

static struct permit *new_permit(struct permits *permits, uint64_t name,
                                 struct linear_access access)
{
    struct permit *permit = &permits->store[permits->count++];
    *permit = (struct permit){.access = access, .site.name = name};
    return permit;
}

/* Copies of a block share one, and ask only once. */
struct permit *permits_for(struct permits *permits, uint32_t region, guest_addr site,
                           struct linear_access access)
{
    const uint64_t name = GPOINTER_TO_SIZE(key_of(region, site));
    struct permit *permit = g_hash_table_lookup(
        permits->by_access, &(struct permit){.access = access, .site.name = name});
    if (!permit)
        g_hash_table_add(permits->by_access, permit = new_permit(permits, name, access));
    return permit;
}

static struct permit *new_guard(struct permits *permits, struct linear value)
{
    return new_permit(permits, 0, (struct linear_access){.address = value});
}

static struct hoist *new_hoist(struct permits *permits, uint32_t region, struct counted_loop *loop,
                               bool is_worker)
{
    struct hoist *hoist = g_new0(struct hoist, 1);
    struct linear_state start;
    uint64_t strides = linear_gprs(&loop->step);
    linear_start(&start);
    hoist->loop = loop;
    hoist->walks = g_new0(struct permit *, loop->walks->len);
    for (guint i = 0; i < loop->walks->len; i++) {
        const struct walk *walk = &g_array_index(loop->walks, struct walk, i);
        if (is_worker &&
            (walk->first.is_on_stack || permits_is_private(permits, region, walk->site)))
            continue;
        hoist->walks[i] = new_permit(
            permits, GPOINTER_TO_SIZE(key_of(region, walk->site)) | WALK_SITE, walk->first);
        strides |= linear_gprs(&walk->stride);
    }
    hoist->distance = new_guard(permits, loop->distance);
    hoist->bound = loop->relation == WHILE_DIFFERENT ? NULL : new_guard(permits, loop->bound);
    FOR_EACH_BIT(gpr, strides)
        hoist->strides[gpr] = new_guard(permits, start.gprs[gpr]);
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

bool permits_is_private(const struct permits *permits, uint32_t region, guest_addr site)
{
    return g_hash_table_contains(permits->private_sites, key_of(region, site));
}

void permits_make_private(struct permits *permits, uint32_t region, guest_addr site)
{
    g_hash_table_add(permits->private_sites, key_of(region, site));
}

static void open_permit(struct permits *permits, struct permit *permit, uint64_t low, uint64_t size)
{
    permit->low = low;
    permit->size = size;
    permit->stripes_size = 0;
    if (!permit->is_open)
        g_ptr_array_add(permits->open, permit);
    permit->is_open = true;
}

/* Lets it move on to the stripes that lie wholly in the claim. */
static void open_stripes(struct permit *permit, uint64_t value, struct area claim, struct area need)
{
    const struct slack in_hull = {need.hull.start - claim.hull.start,
                                  claim.hull.end - need.hull.end};
    const int64_t period = (int64_t)claim.period;
    struct slack in_stripe;
    claim.hull = (struct range){0, 2 * GUEST_LIMIT};
    area_holds(claim, need, &in_stripe);
    const int64_t below = ((int64_t)(in_hull.below - in_stripe.below) + period) / period - 1;
    const int64_t above = ((int64_t)(in_hull.above - in_stripe.above) + period) / period - 1;
    permit->period = claim.period;
    permit->stripe_size = in_stripe.below + in_stripe.above + 1;
    permit->stripes_low = value - in_stripe.below - (uint64_t)(below * period);
    if (below + above >= 0)
        permit->stripes_size = (uint64_t)((below + above) * period) + permit->stripe_size;
}

/* `first` is the address of the access, and `value` what the check computes for it. */
static enum admission admit(struct permits *permits, struct claims *claims, struct permit *permit,
                            guest_addr first, int64_t stride, uint64_t count)
{
    const uint64_t value = first - (uint64_t)permit->access.address.constant;
    struct need need = {.writes = permit->access.writes, .reads = permit->access.reads};
    struct area claim;
    struct slack slack;
    permit->size = permit->stripes_size = 0;
    if (!area_of_walk(first, permit->access.width, stride, count, &need.area))
        return REFUSED;
    const enum admission admission = claims_admit(claims, &permit->site, &need, &claim);
    if (admission != ADMITTED)
        return admission;
    /* Where the shapes do not nest evenly, the claim is good for this one access. */
    const bool nests = area_holds(claim, need.area, &slack);
    slack = nests ? slack : (struct slack){0, 0};
    open_permit(permits, permit, value - slack.below, slack.below + slack.above + 1);
    if (nests && claim.period != 0)
        open_stripes(permit, value, claim, need.area);
    return ADMITTED;
}

enum admission permits_admit(struct permits *permits, struct claims *claims, struct permit *permit,
                             const uint64_t gprs[GPR_COUNT], guest_addr base)
{
    return admit(permits, claims, permit, linear_value(&permit->access.address, gprs) + base, 0, 1);
}

static void open_guard(struct permits *permits, struct permit *guard, struct span values)
{
    open_permit(permits, guard, values.low - (uint64_t)guard->access.address.constant,
                values.count);
}

static void make_walk_private(struct permits *permits, uint32_t region, struct hoist *hoist,
                              guint index)
{
    GHashTableIter iterator;
    gpointer site = NULL;
    gpointer walk = NULL;
    for (g_hash_table_iter_init(&iterator, hoist->loop->walk_of);
         g_hash_table_iter_next(&iterator, &site, &walk);)
        if (GPOINTER_TO_UINT(walk) == index + 1)
            permits_make_private(permits, region, GPOINTER_TO_SIZE(site));
    hoist->walks[index] = NULL;
}

/* A short loop that keeps asking, as the butterflies of an FFT do, is better checked access by
 * access. */
static bool abandon_if_restless(struct hoist *hoist, uint64_t serial, uint64_t trips)
{
    hoist->short_asks = (hoist->serial == serial ? hoist->short_asks : 0) + (trips < SHORT_LOOP);
    hoist->serial = serial;
    hoist->is_abandoned = hoist->short_asks > MOST_SHORT_ASKS;
    if (hoist->is_abandoned)
        memset(hoist->walks, 0, hoist->loop->walks->len * sizeof(struct permit *));
    return hoist->is_abandoned;
}

enum admission permits_admit_loop(struct permits *permits, struct claims *claims, uint32_t region,
                                  struct hoist *hoist, const uint64_t gprs[GPR_COUNT],
                                  uint64_t arrivals_left)
{
    const struct counted_loop *loop = hoist->loop;
    enum admission outcome = ADMITTED;
    struct trip_count trips;
    hoist->distance->size = 0;
    if (!counted_loop_trips(loop, gprs, &trips))
        return REFUSED;
    if (hoist->is_abandoned ||
        (claims->mode != CLAIMS_SAMPLING && abandon_if_restless(hoist, claims->serial, trips.most)))
        return ADMITTED_PRIVATELY;
    for (guint i = 0; i < loop->walks->len && outcome != REFUSED; i++) {
        const struct walk *walk = &g_array_index(loop->walks, struct walk, i);
        const uint64_t count = MIN(trips.most - walk->follows_test, arrivals_left);
        const enum admission admission =
            hoist->walks[i]
                ? admit(permits, claims, hoist->walks[i], linear_value(&walk->first.address, gprs),
                        (int64_t)linear_value(&walk->stride, gprs), MAX(count, 1))
                : ADMITTED;
        if (admission == ADMITTED_PRIVATELY)
            make_walk_private(permits, region, hoist, i);
        outcome = admission == ADMITTED || outcome == ADMITTED_PRIVATELY ? outcome : admission;
    }
    if (outcome != ADMITTED)
        return outcome;

    /* A sample needs every walk at its true length. */
    const bool may_vary = claims->mode != CLAIMS_SAMPLING &&
                          (loop->relation != WHILE_DIFFERENT || hoist_has_even_steps(hoist));
    open_guard(permits, hoist->distance,
               may_vary ? trips.distances : (struct span){linear_value(&loop->distance, gprs), 1});
    if (hoist->bound)
        open_guard(permits, hoist->bound, trips.bounds);
    for (unsigned gpr = 0; gpr < GPR_COUNT; gpr++)
        if (hoist->strides[gpr])
            open_guard(permits, hoist->strides[gpr], (struct span){gprs[gpr], 1});
    return ADMITTED;
}
