#include "vm/analysis/nests/unrolling.h"

#include <stdlib.h>
#include <string.h>

/* What a site's value becomes within one iteration. */
struct results {
    const struct nest_access *first; /* of the stores to arrays, or NULL */
    int64_t stores;
    int64_t element_bytes; /* 0 without vector arithmetic */
    bool mixes_lanes;
};

static bool is_array_store(const struct nest_access *access)
{
    return access->model.writes && access->is_affine && !access->is_fixed;
}

static bool mixes_lanes(const struct instruction *instruction)
{
    static const char *const parts[] = {"shuf", "unpck", "movh", "movlh",
                                        "dup",  "ldq",   "hadd", "perm"};
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        if (strstr(instruction_legacy_name(instruction), parts[i]))
            return true;
    return false;
}

static struct results results_of(const struct nest *nest, const struct site *start)
{
    g_autoptr(GHashTable) fed = sites_reached(nest, start, FORWARD_IN_ITERATION);
    struct results results = {0};
    for (guint i = 0; i < nest->region->sites->len; i++) {
        const struct site *site = nest->region->sites->pdata[i];
        if (!g_hash_table_contains(fed, site))
            continue;
        const struct nest_access *store = site->addresses[1] ? nest_access(nest, site, true) : NULL;
        results.element_bytes =
            MAX(results.element_bytes, instruction_element_bytes(&site->instruction));
        results.mixes_lanes |= mixes_lanes(&site->instruction);
        if (store && is_array_store(store)) {
            results.stores++;
            if (!results.first || site->order < results.first->site->order)
                results.first = store;
        }
    }
    return results;
}

/* True if the `recurring` stores leave no gap in the array that `store` writes. */
static bool is_filled(const struct nest *nest, const struct affine *store, GHashTable *recurring)
{
    int64_t bytes = 0;
    for (EACH_ITEM(const struct nest_access, other, nest->accesses))
        if (is_array_store(other) && g_hash_table_contains(recurring, other->site) &&
            other->model.address.slopes[0] == store->slopes[0] &&
            llabs(other->model.address.constant - store->constant) < llabs(store->slopes[0]))
            bytes += other->model.bytes;
    return bytes == llabs(store->slopes[0]);
}

/* From the element that the dependence brings to the first that is made of it. 0 if not known. */
static int64_t elements_apart(const struct nest *nest, const struct dependence *dependence,
                              GHashTable *recurring)
{
    const struct results made = results_of(nest, dependence->later);
    const struct nest_access *brought = dependence->is_derived
                                            ? nest_access(nest, dependence->later, false)
                                            : results_of(nest, dependence->earlier).first;
    if (!made.first || !brought || made.mixes_lanes ||
        brought->model.address.slopes[0] != made.first->model.address.slopes[0])
        return 0;
    const struct affine *store = &made.first->model.address;
    const int64_t stride = llabs(store->slopes[0]);
    const int64_t element = made.element_bytes ? made.element_bytes : made.first->model.bytes;
    const int64_t offset = store->constant - brought->model.address.constant;
    if (stride <= element || (!dependence->is_derived && llabs(offset) >= stride) ||
        !is_filled(nest, store, recurring))
        return 0;
    const int64_t gap = (store->slopes[0] < 0 ? -offset : offset) +
                        (dependence->is_derived ? 0 : stride * dependence->distance[0].least);
    /* The copies of one statement are evenly spaced, unlike the fields of a record. */
    return made.stores > 1 && (made.stores - 1) * gap >= stride ? 0 : gap / element;
}

static bool is_recurrence(const struct dependence *dependence)
{
    return dependence->role == ROLE_BINDING && (dependence->is_derived || dependence->is_scalar);
}

void undo_unrolling(struct nest *nest)
{
    g_autoptr(GHashTable) recurring = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < nest->region->sites->len; i++)
        if (nest_child(nest, nest->region->sites->pdata[i]))
            return;
    for (EACH_ITEM(const struct dependence, dependence, nest->dependences)) {
        /* A loop that counts in ones was not unrolled. */
        if (dependence->role == ROLE_INDUCTION && dependence->stride == 1)
            return;
        if (is_recurrence(dependence))
            sites_reach_more(nest, dependence->later, FORWARD_IN_ITERATION, recurring);
    }
    for (EACH_ITEM(struct dependence, dependence, nest->dependences)) {
        const int64_t distance =
            is_recurrence(dependence) ? elements_apart(nest, dependence, recurring) : 0;
        if (distance > 0)
            dependence->distance[0] = (struct span){distance, distance};
    }
}
