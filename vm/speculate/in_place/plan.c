#include "vm/speculate/in_place/plan.h"

#include "state/ranges.h"

enum {
    SAMPLES = 2,
    MAX_PERIODS = 8,
    SHORTEST_RUN = 4,  /* iterations before a barrier, for a loop to count as parallel */
    SCRATCH_GAP = 256, /* bytes between scratch areas that are taken as one */
    ADDRESS_BITS = 48,
};

#define FURTHEST_BARRIER BIT(32)
#define REGION_BYTES BIT(32)

/* Sites whose writes touch, such as a vector loop and its tail, write one array. */
struct writer {
    struct range hulls[SAMPLES];   /* empty if it did not write in that iteration */
    struct range reaches[SAMPLES]; /* the same, with what a rough sample may have missed */
    bool is_rough;
    gpointer widest_site;  /* its key */
    uint64_t widest;       /* the size of its own hull */
    struct writer *leader; /* of its group, or NULL if it leads */
};

struct planning {
    GArray *const *samples;
    GHashTable *by_site;
    GPtrArray *writers;
    struct plan *plan;
};

static const struct need *needs_of(const GArray *sample)
{
    return (const struct need *)(void *)sample->data;
}

/* A site in a routine such as memcpy may write to the stack and to the heap. */
static gpointer writer_key(const struct need *need)
{
    return GSIZE_TO_POINTER(need->site ^ need->area.hull.start / REGION_BYTES << ADDRESS_BITS);
}

static struct range spanning(struct range a, struct range b)
{
    return range_size(a) == 0   ? b
           : range_size(b) == 0 ? a
                                : (struct range){MIN(a.start, b.start), MAX(a.end, b.end)};
}

static void take_in(struct writer *writer, size_t sample, struct range hull, struct range reach)
{
    writer->hulls[sample] = spanning(writer->hulls[sample], hull);
    writer->reaches[sample] = spanning(writer->reaches[sample], reach);
}

/* A site that is sampled roughly may go on for a while, in the way that it has gone. */
static struct range reach_of(const struct need *need)
{
    const struct range hull = need->area.hull;
    return need->descends ? (struct range){hull.start - MIN(hull.start, need->reach), hull.end}
                          : (struct range){hull.start, hull.end + need->reach};
}

static struct writer *leader_of(struct writer *writer)
{
    while (writer->leader)
        writer = writer->leader;
    return writer;
}

static struct writer *group_of(const struct planning *planning, const struct need *need)
{
    return need->writes ? leader_of(g_hash_table_lookup(planning->by_site, writer_key(need)))
                        : NULL;
}

static void list_writers(struct planning *planning, size_t sample)
{
    for (guint i = 0; i < planning->samples[sample]->len; i++) {
        const struct need *need = &needs_of(planning->samples[sample])[i];
        if (!need->writes)
            continue;
        struct writer *writer = g_hash_table_lookup(planning->by_site, writer_key(need));
        if (!writer) {
            g_ptr_array_add(planning->writers, writer = g_new0(struct writer, 1));
            g_hash_table_insert(planning->by_site, writer_key(need), writer);
        }
        take_in(writer, sample, need->area.hull, reach_of(need));
        writer->is_rough |= need->reach != 0;
        writer->widest_site = writer_key(need);
        writer->widest = range_size(writer->hulls[sample]);
    }
}

static int by_start(gconstpointer first, gconstpointer second, gpointer sample)
{
    return compare_addresses(&(*(struct writer *const *)first)->hulls[GPOINTER_TO_SIZE(sample)],
                             &(*(struct writer *const *)second)->hulls[GPOINTER_TO_SIZE(sample)]);
}

static void group_writers(struct planning *planning, size_t sample)
{
    struct writer *last = NULL;
    g_ptr_array_sort_with_data(planning->writers, by_start, GSIZE_TO_POINTER(sample));
    for (guint i = 0; i < planning->writers->len; i++) {
        struct writer *writer = planning->writers->pdata[i];
        if (writer->leader || range_size(writer->hulls[sample]) == 0)
            continue;
        if (!last || writer->hulls[sample].start > last->hulls[sample].end) {
            last = writer;
            continue;
        }
        writer->leader = last;
        last->is_rough |= writer->is_rough;
        last->widest_site = writer->widest > last->widest ? writer->widest_site : last->widest_site;
        last->widest = MAX(last->widest, writer->widest);
        for (size_t each = 0; each < SAMPLES; each++)
            take_in(last, each, writer->hulls[each], writer->reaches[each]);
    }
}

/* The one of the least size that is `value` modulo `period`. */
static int64_t nearest(int64_t value, uint64_t period)
{
    const int64_t rest = (value % (int64_t)period + (int64_t)period) % (int64_t)period;
    return rest > (int64_t)period / 2 ? rest - (int64_t)period : rest;
}

