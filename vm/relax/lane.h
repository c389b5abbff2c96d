/* vm/relax/lane.h - the steps of a round that each of a team's processes carries out.
 */
#ifndef ASCVM_VM_RELAX_LANE_H
#define ASCVM_VM_RELAX_LANE_H

#include "vm/relax/team.h"
#include "vm/speculate/workers/doorbell.h"

#include <sys/types.h>

enum verb {
    BEGIN_STRETCH,
    BEGIN_ROUND,
    JUMP,
    RUN,
    MERGE,
    END_ROUND,
    REST,
};

/* What a lane is to do next, and what came of that. */
struct lane_mailbox {
    struct doorbell asked, answered;
    enum verb verb;
    bool flag; /* BEGIN_STRETCH: reset the pages. END_ROUND: take them over */
    enum page_source source;
    int64_t iterations;
    uint64_t budget;

    struct registers registers;
    struct stop stop; /* with the counts of the whole round */
    uint64_t position;
    struct page_report report;
    bool succeeded;
};

/* Shared by the main run and the lanes. */
struct team {
    struct lane_mailbox mailboxes[LANES];
    struct doorbell started, finished; /* stretches */
    struct relaxed_plan plan;
    struct stretch stretch;
    struct stretch_result result;
    bool resets; /* what the lanes hold is of no more use */

    struct memory *memory;
    struct page_ledger *ledger;
    struct engine_config config;
    enum relaxed_model model;
    bool spins;
    pid_t pids[LANES];
    uint64_t epoch;
};

struct lane {
    struct team *team;
    struct lane_mailbox *mailbox;
    struct state state;
    struct engine *engine;
    struct lane_pages *pages;
    int shunned_core;
};

/* Does what its mailbox asks. */
void lane_perform(struct lane *lane);
/* The life of the second lane, which does that whenever the first asks. */
_Noreturn void lane_follow(struct lane *lane);

/* Waits until `*word` is no longer `old`, however long that takes. */
void lane_await(struct doorbell *bell, uint32_t old, bool spins);

#endif
