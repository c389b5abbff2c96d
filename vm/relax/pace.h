/* vm/relax/pace.h - sizes a relaxed loop's next stretch by how the earlier ones went.
 */
#ifndef ASCVM_VM_RELAX_PACE_H
#define ASCVM_VM_RELAX_PACE_H

#include "vm/relax/team.h"

enum { SHORTEST_ROUND = 1 << 15 /* instructions */, LEAST_ROUND_ITERATIONS = 4 };

struct relaxed_loop {
    const struct cycle *cycle;
    struct relaxed_plan *plan; /* NULL until it has been studied */
    bool is_retired;
    unsigned strikes, short_visits, failures;
    uint64_t visit_iterations; /* of its last whole visit; 0 if unknown */
    uint64_t iteration_cost;
    uint64_t rounds_to_sit_out;
    unsigned visits, most_visits; /* in its next stretch */
    int64_t balance;              /* what overlapping has saved, less its overheads */
    int64_t saving;               /* the same, without forgetting */
    uint64_t rounds[STRETCH_ENDS];
    uint64_t instructions; /* in rounds that committed */
};

/* The visit of such a loop that the run is in. */
struct progress_in_loop {
    bool from_start;
    uint64_t iterations;
    uint64_t instructions;
    uint64_t alone_until; /* an iteration */
    uint64_t blind_round;
};

/* Fills in a stretch that has its registers and horizon. False if its iterations should run
 * sequentially. */
bool relaxed_pace_size(struct relaxed_loop *loop, struct progress_in_loop *visit,
                       enum relaxed_model model, struct stretch *stretch);

void relaxed_pace_commit(struct relaxed_loop *loop, struct progress_in_loop *visit,
                         const struct stretch_result *result);
/* False if the failure does not count, since a shorter stretch will be tried. */
bool relaxed_pace_fail(struct relaxed_loop *loop, struct progress_in_loop *visit,
                       const struct stretch *stretch, const struct stretch_result *result);

#endif