/* The stripes of that period which hold a group's writes; or its hull. */
static struct area stripes_of(const struct planning *planning, const struct writer *group,
                              size_t sample, uint64_t period)
{
    const struct range hull = group->hulls[sample];
    int64_t low = 0;
    int64_t high = 0;
    for (guint i = 0; i < planning->samples[sample]->len; i++) {
        const struct need *need = &needs_of(planning->samples[sample])[i];
        if (group_of(planning, need) != group)
            continue;
        const struct area part = area_in_period(need->area, period);
        if (part.period == 0)
            return area_of(hull);
        const int64_t offset = nearest((int64_t)(part.origin - hull.start), period);
        low = MIN(low, offset);
        high = MAX(high, offset + (int64_t)part.width);
    }
    return area_striped(hull, period, (int64_t)hull.start + low, (uint64_t)(high - low));
}

static void offer_period(uint64_t periods[MAX_PERIODS], uint64_t period)
{
    size_t i = 0;
    while (i < MAX_PERIODS && periods[i] != 0 && periods[i] != period)
        i++;
    if (i < MAX_PERIODS)
        periods[i] = period;
}

/* Iterations whose hulls overlap may own columns. The period is then the stride of a walk, or the
 * distance between two accesses of a site. */
static bool find_stripes(const struct planning *planning, const struct writer *group,
                         struct sweep *sweep)
{
    uint64_t periods[MAX_PERIODS] = {0};
    g_autoptr(GHashTable) latest = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < planning->samples[0]->len; i++) {
        const struct need *need = &needs_of(planning->samples[0])[i];
        const struct need *before = g_hash_table_lookup(latest, GSIZE_TO_POINTER(need->site));
        if (group_of(planning, need) != group)
            continue;
        const int64_t jump =
            before ? (int64_t)(need->area.hull.start - before->area.hull.start) : 0;
        offer_period(periods, need->area.period);
        offer_period(periods, need->reach == 0 ? (uint64_t)ABS(jump) : 0);
        g_hash_table_insert(latest, GSIZE_TO_POINTER(need->site), (gpointer)need);
    }
    for (size_t i = 0; i < MAX_PERIODS && periods[i] != 0; i++) {
        const struct area first = stripes_of(planning, group, 0, periods[i]);
        const struct area second = stripes_of(planning, group, 1, periods[i]);
        if (first.period == 0 || second.period == 0 || areas_overlap(first, second) ||
            (sweep->area.period != 0 && sweep->area.period < first.period))
            continue;
        sweep->area = first;
        sweep->area.hull = group->reaches[0];
        sweep->phase_step = nearest((int64_t)(second.origin - first.origin), first.period);
        /* A rough sample has seen only the first columns of a stripe. */
        const uint64_t unseen =
            group->is_rough ? MAX((uint64_t)ABS(sweep->phase_step), first.width) - first.width : 0;
        sweep->area.width += unseen;
        sweep->area.hull.end += group->is_rough ? sweep->area.width : 0;
    }
    return sweep->area.period != 0;
}

static uint64_t barrier_of(const struct planning *planning, const struct sweep *sweep)
{
    uint64_t barrier = FURTHEST_BARRIER;
    struct area path = sweep_area(sweep, SAMPLES, barrier);
    for (size_t sample = 0; sample < SAMPLES; sample++) {
        const struct area other = sweep_area(sweep, 1 - sample, 2 - sample);
        for (guint i = 0; i < planning->samples[sample]->len; i++) {
            const struct area used = needs_of(planning->samples[sample])[i].area;
            if (areas_overlap(other, used))
                return 0;
            if (!areas_overlap(path, used))
                continue;
            /* The path is clear up to `clear`, and not up to `barrier`. */
            uint64_t clear = SAMPLES;
            while (clear + 1 < barrier) {
                const uint64_t middle = clear + (barrier - clear) / 2;
                *(areas_overlap(sweep_area(sweep, SAMPLES, middle), used) ? &barrier : &clear) =
                    middle;
            }
            barrier = clear;
            path = sweep_area(sweep, SAMPLES, barrier);
        }
    }
    return barrier;
}

/* An iteration that writes a part of its step, such as one field, need not own the rest. */
static uint64_t narrow_if_better(const struct planning *planning, struct sweep *sweep)
{
    const uint64_t step = (uint64_t)ABS(sweep->start_step);
    const uint64_t width = range_size(sweep->area.hull);
    const uint64_t barrier = barrier_of(planning, sweep);
    if (sweep->area.period != 0 || sweep->start_step != sweep->end_step || width >= step)
        return barrier;
    struct sweep narrow = *sweep;
    narrow.area = area_striped(sweep->area.hull, step, (int64_t)sweep->area.hull.start, width);
    const uint64_t narrow_barrier = barrier_of(planning, &narrow);
    if (2 * width > step && narrow_barrier / 2 <= barrier)
        return barrier;
    *sweep = narrow;
    return narrow_barrier;
}

