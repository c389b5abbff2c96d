#include "vm/engine/in_place/claims.h"

#include "state/ranges.h"

#include <xxhash.h>

/* Logged just before they are overwritten, so that both find them in the processor's cache. All of
 * a job's sweeps share this. */
#define LOGGED_AHEAD KIB(256)

enum { GROWTH = 4, EXACT_READS = 16, EXACT_WRITES = 128, ROUGHNESS = 8 };

#define EVERYTHING area_of((struct range){0, GUEST_LIMIT})

void claims_begin(struct claims *claims, enum claims_mode mode)
{
    claims->mode = mode;
    claims->serial++;
    claims->signature = 0;
}

static void add(struct area *list, size_t *count, struct area area)
{
    if (range_size(area.hull) > 0)
        list[(*count)++] = area;
}

static bool any_overlaps(const struct area *list, size_t count, struct area area)
{
    for (size_t i = 0; i < count; i++)
        if (ranges_overlap(list[i].hull, area.hull) && areas_overlap(list[i], area))
            return true;
    return false;
}

/* The index of the first that holds `area`, or `count`. */
static size_t holder_of(const struct area *list, size_t count, struct area area)
{
    size_t index = 0;
    while (index < count && !(list[index].hull.start <= area.hull.start &&
                              area_holds(list[index], area, &(struct slack){0, 0})))
        index++;
    return index;
}

bool claims_begin_share(struct claims *claims, enum claims_mode mode, const struct grants *grants,
                        struct share share)
{
    claims_begin(claims, mode);
    claims->own_count = claims->other_count = claims->scratch_count = 0;
    for (const struct sweep *sweep = grants->sweeps; sweep < grants->sweeps + grants->count;
         sweep++) {
        if (sweep->is_scratch) {
            add(claims->scratch, &claims->scratch_count, sweep_area(sweep, share.first, share.end));
            continue;
        }
        claims->logged[claims->own_count] = (struct range){0, 0};
        add(claims->own, &claims->own_count, sweep_area(sweep, share.own_first, share.own_end));
        add(claims->others, &claims->other_count, sweep_area(sweep, share.own_end, share.end));
    }
    claims->later_count = claims->other_count;
    if (mode == CLAIMS_MAIN)
        return true;

    for (const struct sweep *sweep = grants->sweeps; sweep < grants->sweeps + grants->count;
         sweep++)
        if (!sweep->is_scratch)
            add(claims->others, &claims->other_count,
                sweep_area(sweep, share.first, share.own_first));
    claims->log->reads.count = claims->log->strays.count = 0;
    claims->is_misrouted = false;
    for (size_t i = 0; i < claims->own_count; i++)
        if (any_overlaps(claims->others, claims->other_count, claims->own[i]) ||
            any_overlaps(claims->scratch, claims->scratch_count, claims->own[i]))
            return false;
    for (size_t i = 0; i < claims->scratch_count; i++)
        if (any_overlaps(claims->others, claims->later_count, claims->scratch[i]))
            return false;
    return true;
}

/* Ranges that touch the last one are joined to it. */
static void note(struct areas *areas, struct area area)
{
    struct area *last = areas->count - 1 < MAX_CLAIMS ? &areas->items[areas->count - 1] : NULL;
    if (last && last->period == 0 && area.period == 0 && area.hull.start <= last->hull.end &&
        area.hull.end >= last->hull.start)
        last->hull = (struct range){MIN(last->hull.start, area.hull.start),
                                    MAX(last->hull.end, area.hull.end)};
    else if (areas->count++ < MAX_CLAIMS)
        areas->items[areas->count - 1] = area;
}

static struct area widened(const struct need *need)
{
    const struct range hull = need->area.hull;
    return area_of((struct range){hull.start - MIN(hull.start, need->reach),
                                  MIN(hull.end + need->reach, GUEST_LIMIT)});
}

static void avoid_all(struct area *claim, const struct area *list, size_t count, struct area kept)
{
    for (size_t i = 0; i < count; i++)
        if (ranges_overlap(list[i].hull, claim->hull))
            area_avoid(claim, list[i], kept);
}

