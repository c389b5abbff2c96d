#include "state/area.h"

#include <glib.h>

/* How far `address` lies past the start of a stripe. */
static uint64_t phase_of(const struct area *area, guest_addr address)
{
    return (address + area->period - area->origin) % area->period;
}

struct area area_striped(struct range hull, uint64_t period, int64_t origin, uint64_t width)
{
    if (width >= period)
        return area_of(hull);
    const int64_t rest = origin % (int64_t)period;
    return (struct area){hull, period, (uint64_t)(rest < 0 ? rest + (int64_t)period : rest), width};
}

bool area_of_walk(guest_addr first, uint64_t width, int64_t stride, uint64_t count,
                  struct area *area)
{
    const uint64_t step = stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
    uint64_t reach = 0;
    if (__builtin_mul_overflow(step, count - 1, &reach) || (first | reach | width) >= GUEST_LIMIT)
        return false;
    const guest_addr start = stride < 0 ? first - reach : first;
    *area = area_striped((struct range){start, start + reach + width}, count > 1 ? step : 0,
                         (int64_t)first, width);
    return start < GUEST_LIMIT && area->hull.end <= GUEST_LIMIT;
}

struct area area_in_period(struct area area, uint64_t period)
{
    if (area.period == period)
        return area;
    const uint64_t size = range_size(area.hull);
    if (area.period != 0 && period != 0 && area.period % period == 0 && area.width < size)
        return area_striped(area.hull, period, (int64_t)area.origin, area.width);
    return area_striped(area.hull, period, (int64_t)area.hull.start, size);
}

/* `other` is taken in the period of `area`. */
static bool stripes_are_apart(struct area area, struct area other)
{
    other.hull = range_overlap(area.hull, other.hull);
    other = area_in_period(other, area.period);
    if (other.period == 0)
        return false;
    const uint64_t phase = phase_of(&area, other.origin);
    return phase >= area.width && phase + other.width <= area.period;
}

bool areas_overlap(struct area a, struct area b)
{
    return ranges_overlap(a.hull, b.hull) && range_size(a.hull) > 0 && range_size(b.hull) > 0 &&
           !stripes_are_apart(a, b) && !stripes_are_apart(b, a);
}

/* Both have the same period. False unless the stripes of `whole` hold those of `part`. */
static bool phase_slack(const struct area *whole, const struct area *part, struct slack *slack)
{
    const uint64_t phase = phase_of(whole, part->origin);
    *slack = (struct slack){phase, whole->width - phase - part->width};
    return phase + part->width <= whole->width;
}

bool area_holds(struct area whole, struct area part, struct slack *slack)
{
    struct slack in_stripe = {UINT64_MAX, UINT64_MAX};
    if (part.hull.start < whole.hull.start || part.hull.end > whole.hull.end)
        return false;
    part = area_in_period(part, whole.period);
    if (whole.period != 0 && (part.period == 0 || !phase_slack(&whole, &part, &in_stripe)))
        return false;
    *slack = (struct slack){MIN(part.hull.start - whole.hull.start, in_stripe.below),
                            MIN(whole.hull.end - part.hull.end, in_stripe.above)};
    return true;
}

void area_avoid(struct area *area, struct area other, struct area kept)
{
    if (!areas_overlap(*area, other))
        return;
    if (kept.hull.end <= other.hull.start) {
        area->hull.end = other.hull.start;
        return;
    }
    if (kept.hull.start >= other.hull.end) {
        area->hull.start = other.hull.end;
        return;
    }
    /* It keeps the part of each period around `kept` that `other` leaves free. */
    const struct area own = area_in_period(kept, other.period);
    const struct area gap =
        area_striped(area->hull, other.period, (int64_t)(other.origin + other.width),
                     other.period - other.width);
    struct slack in_gap;
    struct slack in_area = {UINT64_MAX, UINT64_MAX};
    if (own.period == 0 || gap.period == 0 || !phase_slack(&gap, &own, &in_gap) ||
        (area->period != 0 && (area->period != own.period || !phase_slack(area, &own, &in_area)))) {
        *area = kept;
        return;
    }
    const uint64_t below = MIN(in_gap.below, in_area.below);
    *area = area_striped(area->hull, own.period, (int64_t)(own.origin - below),
                         below + own.width + MIN(in_gap.above, in_area.above));
}

bool area_next_piece(struct area area, struct range *piece)
{
    guest_addr start = MAX(piece->end, area.hull.start);
    guest_addr end = area.hull.end;
    if (area.period != 0) {
        const uint64_t phase = phase_of(&area, start);
        start += phase < area.width ? 0 : area.period - phase;
        end = MIN(end, start + area.width - (phase < area.width ? phase : 0));
    }
    *piece = (struct range){start, end};
    return start < end;
}
