/* state/area.h - sets of addresses that a loop nest covers: a range, or equal stripes of one.
 *
 * Stripes describe some columns of a matrix, some planes' worth of rows, or one field of an array
 * of structures.
 */
#ifndef ASCVM_STATE_AREA_H
#define ASCVM_STATE_AREA_H

#include "state/address.h"

/* The addresses in `hull` for which (address - origin) modulo `period` is below `width`. */
struct area {
    struct range hull;
    uint64_t period; /* 0 for all of the hull */
    uint64_t origin; /* below the period */
    uint64_t width;
};

static inline struct area area_of(struct range range)
{
    return (struct area){.hull = range};
}

static inline uint64_t area_bytes(struct area area)
{
    const uint64_t size = range_size(area.hull);
    return area.period == 0 ? size : (size + area.period - 1) / area.period * area.width;
}

/* Stripes that fill their period are none. `origin` may be any address of a stripe's start. */
struct area area_striped(struct range hull, uint64_t period, int64_t origin, uint64_t width);

/* `count` accesses of `width` bytes, `stride` apart. False if they leave the guest's addresses. */
bool area_of_walk(guest_addr first, uint64_t width, int64_t stride, uint64_t count,
                  struct area *area);

/* An area that holds this one, and has that period or none. */
struct area area_in_period(struct area area, uint64_t period);

/* May be true for two that only interleave. */
bool areas_overlap(struct area a, struct area b);

/* How far `part` can move down and up, and stay within an area. */
struct slack {
    uint64_t below, above;
};

/* False unless it is certain that `whole` holds `part`. */
bool area_holds(struct area whole, struct area part, struct slack *slack);

/* Shrinks `area` until it misses `other` and still holds `kept`, which must miss `other`. */
void area_avoid(struct area *area, struct area other, struct area kept);

/* Moves `piece` on to the area's next run of addresses. Start it empty. */
bool area_next_piece(struct area area, struct range *piece);

#endif