static struct sweep sweep_of(const struct planning *planning, const struct writer *group)
{
    const struct range *hulls = group->hulls;
    struct sweep sweep = {.area = area_of(hulls[range_size(hulls[0]) == 0]), .is_scratch = true};
    if (range_size(hulls[0]) == 0 || range_size(hulls[1]) == 0)
        return sweep;
    const bool start_is_rough = group->reaches[0].start < hulls[0].start;
    const bool end_is_rough =
        group->reaches[0].end > hulls[0].end || (group->is_rough && !start_is_rough);
    sweep.start_step = (int64_t)(hulls[1].start - hulls[0].start);
    sweep.end_step = end_is_rough ? sweep.start_step : (int64_t)(hulls[1].end - hulls[0].end);
    sweep.start_step = start_is_rough ? sweep.end_step : sweep.start_step;
    if (!ranges_overlap(hulls[0], hulls[1])) {
        sweep.is_scratch = false;
        if (end_is_rough)
            sweep.area.hull.end = hulls[0].start + (uint64_t)ABS(sweep.start_step);
        else if (start_is_rough)
            sweep.area.hull.start = hulls[0].end - (uint64_t)ABS(sweep.end_step);
    } else if (sweep.start_step != 0 && find_stripes(planning, group, &sweep)) {
        sweep.is_scratch = false;
    } else {
        sweep.area.hull = group->reaches[0];
    }
    return sweep;
}

bool plan_add_scratch(struct plan *plan, struct area area)
{
    struct grants *grants = &plan->grants;
    const struct range near = {area.hull.start - MIN(area.hull.start, SCRATCH_GAP),
                               area.hull.end + SCRATCH_GAP};
    for (struct sweep *sweep = grants->sweeps; sweep < grants->sweeps + grants->count; sweep++) {
        struct range *hull = &sweep->area.hull;
        if (sweep->is_scratch && sweep->start_step == 0 && sweep->end_step == 0 &&
            ranges_overlap(*hull, near)) {
            *hull = spanning(*hull, area.hull);
            return true;
        }
    }
    if (grants->count < MAX_SWEEPS)
        grants->sweeps[grants->count++] =
            (struct sweep){.area = area_of(area.hull), .is_scratch = true};
    return grants->count < MAX_SWEEPS;
}

/* The first bytes that its widest site writes tell for the whole group. There the samples are
 * exact, and the books of an allocator lie elsewhere. */
static bool is_carried(GArray *const samples[SAMPLES], const struct writer *group)
{
    const struct need *written = needs_of(samples[0]);
    const struct need *const end = written + samples[0]->len;
    while (written < end && (writer_key(written) != group->widest_site || !written->writes))
        written++;
    for (guint i = 0; written < end && i < samples[1]->len; i++)
        if (areas_overlap(needs_of(samples[1])[i].area, written->area))
            return needs_of(samples[1])[i].reads;
    return false;
}

static void add_sweep(struct planning *planning, const struct writer *group)
{
    struct plan *plan = planning->plan;
    struct sweep sweep = sweep_of(planning, group);
    if (!sweep.is_scratch) {
        const uint64_t barrier = narrow_if_better(planning, &sweep);
        plan->barrier = MIN(plan->barrier, barrier);
    }
    if (is_carried(planning->samples, group))
        plan->carried_bytes += area_bytes(sweep.area);
    *(sweep.is_scratch ? &plan->scratch_bytes : &plan->swept_bytes) += area_bytes(sweep.area);
    if (sweep.is_scratch && sweep.start_step == 0 && sweep.end_step == 0)
        plan_add_scratch(plan, sweep.area);
    else if (plan->grants.count < MAX_SWEEPS)
        plan->grants.sweeps[plan->grants.count++] = sweep;
}

bool plan_from_samples(struct plan *plan, GArray *const samples[SAMPLES])
{
    g_autoptr(GHashTable) by_site = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) writers = g_ptr_array_new_with_free_func(g_free);
    struct planning planning = {samples, by_site, writers, plan};
    plan->grants.count = plan->swept_bytes = plan->scratch_bytes = plan->carried_bytes = 0;
    plan->barrier = FURTHEST_BARRIER;
    for (size_t sample = 0; sample < SAMPLES; sample++)
        list_writers(&planning, sample);
    for (size_t sample = 0; sample < SAMPLES; sample++)
        group_writers(&planning, sample);
    for (guint i = 0; i < writers->len; i++)
        if (!((struct writer *)writers->pdata[i])->leader)
            add_sweep(&planning, writers->pdata[i]);
    return plan->barrier >= SHORTEST_RUN && plan->grants.count < MAX_SWEEPS;
}

uint64_t sample_written_bytes(const GArray *sample)
{
    g_autoptr(GArray) hulls = ranges_create();
    uint64_t bytes = 0;
    for (guint i = 0; i < sample->len; i++) {
        const struct need *need = &needs_of(sample)[i];
        if (need->writes && need->area.period != 0)
            bytes += range_size(need->area.hull) / MAX(need->area.period, LINE_BYTES) * LINE_BYTES;
        else if (need->writes)
            ranges_add(hulls, reach_of(need));
    }
    for (guint i = 0; i < hulls->len; i++)
        bytes += MAX(range_size(ranges_items(hulls)[i]), LINE_BYTES);
    return bytes;
}
