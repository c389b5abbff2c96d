/* vm/analysis/nests/observation.h - what some iterations of a loop nest did: the addresses they
 * used, and which instruction fed which, across which loop.
 *
 * Iterations may be left out between those that are seen. Unlike dependences.h, which serves one
 * loop's slice, it keeps the indices of all enclosing loops.
 */
#ifndef ASCVM_VM_ANALYSIS_NESTS_OBSERVATION_H
#define ASCVM_VM_ANALYSIS_NESTS_OBSERVATION_H

#include "vm/analysis/nests/affine.h"
#include "vm/code/dependences.h"
#include "vm/speculate/recognize/cycles.h"

/* Where a value lies. Registers come first, numbered as by `registers_in`. */
enum { IN_FLAGS = GPR_COUNT + VECTOR_COUNT, IN_X87, IN_MEMORY };

/* A cycle in one calling context. */
struct region {
    const struct cycle *cycle;
    uint64_t context;
    struct region *parent;
    unsigned depth;
    uint64_t order;     /* within its parent's iteration */
    GPtrArray *sites;   /* those of inner regions included */
    GPtrArray *visits;  /* owned */
    GPtrArray *carries; /* owned */
    GHashTable *series; /* state address -> array of `struct sample`, for carried scalars */
    uint64_t observed;  /* iterations */
    uint64_t system_calls;
    bool scatters; /* it stores at uneven addresses */
    bool wanders;  /* it carries a scalar that takes uneven steps */
};

/* One run of a region, from its entry or from where the observation joined it. */
struct visit {
    struct region *region;
    const struct visit *parent;
    int64_t parent_iteration;
    int64_t iterations; /* begun so far, seen or not */
    uint64_t observed;
    uint64_t instructions; /* likewise */
    bool joined;           /* its first iterations were missed */
    bool ended;
};

struct sample {
    const struct visit *visit;
    int64_t iteration;
    uint64_t value;
};

/* An instruction in one region and calling context. */
struct site {
    struct region *region;
    uint64_t context;
    struct instruction instruction;
    uint64_t order; /* within its region's iteration */
    uint64_t count;
    GArray *addresses[2]; /* samples of its loads and its stores; NULL for none */
    unsigned bytes[2];
    GPtrArray *inputs; /* of links, owned */
    GPtrArray *outputs;
    const struct site *updated; /* the load whose location it stores to, if it always does */
    uint64_t gpr[GPR_COUNT];    /* after its latest execution */
};

/* A value that went from one iteration of a region to a later one. */
struct carry {
    const struct link *link;
    guest_addr address; /* in the state, of the latest */
    unsigned bytes;
    struct span distance[2]; /* the second is in the next loop inward, if both ends lie in one */
    bool has_inner;
    bool spans_gap; /* it was seen only across unseen iterations, so the distance is a bound */
};

struct link {
    struct site *writer;
    struct site *reader;
    unsigned place;
    unsigned depth; /* of the innermost region in one visit of which both have run */
    struct carry *carries[MAX_NEST];
};

struct observation;

struct observation *observation_create(const struct state *state);
void observation_destroy(struct observation *observation);

/* The visit is the innermost until it is left. There may be MAX_NEST at once. */
struct visit *observation_enter(struct observation *observation, const struct cycle *cycle,
                                uint64_t context);
void observation_leave(struct observation *observation);
/* The innermost visit begins an iteration that will be seen. */
void observation_iterate(struct observation *observation);
/* Iterations of the innermost visit are about to be left out. Forgets the definitions of registers
 * that they would make wrong. */
void observation_skip(struct observation *observation, bool at_head);
void observation_add(struct observation *observation, const struct execution *execution,
                     uint64_t context);

/* The region of this cycle of which most was seen, or NULL. */
const struct region *observation_region(const struct observation *observation,
                                        const struct cycle *cycle);

/* The state address of a register. */
guest_addr place_address(unsigned place);

#endif
