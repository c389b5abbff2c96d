#include "vm/engine/in_place/grants.h"

#include <glib.h>

static guest_addr moved(guest_addr address, int64_t step, uint64_t iterations)
{
    const __int128 place = (__int128)address + (__int128)step * iterations;
    return (guest_addr)CLAMP(place, 0, (__int128)GUEST_LIMIT);
}

struct area sweep_area(const struct sweep *sweep, uint64_t first, uint64_t end)
{
    const struct area *area = &sweep->area;
    if (first >= end)
        return area_of((struct range){0, 0});
    const uint64_t last = end - 1;
    struct range hull = {
        moved(area->hull.start, sweep->start_step, sweep->start_step < 0 ? last : first),
        moved(area->hull.end, sweep->end_step, sweep->end_step < 0 ? first : last)};
    hull.end = MAX(hull.start, hull.end);
    const __int128 width = area->width + (__int128)ABS(sweep->phase_step) * (last - first);
    if (width >= area->period)
        return area_of(hull);
    const __int128 origin =
        area->origin + (__int128)sweep->phase_step * (sweep->phase_step < 0 ? last : first);
    return area_striped(hull, area->period, (int64_t)(origin % area->period), (uint64_t)width);
}
