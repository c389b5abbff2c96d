/* vm/analysis/nests/nest.h - a loop's accesses as affine functions, and the dependences that it
 * carries. */
#ifndef ASCVM_VM_ANALYSIS_NESTS_NEST_H
#define ASCVM_VM_ANALYSIS_NESTS_NEST_H

#include "vm/analysis/nests/observation.h"

struct nest_access {
    const struct site *site;
    bool is_fixed; /* its address never changes within a visit */
    bool is_affine;
    struct affine_access model; /* `writes` holds either way */
    bool may_be_overwritten;    /* in its range, by a store that is not affine */
};

/* From the harmless to the binding. */
enum role {
    ROLE_NONE, /* a saved register, or a value that could be loaded again */
    ROLE_INDUCTION,
    ROLE_RENAMED, /* anti and output dependences, which private copies remove */
    ROLE_REDUCTION,
    ROLE_PREDICTABLE,
    ROLE_BINDING,
};

struct dependence {
    const struct site *earlier, *later;
    enum dependence_kind kind;
    enum role role;
    unsigned place;     /* through which it reaches `later` */
    guest_addr address; /* in the state: of the scalar, or of some element */
    unsigned bytes;
    bool is_scalar;
    bool is_derived; /* from the affine functions; else it was seen to happen */
    unsigned depth;
    struct span distance[MAX_NEST];

    int64_t stride;           /* of an induction */
    enum operation operation; /* of a reduction; OPERATION_NONE if it only selects */
    bool stood_still;         /* so a minimum may really be a maximum */
    const char *learner;      /* of a predictable value */
};

struct nest {
    const struct region *region;
    const struct visit *visit; /* the one of which most was seen, and to which the models belong */
    GArray *accesses;
    GArray *dependences;
    unsigned lanes;   /* source iterations in one of a vectorized loop; else 1 */
    bool is_complete; /* no dependence between affine accesses was too hard to work out */
};

/* Leaves the roles of flow dependences as ROLE_BINDING. For `effort`, see `affine_dependences`. */
struct nest *nest_create(const struct region *region, uint64_t *effort);
void nest_destroy(struct nest *nest);

/* NULL if the site makes no such access. */
const struct nest_access *nest_access(const struct nest *nest, const struct site *site,
                                      bool writes);

/* The region directly inside the nest's own that holds the site, or NULL. */
const struct region *nest_child(const struct nest *nest, const struct site *site);

/* The clauses of a `for` in which `item` points to each element of a GArray. */
#define EACH_ITEM(type, item, array)                                                               \
    __typeof__(type) *(item) = (void *)(array)->data;                                              \
    (item) && (item) < (__typeof__(type) *)(void *)(array)->data + (array)->len;                   \
    (item)++

#endif
