#include "vm/analysis/nests/nest.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_FITTED_ITERATIONS = 3, SMALLEST_VECTOR = 16 };

void nest_destroy(struct nest *nest)
{
    g_array_unref(nest->accesses);
    g_array_unref(nest->dependences);
    g_free(nest);
}

const struct nest_access *nest_access(const struct nest *nest, const struct site *site, bool writes)
{
    for (EACH_ITEM(const struct nest_access, access, nest->accesses))
        if (access->site == site && access->model.writes == writes)
            return access;
    return NULL;
}

const struct region *nest_child(const struct nest *nest, const struct site *site)
{
    const struct region *region = site->region;
    while (region && region->parent != nest->region)
        region = region->parent;
    return region;
}

/* Sets the indices from the nest's loop inward, and returns the visit of that loop. `*known` says
 * whether the inner ones count from their loops' starts. */
static const struct visit *locate(const struct nest *nest, const struct visit *visit,
                                  int64_t iteration, struct point *point, bool *known)
{
    *known = true;
    for (;; visit = visit->parent) {
        point->indices[visit->region->depth - nest->region->depth] = iteration;
        if (visit->region == nest->region)
            return visit;
        *known &= !visit->joined;
        iteration = visit->parent_iteration;
    }
}

static bool fit(const GArray *points, unsigned depth, struct affine *function)
{
    return affine_fit((const struct point *)(void *)points->data, points->len, depth, function);
}

static bool fit_trips(const struct nest *nest, const struct region *region, struct affine *trips)
{
    g_autoptr(GArray) points = g_array_new(false, false, sizeof(struct point));
    if (region == nest->region) {
        *trips = (struct affine){.constant = nest->visit->iterations};
        return true;
    }
    for (guint i = 0; i < region->visits->len; i++) {
        const struct visit *visit = region->visits->pdata[i];
        struct point point = {.value = visit->iterations};
        bool known = false;
        if (locate(nest, visit, 0, &point, &known) == nest->visit && known && visit->ended)
            g_array_append_val(points, point);
    }
    return fit(points, region->depth - nest->region->depth, trips);
}

static bool exits_without(const struct cycle *cycle, const struct spot *spot, guest_addr address,
                          GHashTable *seen)
{
    if (!spot || spot->instruction.address == address || !g_hash_table_add(seen, (gpointer)spot))
        return false;
    return !cycle_holds(cycle, spot->cycle) || exits_without(cycle, spot->next[0], address, seen) ||
           exits_without(cycle, spot->next[1], address, seen);
}

/* As where the test comes first: the head is then reached once more than the body. */
static bool misses_last_iteration(const struct cycle *cycle, guest_addr address)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    return exits_without(cycle, cycle_head_spot(cycle), address, seen);
}

static bool fit_domain(const struct nest *nest, const struct site *site,
                       struct affine_access *model)
{
    uint64_t order = site->order;
    guest_addr address = site->instruction.address;
    const struct region *region = site->region;
    for (unsigned level = model->depth; level-- > 0; region = region->parent) {
        if (!fit_trips(nest, region, &model->trips[level]))
            return false;
        model->trips[level].constant -= misses_last_iteration(region->cycle, address);
        model->order[level] = order;
        order = region->order;
        address = region->cycle->head;
    }
    return true;
}

static struct nest_access model_access(const struct nest *nest, const struct site *site,
                                       bool writes)
{
    g_autoptr(GArray) points = g_array_new(false, false, sizeof(struct point));
    struct nest_access access = {.site = site,
                                 .is_fixed = true,
                                 .model = {.depth = site->region->depth - nest->region->depth + 1,
                                           .writes = writes,
                                           .bytes = site->bytes[writes]}};
    const struct visit *last_visit = NULL;
    int64_t last_iteration = -1;
    uint64_t iterations = 0;
    for (EACH_ITEM(const struct sample, sample, site->addresses[writes])) {
        struct point point = {.value = (int64_t)sample->value};
        bool known = false;
        const struct visit *visit = locate(nest, sample->visit, sample->iteration, &point, &known);
        access.is_fixed &= visit != last_visit || sample->value == sample[-1].value;
        last_visit = visit;
        if (visit != nest->visit || !known)
            continue;
        iterations += point.indices[0] != last_iteration;
        last_iteration = point.indices[0];
        g_array_append_val(points, point);
    }

    access.is_affine = iterations >= CLAMP(nest->visit->observed, 2, LEAST_FITTED_ITERATIONS) &&
                       fit(points, access.model.depth, &access.model.address) &&
                       fit_domain(nest, site, &access.model);
    return access;
}

/* Restates a vectorized inner loop by elements, so that its distances are those of the source. */
static void undo_vectors(struct nest *nest)
{
    unsigned element = 0;
    int64_t width = 0;
    for (guint i = 0; i < nest->region->sites->len; i++) {
        const struct site *site = nest->region->sites->pdata[i];
        if (site->region != nest->region)
            return;
        element = MAX(element, instruction_element_bytes(&site->instruction));
    }
    for (EACH_ITEM(const struct nest_access, access, nest->accesses)) {
        const struct affine_access *model = &access->model;
        if (access->is_fixed)
            continue;
        if (!access->is_affine || model->bytes < SMALLEST_VECTOR ||
            model->address.slopes[0] != model->bytes || (width != 0 && model->bytes != width))
            return;
        width = model->bytes;
    }
    if (element == 0 || width == 0)
        return;
    nest->lanes = (unsigned)width / element;
    for (EACH_ITEM(struct nest_access, access, nest->accesses)) {
        access->model.trips[0].constant *= nest->lanes;
        if (!access->is_fixed)
            access->model.bytes = access->model.address.slopes[0] = element;
    }
}