static enum admission admit_for_main(struct claims *claims, const struct need *need,
                                     struct area *claim)
{
    if (any_overlaps(claims->others, claims->other_count, need->area))
        return REFUSED;
    const size_t own = holder_of(claims->own, claims->own_count, need->area);
    const size_t scratch = holder_of(claims->scratch, claims->scratch_count, need->area);
    const bool strays =
        need->writes && own == claims->own_count && scratch == claims->scratch_count;
    /* With more strays than can be listed no entry would hold, and each costs a claim. */
    if (strays && claims->strays.count >= MAX_CLAIMS)
        return REFUSED;
    *claim = !need->writes             ? EVERYTHING
             : own < claims->own_count ? claims->own[own]
             : strays                  ? widened(need)
                                       : claims->scratch[scratch];
    avoid_all(claim, claims->others, claims->other_count, need->area);
    if (strays)
        note(&claims->strays, *claim);
    return ADMITTED;
}

/* The part of `range` around `kept` whose pages have these of the flags in `mask`; or empty. */
static struct range pages_around(const struct memory *memory, struct range range, struct range kept,
                                 unsigned mask, unsigned flags)
{
    guest_addr start = page_floor(kept.start);
    guest_addr end = start;
    while (end < range.end && (memory_page_flags(memory, end) & mask) == flags)
        end += PAGE_BYTES;
    while (start > range.start && (memory_page_flags(memory, start - 1) & mask) == flags)
        start -= PAGE_BYTES;
    return end >= kept.end ? range_overlap(range, (struct range){start, end})
                           : (struct range){0, 0};
}

static bool log_part(struct claims *claims, struct area own, struct range part)
{
    own.hull = part;
    return part.start >= part.end || undo_log_save(claims->log, own);
}

/* What has been logged of an area is one range, which grows at either end. */
static enum admission admit_write(struct claims *claims, size_t index, struct range need,
                                  struct area *claim)
{
    const struct area own = claims->own[index];
    struct range *logged = &claims->logged[index];
    const struct range old =
        range_size(*logged) > 0 ? *logged : (struct range){need.start, need.start};
    const uint64_t ahead = LOGGED_AHEAD / claims->own_count;
    struct range wish = old;
    if (need.start < old.start)
        wish.start = need.start - MIN(need.start - own.hull.start, ahead);
    if (need.end > old.end)
        wish.end = need.end + MIN(own.hull.end - need.end, ahead);

    const unsigned mask = PAGE_WRITE | PAGE_EXECUTE | PAGE_SHARED | PAGE_FROZEN;
    if (wish.start < old.start)
        wish.start = pages_around(claims->memory, (struct range){wish.start, old.start},
                                  (struct range){need.start, old.start}, mask, PAGE_WRITE)
                         .start;
    if (wish.end > old.end)
        wish.end = pages_around(claims->memory, (struct range){old.end, wish.end},
                                (struct range){old.end, need.end}, mask, PAGE_WRITE)
                       .end;
    if (wish.start == 0 || wish.end == 0 ||
        !log_part(claims, own, (struct range){wish.start, old.start}) ||
        !log_part(claims, own, (struct range){old.end, wish.end}))
        return REFUSED;
    *claim = own;
    claim->hull = *logged = wish;
    return ADMITTED;
}

