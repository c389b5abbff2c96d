#include "vm/analysis/nests/judgement.h"

#include <stdlib.h>

enum {
    WIDEST_STENCIL = 8,
    LEAST_STAGE_INSTRUCTIONS = 32, /* less does not repay handing an iteration on */
};

static bool is_array_flow(const struct dependence *dependence)
{
    return !dependence->is_scalar && dependence->kind == DEPENDENCE_FLOW;
}

static bool has_short_reach(const struct dependence *dependence)
{
    return dependence->depth > 1 && dependence->distance[1].least >= -WIDEST_STENCIL;
}

/* One iteration writes what all the others read, so only that one has to be waited for. */
static bool is_broadcast(const struct nest *nest, const struct dependence *dependence)
{
    if (!dependence->is_derived)
        return false;
    const struct span read = affine_extent(&nest_access(nest, dependence->later, false)->model);
    return read.most - read.least <
           llabs(nest_access(nest, dependence->earlier, true)->model.address.slopes[0]);
}

/* Within an iteration, a later inner loop may need all of an earlier one's results at once. */
static bool has_barrier(const struct nest *nest)
{
    for (EACH_ITEM(const struct nest_access, load, nest->accesses)) {
        const struct region *child = nest_child(nest, load->site);
        for (guint i = 0; child && !load->model.writes && i < load->site->inputs->len; i++) {
            const struct link *link = load->site->inputs->pdata[i];
            const struct region *from = nest_child(nest, link->writer);
            if (link->place != IN_MEMORY || !from || from == child)
                continue;
            const struct nest_access *store = nest_access(nest, link->writer, true);
            if (!store->is_fixed && load->model.address.slopes[1] != store->model.address.slopes[1])
                return true;
        }
    }
    return false;
}

/* Adds the sites that lie on a recurrence through the dependence. */
static void add_recurrence(const struct nest *nest, const struct dependence *dependence,
                           GHashTable *bound)
{
    g_autoptr(GHashTable) fed = sites_reached(nest, dependence->later, FORWARD);
    g_autoptr(GHashTable) feeding = sites_reached(nest, dependence->earlier, BACKWARD);
    const bool is_conditional = dependence->earlier->count + 1 < nest->region->observed;
    for (guint i = 0; i < nest->region->sites->len; i++) {
        const struct site *site = nest->region->sites->pdata[i];
        const bool decides = is_conditional && site->instruction.kind == KIND_BRANCH;
        if (g_hash_table_contains(fed, site) && (decides || g_hash_table_contains(feeding, site)))
            g_hash_table_add(bound, (gpointer)site);
    }
}

static double instructions_in(const struct region *region)
{
    uint64_t instructions = 0;
    for (guint i = 0; i < region->visits->len; i++)
        instructions += ((const struct visit *)region->visits->pdata[i])->instructions;
    return (double)instructions;
}

/* An inner loop with a part in a recurrence counts whole. */
static bool has_free_stage(const struct nest *nest, GHashTable *bound)
{
    g_autoptr(GHashTable) bound_children = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) counted = g_hash_table_new(NULL, NULL);
    double instructions[2] = {0, 0}; /* free and bound */
    const GPtrArray *sites = nest->region->sites;
    for (guint i = 0; i < sites->len; i++)
        if (g_hash_table_contains(bound, sites->pdata[i]))
            g_hash_table_add(bound_children, (gpointer)nest_child(nest, sites->pdata[i]));
    for (guint i = 0; i < sites->len; i++) {
        const struct site *site = sites->pdata[i];
        const struct region *child = nest_child(nest, site);
        if (!child)
            instructions[g_hash_table_contains(bound, site)] += (double)site->count;
        else if (g_hash_table_add(counted, (gpointer)child))
            instructions[g_hash_table_contains(bound_children, child)] += instructions_in(child);
    }
    return instructions[1] == 0 ||
           instructions[0] >=
               MAX(instructions[1], LEAST_STAGE_INSTRUCTIONS * (double)nest->region->observed);
}

static enum overlap overlap_of(const struct nest *nest)
{
    g_autoptr(GHashTable) bound = g_hash_table_new(NULL, NULL);
    const bool has_fronts = !has_barrier(nest);
    enum overlap overlap = OVERLAP_DISTANCE;
    for (EACH_ITEM(const struct dependence, dependence, nest->dependences)) {
        if (dependence->role != ROLE_BINDING || dependence->distance[0].least > 1 ||
            is_broadcast(nest, dependence))
            continue;
        const bool is_front =
            is_array_flow(dependence) && has_fronts && has_short_reach(dependence);
        overlap = MAX(overlap, is_front ? OVERLAP_WAVEFRONT : OVERLAP_STAGES);
        if (!is_front)
            add_recurrence(nest, dependence, bound);
    }
    return overlap != OVERLAP_STAGES || has_free_stage(nest, bound) ? overlap : OVERLAP_NONE;
}

static bool stores_unevenly(const struct nest *nest)
{
    for (EACH_ITEM(const struct nest_access, access, nest->accesses))
        if (access->model.writes && !access->is_fixed && !access->is_affine)
            return true;
    return !nest->is_complete;
}

static size_t count_children(const struct nest *nest)
{
    g_autoptr(GHashTable) children = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < nest->region->sites->len; i++)
        if (nest_child(nest, nest->region->sites->pdata[i]))
            g_hash_table_add(children, (gpointer)nest_child(nest, nest->region->sites->pdata[i]));
    return g_hash_table_size(children);
}

