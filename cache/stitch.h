/* cache/stitch.h - joins two entries that run one after the other. */
#ifndef ASCVM_CACHE_STITCH_H
#define ASCVM_CACHE_STITCH_H

#include "cache/entry.h"

/* A new entry with the effect of `first` and then `second`, or NULL if `second` cannot follow, or
 * needs to know a value that `first` only passes along. Entries that replay are not
 * joined, as that would save nothing. Thread-safe. */
struct entry *entry_stitch(const struct entry *first, const struct entry *second);

#endif
