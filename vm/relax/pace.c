#include "vm/relax/pace.h"

/* Sizes are in instructions. */
enum {
    FIRST_ROUND = 1 << 22, /* of a visit whose length is not known */
    LONGEST_BLIND_ROUND = 1 << 26,
    SHORTEST_PART = 1 << 21,
    LONGEST_ROUND = 1 << 30,
    LONGEST_STRETCH = 1 << 30,
    LARGEST_LOSS = 1 << 29,

    MOST_PARTS = 8,
    FEW_STORED_BYTES = 1 << 16,
    MOST_DOUBLINGS = 20,
    BUDGET_FACTOR = 16, /* a chunk that takes this many times its round's size has gone astray */
};

bool relaxed_pace_size(struct relaxed_loop *loop, struct progress_in_loop *visit,
                       enum relaxed_model model, struct stretch *stretch)
{
    const uint64_t horizon = stretch->horizon;
    const uint64_t cost = loop->iteration_cost;
    const bool is_known = visit->from_start && visit->iterations < loop->visit_iterations;
    const uint64_t left = loop->visit_iterations - visit->iterations;
    /* A visit that soon ends is better measured than guessed at. */
    const bool measures = !is_known && visit->blind_round == 0;
    if (!is_known)
        visit->blind_round = CLAMP(2 * visit->blind_round, FIRST_ROUND, LONGEST_BLIND_ROUND);
    const uint64_t most =
        MAX(MIN(is_known ? LONGEST_ROUND : visit->blind_round << 2 * measures, horizon / 2) / cost,
            LEAST_ROUND_ITERATIONS);

    stretch->iterations = is_known ? MIN(left, most) : most;
    stretch->parts = 1;
    const uint64_t size = stretch->iterations * cost;
    stretch->budget = BUDGET_FACTOR * MAX(size, FIRST_ROUND);
    if (is_known && stretch->iterations == loop->visit_iterations)
        stretch->visits =
            (unsigned)CLAMP(MIN(LONGEST_STRETCH, horizon / 2) / size, 1, loop->visits);
    if (stretch->visits > 0 && model == MODEL_STALE_READS && loop->plan->reads_earlier_stores &&
        loop->plan->stored_bytes * stretch->iterations <= FEW_STORED_BYTES)
        stretch->parts = (unsigned)CLAMP(
            MIN(size / SHORTEST_PART, stretch->iterations / LEAST_ROUND_ITERATIONS), 1, MOST_PARTS);
    if (measures || size < SHORTEST_ROUND || size > horizon ||
        stretch->iterations < LEAST_ROUND_ITERATIONS ||
        stretch->registers.gpr[RSP] != loop->plan->rsp)
        return false;
    if (loop->rounds_to_sit_out > 0) {
        loop->rounds_to_sit_out--;
        return false;
    }
    return true;
}

static void back_off(struct relaxed_loop *loop)
{
    loop->rounds_to_sit_out = low_bits(MIN(2 * loop->failures, MOST_DOUBLINGS));
    loop->failures++;
}

bool relaxed_pace_fail(struct relaxed_loop *loop, struct progress_in_loop *visit,
                       const struct stretch *stretch, const struct stretch_result *result)
{
    if (result->rounds > 0) {
        /* Those that went well are run again. */
        loop->most_visits = MAX(loop->most_visits / 2, 1);
        loop->visits = MIN(result->rounds, stretch->visits / 2);
        if (loop->visits > 0)
            return false;
    }
    loop->visits = 1;
    loop->rounds[result->end]++;
    visit->alone_until = visit->iterations + stretch->iterations;
    back_off(loop);
    return true;
}

void relaxed_pace_commit(struct relaxed_loop *loop, struct progress_in_loop *visit,
                         const struct stretch_result *result)
{
    if (result->rounds > 1)
        visit->iterations = 0;
    visit->iterations += result->iterations;
    visit->instructions += result->instructions;
    loop->iteration_cost = result->instructions / (result->rounds * result->iterations) + 1;
    loop->rounds[STRETCH_COMMITTED] += result->rounds;
    loop->instructions += result->instructions;
    loop->visits = MIN(2 * loop->visits, loop->most_visits);
    const int64_t saving = (int64_t)result->overlapped - (int64_t)result->overhead;
    loop->saving += saving;
    loop->balance = MIN(loop->balance + saving, 0);
    if (loop->balance < -LARGEST_LOSS)
        back_off(loop);
    else
        loop->failures -= loop->failures > 0;
}