static enum admission admit_read(struct claims *claims, const struct need *need, struct area *claim)
{
    struct areas *reads = &claims->log->reads;
    const size_t count = MIN(reads->count, MAX_CLAIMS);
    const size_t known = holder_of(reads->items, count, need->area);
    if (known < count) {
        *claim = reads->items[known];
        return ADMITTED;
    }
    *claim = widened(need);
    avoid_all(claim, claims->others, claims->other_count, need->area);
    avoid_all(claim, claims->scratch, claims->scratch_count, need->area);
    claim->hull = pages_around(claims->memory, claim->hull, need->area.hull,
                               PAGE_READ | PAGE_SHARED, PAGE_READ);
    if (range_size(claim->hull) == 0)
        return REFUSED;
    /* One that it takes in gives up its place, so that the list stays short. */
    for (size_t i = 0; i < count; i++) {
        struct area *old = &reads->items[i];
        if (old->period != claim->period || old->origin != claim->origin ||
            old->width != claim->width || old->hull.start > claim->hull.end ||
            old->hull.end < claim->hull.start)
            continue;
        claim->hull = old->hull = (struct range){MIN(old->hull.start, claim->hull.start),
                                                 MAX(old->hull.end, claim->hull.end)};
        return ADMITTED;
    }
    note(reads, *claim);
    return ADMITTED;
}

bool claims_keep_private(const struct claims *claims, const struct need *need)
{
    return (need->writes || any_overlaps(claims->scratch, claims->scratch_count, need->area)) &&
           !any_overlaps(claims->own, claims->own_count, need->area) &&
           !any_overlaps(claims->others, claims->other_count, need->area);
}

static enum admission admit_for_worker(struct claims *claims, const struct need *need,
                                       struct area *claim)
{
    const size_t own = need->writes ? holder_of(claims->own, claims->own_count, need->area) : 0;
    if (need->writes && own < claims->own_count)
        return admit_write(claims, own, need->area.hull, claim);
    if (!need->writes && !any_overlaps(claims->others, claims->other_count, need->area) &&
        !any_overlaps(claims->scratch, claims->scratch_count, need->area))
        return admit_read(claims, need, claim);
    return claims_keep_private(claims, need) ? ADMITTED_PRIVATELY : REFUSED;
}

static void follow_site(struct claim_site *site, uint64_t serial, struct range hull)
{
    if (site->serial != serial)
        *site = (struct claim_site){
            site->name, serial, 0,
            hull.start, hull,   site->asks > 1 ? range_size(site->hull) : site->last_extent};
    site->hull = (struct range){MIN(site->hull.start, hull.start), MAX(site->hull.end, hull.end)};
    site->asks++;
}

/* A site that has asked often is sampled more roughly, or sampling it would take too long. One that
 * is back at its start is likely to repeat itself. */
static enum admission admit_for_sample(struct claims *claims, const struct claim_site *site,
                                       struct need *need, struct area *claim)
{
    const bool is_rough = site->asks > (need->writes ? EXACT_WRITES : EXACT_READS);
    need->reach = is_rough ? range_size(site->hull) / ROUGHNESS : 0;
    g_array_append_vals(claims->sample, need, 1);
    claims->mode = claims->sample->len < claims->most_needs ? CLAIMS_SAMPLING : CLAIMS_OPEN;
    const bool repeats = site->asks > 1 && need->area.hull.start == site->first;
    *claim = is_rough || repeats
                 ? widened(&(struct need){.area.hull = site->hull, .reach = need->reach})
                 : need->area;
    return ADMITTED;
}

enum admission claims_admit(struct claims *claims, struct claim_site *site, struct need *need,
                            struct area *claim)
{
    follow_site(site, claims->serial, need->area.hull);
    need->site = site->name;
    need->descends = need->area.hull.start < site->first;
    need->reach = MAX(site->asks > 1 ? GROWTH * range_size(site->hull) : 0, site->last_extent);
    claims->asked++;
    *claim = EVERYTHING;
    switch (claims->mode) {
    case CLAIMS_SIGNING:
        claims->signature +=
            site->asks > 1 ? 0 : XXH3_64bits_withSeed(&need->area, sizeof need->area, need->site);
        return ADMITTED;
    case CLAIMS_SAMPLING:
        return admit_for_sample(claims, site, need, claim);
    case CLAIMS_MAIN:
        return admit_for_main(claims, need, claim);
    case CLAIMS_WORKER:
        return admit_for_worker(claims, need, claim);
    default:
        return ADMITTED;
    }
}

