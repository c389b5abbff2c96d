/* state/ranges.h - sets of addresses, as sorted arrays of ranges that do not touch. */
#ifndef ASCVM_STATE_RANGES_H
#define ASCVM_STATE_RANGES_H

#include "state/address.h"

#include <glib.h>

/* An empty set, owned by the caller. */
GArray *ranges_create(void);
void ranges_add(GArray *set, struct range range);
void ranges_remove(GArray *set, struct range range);

static inline struct range *ranges_items(const GArray *set)
{
    return (struct range *)(void *)set->data;
}

/* The index of the first range that ends after `address`, or `count`. */
size_t ranges_search(const struct range *ranges, size_t count, guest_addr address);
bool ranges_intersect(const struct range *ranges, size_t count, struct range range);

#endif
