/* vm/relax/team.h - the two processes that run a relaxed loop, after ALTER.
 *
 * A round's two chunks start from one snapshot, and commit in the order of their iterations. There
 * are two on any machine, since their number decides the result. The first lane leads, and the main
 * run sleeps meanwhile.
 */
#ifndef ASCVM_VM_RELAX_TEAM_H
#define ASCVM_VM_RELAX_TEAM_H

#include "vm/relax/pages.h"

enum relaxed_model {
    MODEL_STALE_READS,  /* chunks conflict if they change the same bytes */
    MODEL_OUT_OF_ORDER, /* and if the second may have read what the first changed */
};

struct stretch {
    struct registers registers; /* at the loop's head */
    uint64_t iterations;        /* of a round; the second chunk stops sooner at the loop's end */
    uint64_t budget;            /* of instructions, for a chunk */
    uint64_t horizon;           /* for them all */
    /* If the round is a whole visit, this many visits may follow one another. Else 0. */
    unsigned visits;
    /* Such a visit is cut into this many rounds, which count as one. With more than one, reads are
     * fresher, but no page can be owned. */
    unsigned parts;
};

enum stretch_end {
    STRETCH_COMMITTED,
    STRETCH_CONFLICT,
    STRETCH_CRASHED,  /* the second chunk faulted, or ran on and on */
    STRETCH_REFUSED,  /* a chunk needed the kernel, or memory that cannot be copied */
    STRETCH_OVERSHOT, /* the loop ended in the first chunk, or the horizon came */
    STRETCH_LACKED_SNAPSHOT,
    STRETCH_ENDS
};

/* Unless it committed, memory is as it was, and only `rounds` and `overhead` mean anything. */
struct stretch_result {
    enum stretch_end end;
    struct registers registers;
    bool left_loop;
    unsigned rounds;     /* that went well */
    uint64_t iterations; /* of the last round */
    uint64_t instructions;
    uint64_t overlapped; /* those of the shorter chunk of each round */
    uint64_t overhead;   /* an estimate in instructions, which does not depend on timing */
};

struct team;

/* Without `spins`, waiting lanes leave their core at once. */
struct team *team_create(struct memory *memory, struct engine_config config,
                         enum relaxed_model model, bool spins, GError **error);
void team_destroy(struct team *team);

/* False if a lane has died, which leaves memory in no state to go on from. */
bool team_run(struct team *team, const struct relaxed_plan *plan, const struct stretch *stretch,
              struct stretch_result *result, GError **error);

#endif
