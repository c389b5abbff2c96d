/* vm/engine/in_place/claims.h - decides on each access while segments run in place.
 *
 * Before an engine touches an area it asks for a *claim*: a larger area, within which it need not
 * ask again. Exactness rests on these rules, for every participant in a wave:
 *
 * - Nobody touches in place what the sweeps give to another's iterations.
 * - A worker writes in place only within its own grant, and logs the old bytes first. It reads no
 *   scratch area in place. All else goes through its private pages, as in any segment.
 * - A write outside all sweeps is a *stray*. An entry holds only if no stray before it, or of its
 * own, lies in what it read in place, and its private bytes lie in no grant but an earlier one.
 */
#ifndef ASCVM_VM_ENGINE_IN_PLACE_CLAIMS_H
#define ASCVM_VM_ENGINE_IN_PLACE_CLAIMS_H

#include "cache/entry.h"
#include "vm/engine/in_place/grants.h"
#include "vm/engine/in_place/undo_log.h"

/* An instruction, or with WALK_SITE in its name a walk of a counted loop, and what it has needed.
 */
struct claim_site {
    uint64_t name;
    uint64_t serial, asks;
    guest_addr first;
    struct range hull;
    uint64_t last_extent; /* of the hull under earlier claims; 0 if it did not move */
};

#define WALK_SITE BIT(63)

struct need {
    struct area area;
    bool writes, reads;
    /* `claims_admit` fills these in. */
    uint64_t site;
    uint64_t reach; /* how far beyond the area it may be claimed */
    bool descends;
};

enum claims_mode {
    CLAIMS_OPEN,     /* no grants are out */
    CLAIMS_SIGNING,  /* the same, and each site's first need goes into `signature` */
    CLAIMS_SAMPLING, /* the same, and all needs go into `sample` */
    CLAIMS_MAIN,
    CLAIMS_WORKER,
};

struct claims {
    enum claims_mode mode;
    uint64_t serial; /* grows when earlier claims end */
    uint64_t asked;  /* how often, in all */
    const struct memory *memory;
    struct claim_site stepped[2]; /* the latest to read and to write */

    size_t own_count, other_count, later_count, scratch_count;
    struct area own[MAX_SWEEPS];
    struct area others[2 * MAX_SWEEPS]; /* the later ones first */
    struct area scratch[MAX_SWEEPS];

    /* The main run's. */
    uint64_t signature;
    GArray *sample;                /* of needs; borrowed */
    size_t most_needs;             /* after which it is open */
    struct areas strays;           /* of the wave so far, those of committed entries too */
    void (*revoke)(void *context); /* undoes every job that is out */
    void *context;

    /* A worker's. */
    struct undo_log *log;
    struct range logged[MAX_SWEEPS]; /* of each own area */
    bool is_misrouted; /* it wrote privately within its grant, so sites must be sorted anew */
};

/* For the first three modes. */
void claims_begin(struct claims *claims, enum claims_mode mode);
/* For the other two. False if a worker's grant is not apart from the rest. */
bool claims_begin_share(struct claims *claims, enum claims_mode mode, const struct grants *grants,
                        struct share share);

enum admission { ADMITTED, ADMITTED_PRIVATELY, REFUSED };

enum admission claims_admit(struct claims *claims, struct claim_site *site, struct need *need,
                            struct area *claim);

/* For a private access, once the scratch is settled. */
enum admission claims_admit_to_scratch(struct claims *claims, const struct need *need,
                                       struct area *claim);

/* True if a worker would be admitted privately. */
bool claims_keep_private(const struct claims *claims, const struct need *need);

/* For the stepper. The main run's access is always made, if need be after all jobs are undone. True
 * if a worker's is to be made in place, at the guest's own address. */
bool claims_admit_step(struct claims *claims, guest_addr site, guest_addr address, size_t size,
                       bool writes);

/* A worker's last check. It also lists the entry's strays in the log. */
bool claims_allow_entry(struct claims *claims, const struct entry *entry);
/* The main run's: false if a stray lies in what the job read in place. Else it takes on the job's
 * strays. */
bool claims_allow_commit(struct claims *claims, const struct undo_log *log);

#endif