enum admission claims_admit_to_scratch(struct claims *claims, const struct need *need,
                                       struct area *claim)
{
    const size_t scratch = holder_of(claims->scratch, claims->scratch_count, need->area);
    claims->asked++;
    if (scratch == claims->scratch_count)
        return REFUSED;
    *claim = claims->scratch[scratch];
    return ADMITTED;
}

bool claims_admit_step(struct claims *claims, guest_addr site, guest_addr address, size_t size,
                       bool writes)
{
    struct need need = {.writes = writes, .reads = !writes};
    struct claim_site *stepped = &claims->stepped[writes];
    struct area claim;
    if (!area_of_walk(address, size, 0, 1, &need.area))
        return false;
    *stepped = stepped->name == site ? *stepped : (struct claim_site){.name = site};
    if (claims->mode == CLAIMS_WORKER)
        return any_overlaps(claims->own, claims->own_count, need.area) &&
               claims_admit(claims, stepped, &need, &claim) == ADMITTED;
    /* Which instructions are stepped depends on where the run stops. */
    if (claims->mode != CLAIMS_SIGNING && claims_admit(claims, stepped, &need, &claim) == REFUSED)
        claims->revoke(claims->context);
    return false;
}

/* For bytes that went through a private page. */
static bool allow_private(struct claims *claims, struct range range, bool writes)
{
    const struct area area = area_of(range);
    if (holder_of(claims->scratch, claims->scratch_count, area) < claims->scratch_count)
        return true;
    if (writes)
        note(&claims->log->strays, area);
    const bool is_own = any_overlaps(claims->own, claims->own_count, area);
    claims->is_misrouted |= is_own;
    return !is_own && !any_overlaps(claims->others, claims->later_count, area);
}

static bool allow_lines(struct claims *claims, struct sparse lines, bool writes)
{
    bool are_allowed = true;
    for (const struct line *line = lines.lines;
         line < lines.lines + lines.count && !is_register_address(line->address); line++) {
        for (uint64_t rest = line->mask; rest != 0;) {
            const uint64_t after = rest + (rest & -rest); /* the lowest run of ones carries out */
            const struct range run = {
                line->address + (uint64_t)__builtin_ctzll(rest),
                line->address + (after == 0 ? LINE_BYTES : (uint64_t)__builtin_ctzll(after))};
            are_allowed &= allow_private(claims, run, writes);
            rest &= after;
        }
    }
    return are_allowed;
}

static bool allow_word(struct claims *claims, guest_addr address, uint64_t width, bool writes)
{
    return is_register_address(address) ||
           allow_private(claims, (struct range){address, address + width}, writes);
}

static bool any_stray_is_read(const struct areas *strays, const struct areas *reads)
{
    if (strays->count > 0 && MAX(strays->count, reads->count) > MAX_CLAIMS)
        return true;
    for (size_t i = 0; i < strays->count; i++)
        if (any_overlaps(reads->items, reads->count, strays->items[i]))
            return true;
    return false;
}

bool claims_allow_entry(struct claims *claims, const struct entry *entry)
{
    const struct entry_parts parts = entry_parts(entry);
    bool is_allowed = allow_lines(claims, parts.equal, false);
    is_allowed &= allow_lines(claims, parts.write, true);
    for (const struct flow *flow = parts.flows; flow < parts.flows + parts.flow_count; flow++)
        is_allowed &= allow_word(claims, flow->source, flow->width, false) &&
                      allow_word(claims, flow->target, flow->width, true);
    for (size_t i = 0; i < parts.guard_count; i++)
        is_allowed &= allow_word(claims, parts.guards[i].address, parts.guards[i].width, false);
    return is_allowed && !any_stray_is_read(&claims->log->strays, &claims->log->reads);
}

bool claims_allow_commit(struct claims *claims, const struct undo_log *log)
{
    if (any_stray_is_read(&claims->strays, &log->reads))
        return false;
    for (size_t i = 0; i < log->strays.count; i++)
        note(&claims->strays, log->strays.items[i]);
    return true;
}
