/* vm/analysis/nests/affine.h - affine functions of loop indices, and the dependences between such
 * accesses.
 */
#ifndef ASCVM_VM_ANALYSIS_NESTS_AFFINE_H
#define ASCVM_VM_ANALYSIS_NESTS_AFFINE_H

#include "state/address.h"

#include <glib.h>

enum { MAX_NEST = 8 };

/* Both ends are included. */
struct span {
    int64_t least;
    int64_t most;
};

/* The `first` value replaces what the span held. */
static inline void span_widen(struct span *span, int64_t value, bool first)
{
    *span = first ? (struct span){value, value}
                  : (struct span){MIN(span->least, value), MAX(span->most, value)};
}

/* Indices count iterations from 0, outermost loop first. */
struct affine {
    int64_t constant;
    int64_t slopes[MAX_NEST];
};

struct point {
    int64_t indices[MAX_NEST];
    int64_t value;
};

/* The points are in the order of execution. Each slope comes from the first two points that show
 * it, and all the others check it. False if one disagrees, or there are none. */
bool affine_fit(const struct point *points, size_t count, unsigned depth, struct affine *function);

struct affine_access {
    unsigned depth;
    bool writes;
    int64_t bytes;
    struct affine address;
    struct affine trips[MAX_NEST]; /* of each loop around it, by the indices further out */
    uint64_t order[MAX_NEST];      /* within each loop's body: of the next loop, or of itself */
};

enum dependence_kind { DEPENDENCE_FLOW, DEPENDENCE_ANTI, DEPENDENCE_OUTPUT };

struct affine_dependence {
    size_t earlier, later; /* indices of accesses */
    enum dependence_kind kind;
    unsigned depth; /* the lesser of theirs */
    struct span distance[MAX_NEST];
};

/* The bytes that it may touch. */
struct span affine_extent(const struct affine_access *access);

/* The range test and the GCD test. False proves that the two never touch the same byte. */
bool affine_may_meet(const struct affine_access *a, const struct affine_access *b);

/* Appends the dependences that the outermost loop carries: from each access to the nearest write of
 * its bytes, before it and after it. False if some were too hard to work out. Those that need
 * integer programming draw on `*effort`: one unit for each write and each pair of loop levels. */
bool affine_dependences(const struct affine_access *accesses, size_t count, uint64_t *effort,
                        GArray *dependences);

#endif