/* A store without a function may come between the ones that have. */
static void distrust_shared_ranges(struct nest *nest)
{
    for (EACH_ITEM(const struct nest_access, store, nest->accesses)) {
        struct span seen = {0, 0};
        if (!store->model.writes || store->is_affine)
            continue;
        for (EACH_ITEM(const struct sample, sample, store->site->addresses[1]))
            span_widen(&seen, (int64_t)sample->value, seen.most == 0);
        for (EACH_ITEM(struct nest_access, load, nest->accesses)) {
            const struct span span =
                load->is_affine ? affine_extent(&load->model) : (struct span){0, 0};
            load->may_be_overwritten |= span.least <= seen.most && seen.least <= span.most;
        }
    }
}

/* A store to a fixed place is a scalar's, unless that place lies in an array that is written. */
static bool takes_part(const struct nest *nest, const struct nest_access *access)
{
    if (!access->is_affine || !access->is_fixed || !access->model.writes)
        return access->is_affine;
    for (EACH_ITEM(const struct nest_access, other, nest->accesses))
        if (other->is_affine && !other->is_fixed && other->model.writes &&
            affine_may_meet(&access->model, &other->model))
            return true;
    return false;
}

static void derive_dependences(struct nest *nest, uint64_t *effort)
{
    g_autoptr(GArray) models = g_array_new(false, false, sizeof(struct affine_access));
    g_autoptr(GPtrArray) sites = g_ptr_array_new();
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct affine_dependence));
    for (EACH_ITEM(const struct nest_access, access, nest->accesses)) {
        if (takes_part(nest, access)) {
            g_array_append_val(models, access->model);
            g_ptr_array_add(sites, (gpointer)access->site);
        }
    }
    const struct affine_access *accesses = (const struct affine_access *)(void *)models->data;
    nest->is_complete = affine_dependences(accesses, models->len, effort, found);
    for (EACH_ITEM(const struct affine_dependence, one, found)) {
        struct dependence dependence = {
            .earlier = sites->pdata[one->earlier],
            .later = sites->pdata[one->later],
            .kind = one->kind,
            .role = one->kind == DEPENDENCE_FLOW ? ROLE_BINDING : ROLE_RENAMED,
            .place = IN_MEMORY,
            .address = (guest_addr)accesses[one->later].address.constant,
            .bytes = (unsigned)accesses[one->later].bytes,
            .is_derived = true,
            .depth = one->depth,
        };
        memcpy(dependence.distance, one->distance, sizeof dependence.distance);
        const bool is_left_to_sight =
            one->kind == DEPENDENCE_FLOW &&
            (nest_access(nest, dependence.earlier, true)->is_fixed ||
             nest_access(nest, dependence.later, false)->may_be_overwritten);
        if (!is_left_to_sight)
            g_array_append_val(nest->dependences, dependence);
    }
}

static bool is_derived(const struct nest *nest, const struct link *link)
{
    const struct nest_access *store = nest_access(nest, link->writer, true);
    const struct nest_access *load = nest_access(nest, link->reader, false);
    /* The functions also cover the writes that were not seen, which may lie in between. */
    if (nest->is_complete && store->is_affine && !store->is_fixed && load->is_affine &&
        !load->may_be_overwritten)
        return true;
    for (EACH_ITEM(const struct dependence, dependence, nest->dependences))
        if (dependence->is_derived && dependence->kind == DEPENDENCE_FLOW &&
            dependence->earlier == link->writer && dependence->later == link->reader)
            return true;
    return false;
}

static void add_seen_dependence(struct nest *nest, const struct carry *carry)
{
    const struct link *link = carry->link;
    if (link->place == IN_MEMORY && is_derived(nest, link))
        return;
    struct dependence dependence = {
        .earlier = link->writer,
        .later = link->reader,
        .role = ROLE_BINDING,
        .place = link->place,
        .address = carry->address,
        .bytes = carry->bytes,
        .is_scalar = link->place != IN_MEMORY || (nest_access(nest, link->writer, true)->is_fixed &&
                                                  nest_access(nest, link->reader, false)->is_fixed),
        .depth = 1,
        .distance = {carry->distance[0], carry->distance[1]},
    };
    /* A scalar is handed on by every iteration, whether or not that changes it. */
    if (dependence.is_scalar)
        dependence.distance[0] = (struct span){1, 1};
    else
        dependence.depth += carry->has_inner;
    g_array_append_val(nest->dependences, dependence);
}

struct nest *nest_create(const struct region *region, uint64_t *effort)
{
    struct nest *nest = g_new(struct nest, 1);
    *nest = (struct nest){region,
                          region->visits->pdata[0],
                          g_array_new(false, false, sizeof(struct nest_access)),
                          g_array_new(false, false, sizeof(struct dependence)),
                          1,
                          true};
    for (guint i = 1; i < region->visits->len; i++)
        if (((const struct visit *)region->visits->pdata[i])->observed > nest->visit->observed)
            nest->visit = region->visits->pdata[i];
    for (guint i = 0; i < region->sites->len; i++) {
        const struct site *site = region->sites->pdata[i];
        for (size_t writes = 0; writes < G_N_ELEMENTS(site->addresses); writes++) {
            if (site->addresses[writes]) {
                const struct nest_access access = model_access(nest, site, writes);
                g_array_append_val(nest->accesses, access);
            }
        }
    }
    undo_vectors(nest);
    distrust_shared_ranges(nest);
    derive_dependences(nest, effort);
    for (guint i = 0; i < region->carries->len; i++)
        add_seen_dependence(nest, region->carries->pdata[i]);
    return nest;
}
