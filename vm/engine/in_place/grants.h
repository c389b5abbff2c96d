/* vm/engine/in_place/grants.h - who may write where, while iterations of a loop run side by side in
 * the main run's own memory.
 *
 * A *sweep* says which area each iteration writes. Whoever runs some iterations is *granted* the
 * sweeps' areas for them, and keeps off those of all other iterations in the wave. Sweeps are only
 * guesses: every access is checked against them (claims.h).
 */
#ifndef ASCVM_VM_ENGINE_IN_PLACE_GRANTS_H
#define ASCVM_VM_ENGINE_IN_PLACE_GRANTS_H

#include "state/area.h"

enum { MAX_SWEEPS = 96 };

struct sweep {
    struct area area;                         /* of iteration 0 */
    int64_t start_step, end_step, phase_step; /* for each iteration */
    uint64_t is_scratch; /* iterations share it, so workers keep what they write there private */
};

/* The area of the iterations from `first` to before `end`. It holds that of any part of them. */
struct area sweep_area(const struct sweep *sweep, uint64_t first, uint64_t end);

/* The wave's iterations, and those of one participant. */
struct share {
    uint64_t first, own_first, own_end, end;
};

struct grants {
    bool is_in_place; /* if not, the rest means nothing */
    bool settles;     /* see `engine_settle_scratch` */
    struct share share;
    uint64_t count;
    struct sweep sweeps[MAX_SWEEPS];
};

/* Only so many of its first bytes need to be copied. */
static inline size_t grants_bytes(const struct grants *grants)
{
    return offsetof(struct grants, sweeps) + grants->count * sizeof(struct sweep);
}

#endif
