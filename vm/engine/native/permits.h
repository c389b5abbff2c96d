/* vm/engine/native/permits.h - what checked code knows of its claims (in_place/claims.h).
 *
 * Code that runs while segments are in place is translated apart, once for each loop: its *region*.
 * Every access in it is checked against a *permit*, which holds the values of the address's
 * registers for which the access is claimed. Accesses of a block whose addresses differ only by
 * constants share one. A counted loop checks all its walks at its head, and its body then runs
 * *covered*, without checks.
 *
 * A worker's private accesses have their shadow checked instead, until its scratch is settled
 * (tracker.h). From then on it runs in a second region, where those have permits too.
 */
#ifndef ASCVM_VM_ENGINE_NATIVE_PERMITS_H
#define ASCVM_VM_ENGINE_NATIVE_PERMITS_H

#include "vm/code/counted_loop.h"
#include "vm/engine/in_place/claims.h"

/* `loop` is 0 outside all regions. */
static inline uint32_t region_for(uint32_t loop, bool is_settled)
{
    return 2 * loop + is_settled;
}

static inline bool region_is_settled(uint32_t region)
{
    return region % 2;
}

enum route { ROUTE_NO_PERMIT, ROUTE_IN_PLACE, ROUTE_SETTLED };

/* Without padding, so that it can be hashed. */
struct permitted {
    struct linear_access access;
    struct claim_site site;
    uint32_t walk;  /* its index, in a counted loop */
    uint32_t route; /* enum route */
};

struct permit {
    /* Translated code reads these. Values from `low` to before `end` pass: `size` of them. */
    uint64_t low, end, size;
    /* Failing that, it looks for another stripe: one of `stripe_size` values in each `period`. */
    uint64_t stripes_low, stripes_size, period, stripe_size;

    struct linear value; /* the check leaves out its constant */
    GArray *accesses;    /* whose addresses have its terms; NULL for a guard */
    bool is_open;
};

static inline struct permitted *permit_access(const struct permit *permit, guint index)
{
    return &g_array_index(permit->accesses, struct permitted, index);
}

/* The checks at the head of a counted loop. */
struct hoist {
    struct counted_loop *loop;
    bool is_watched;   /* the arrivals that are left bound it too, so it always asks */
    bool is_abandoned; /* it checks and covers nothing */
    uint64_t serial,
        short_asks; /* how often it has asked for a few iterations, under those claims */
    GPtrArray *permits;
    enum route *routes; /* of each walk. Accesses that go another way are checked in their blocks */
    /* Guards, for what the walks' areas rest on. */
    struct permit *distance, *bound;
    /* With a loaded bound this takes their place. `size` iterations are covered, in which the
     * distance moves by `low`, and the code keeps in `end` where that will be. */
    struct permit *trips;
    struct permit *strides[GPR_COUNT];
};

struct permits {
    struct permit *store; /* within reach of the code */
    uint32_t count;
    GHashTable *by_accesses; /* their bytes before any was made -> permit */
    GPtrArray *all_accesses;
    GHashTable *hoists; /* region and head -> hoist, or NULL where there is no counted loop */
    GPtrArray *all_hoists;
    GHashTable *private_sites; /* a set of regions and addresses */
    GPtrArray *open;
    uint64_t serial; /* of the claims that those rest on */
};

enum { MAX_PERMITS = 1 << 17 };

void permits_open(struct permits *permits, struct permit *store);
void permits_close(struct permits *permits);
/* With all the code that reads them. */
void permits_clear(struct permits *permits);
/* Forgets how its accesses were sorted. Its code must go too. */
void permits_forget_region(struct permits *permits, uint32_t region);
/* Closes those that rest on earlier claims. */
void permits_renew(struct permits *permits, const struct claims *claims);

/* Adds an access of the instruction at `site` to an array of `struct permitted`. False unless its
 * address has the same terms as theirs. */
bool permits_gather(GArray *accesses, uint32_t region, guest_addr site,
                    const struct linear_access *access, enum route route);
struct permit *permits_for(struct permits *permits, GArray *accesses);
/* NULL if there is no counted loop at `head`. `watch` is the region's own head. */
struct hoist *permits_hoist(struct permits *permits, struct code *code, uint32_t region,
                            guest_addr head, guest_addr watch, bool is_worker);

/* How a worker makes an access of the instruction at `site`. */
enum route permits_route(const struct permits *permits, uint32_t region, guest_addr site,
                         const struct linear_access *access);
/* It goes through the worker's private pages from now on. */
void permits_make_private(struct permits *permits, uint32_t region, guest_addr site);

/* For a check that failed, with the guest's registers and the segment's base. */
enum admission permits_admit(struct permits *permits, struct claims *claims, struct permit *permit,
                             const uint64_t gprs[GPR_COUNT], guest_addr base);
struct loop_entry {
    const uint64_t *gprs;
    uint64_t loaded_bound;
    uint64_t arrivals_left;
    bool has_run_out; /* of the iterations that were covered */
};

/* The same at a loop's head. If some walks have turned private or it is abandoned, its code must be
 * translated again. */
enum admission permits_admit_loop(struct permits *permits, struct claims *claims, uint32_t region,
                                  struct hoist *hoist, const struct loop_entry *entry);

/* True if distances other than the admitted one may pass, given that they are whole steps away. */
static inline bool hoist_has_even_steps(const struct hoist *hoist)
{
    const struct linear *step = &hoist->loop->step;
    return linear_gprs(step) == 0 && __builtin_popcountll((uint64_t)ABS(step->constant)) == 1 &&
           ABS(step->constant) <= INT32_MAX;
}

#endif