/* Two loops can be reordered and tiled if no distance points backward in the inner one. */
static void judge_reordering(const struct nest *nest, struct judgement *judgement)
{
    bool skewable = true;
    if (count_children(nest) != 1)
        return;
    for (EACH_ITEM(const struct dependence, dependence, nest->dependences)) {
        const struct span *distance = dependence->distance;
        if (dependence->role < ROLE_RENAMED || dependence->role == ROLE_REDUCTION)
            continue;
        if (dependence->depth > 1) {
            const int64_t backward = MAX(-distance[1].least, 0);
            judgement->skew =
                MAX(judgement->skew, (backward + distance[0].least - 1) / distance[0].least);
            skewable &= has_short_reach(dependence);
        } else if (dependence->kind == DEPENDENCE_FLOW) {
            skewable = false;
        }
    }
    const enum legality at_best = stores_unevenly(nest) ? NOT_KNOWN : LEGAL;
    judgement->skewing = skewable ? at_best : ILLEGAL;
    judgement->interchange = judgement->tiling =
        skewable && judgement->skew == 0 ? at_best : ILLEGAL;
    judgement->skew = skewable ? judgement->skew : 0;
}

/* Within one iteration, from an inner loop to a later one, whose slices may never have met. */
static bool precedes(const struct nest_access *one, const struct nest_access *other)
{
    return one->is_affine && other->is_affine && one->model.depth > 1 && other->model.depth > 1 &&
           one->model.order[0] < other->model.order[0] &&
           (one->model.writes || other->model.writes) &&
           affine_may_meet(&one->model, &other->model);
}

static void follow_inner_loops(const struct nest *nest, enum direction direction,
                               GHashTable *reached)
{
    const bool forward = direction == FORWARD;
    for (EACH_ITEM(const struct nest_access, from, nest->accesses))
        for (EACH_ITEM(const struct nest_access, to, nest->accesses))
            if ((forward ? precedes(from, to) : precedes(to, from)) &&
                g_hash_table_contains(reached, from->site))
                sites_reach_more(nest, to->site, direction, reached);
}

/* A load belongs to the first store to an array that it feeds. */
static const struct site *statement_of(const struct nest *nest, const struct site *load)
{
    g_autoptr(GHashTable) fed = sites_reached(nest, load, FORWARD);
    const struct site *first = NULL;
    for (EACH_ITEM(const struct nest_access, access, nest->accesses)) {
        const struct site *site = access->site;
        if (access->model.writes && !access->is_fixed && site->region == load->region &&
            site->order >= load->order && g_hash_table_contains(fed, site) &&
            (!first || site->order < first->order))
            first = site;
    }
    return first ? first : load;
}

/* As `sites_reached`, and also by the dependences that were derived. */
static GHashTable *ordered_with(const struct nest *nest, const struct site *start,
                                enum direction direction)
{
    const bool forward = direction == FORWARD;
    GHashTable *reached = sites_reached(nest, start, direction);
    for (guint before = 0; before != g_hash_table_size(reached);) {
        before = g_hash_table_size(reached);
        follow_inner_loops(nest, direction, reached);
        for (EACH_ITEM(const struct dependence, dependence, nest->dependences)) {
            const struct site *earlier = dependence->kind == DEPENDENCE_ANTI
                                             ? statement_of(nest, dependence->earlier)
                                             : dependence->earlier;
            const struct site *to = forward ? dependence->later : earlier;
            if (g_hash_table_contains(reached, forward ? earlier : dependence->later))
                sites_reach_more(nest, to, direction, reached);
        }
    }
    return reached;
}

/* A statement is a store to an array, or a reduction. Those on one cycle must stay together. */
static enum legality judge_fission(const struct nest *nest)
{
    g_autoptr(GPtrArray) statements = g_ptr_array_new();
    for (EACH_ITEM(const struct nest_access, access, nest->accesses))
        if (access->model.writes && !access->is_fixed)
            g_ptr_array_add(statements, (gpointer)access->site);
    for (EACH_ITEM(const struct dependence, dependence, nest->dependences))
        if (dependence->role == ROLE_REDUCTION &&
            !g_ptr_array_find(statements, dependence->earlier, NULL))
            g_ptr_array_add(statements, (gpointer)dependence->earlier);
    if (statements->len < 2)
        return NOT_APPLICABLE;
    g_autoptr(GHashTable) after = ordered_with(nest, statements->pdata[0], FORWARD);
    g_autoptr(GHashTable) before = ordered_with(nest, statements->pdata[0], BACKWARD);
    for (guint i = 1; i < statements->len; i++)
        if (!g_hash_table_contains(after, statements->pdata[i]) ||
            !g_hash_table_contains(before, statements->pdata[i]))
            return stores_unevenly(nest) ? NOT_KNOWN : LEGAL;
    return ILLEGAL;
}

struct judgement judgement_of(const struct nest *nest)
{
    struct judgement judgement = {.fission = judge_fission(nest)};
    enum role worst = ROLE_NONE;
    for (EACH_ITEM(const struct dependence, dependence, nest->dependences))
        worst = MAX(worst, dependence->role);
    if (worst == ROLE_BINDING)
        judgement.overlap = overlap_of(nest);
    else if (2 * nest->region->system_calls > (uint64_t)nest->visit->iterations)
        judgement.overlap = OVERLAP_OUTPUT;
    judgement.class = judgement.overlap != OVERLAP_NONE ? CLASS_PIPELINE
                      : worst == ROLE_BINDING           ? CLASS_SERIAL
                      : worst == ROLE_PREDICTABLE       ? CLASS_PREDICTABLE
                      : worst == ROLE_REDUCTION         ? CLASS_REDUCTION
                                                        : CLASS_INDEPENDENT;
    judge_reordering(nest, &judgement);
    return judgement;
}
