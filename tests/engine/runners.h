/* tests/engine/runners.h - runs the same random sequences in every way that ascvm has. */
#ifndef ASCVM_TESTS_ENGINE_RUNNERS_H
#define ASCVM_TESTS_ENGINE_RUNNERS_H

#include "tests/engine/sequences.h"

enum runner {
    ON_HARDWARE,
    ON_STEPPER, /* one instruction at a time */
    ON_STEPPER_IN_BATCHES,
    ON_NATIVE,
    ON_UNICORN,
    TRACKED_NATIVE,
    TRACKED_NATIVE_POLLING, /* after its first few hundred sequences */
    TRACKED_UNICORN,
    TRACKED_UNICORN_WITH_HOOKS,
};

struct ending {
    int signal;
    uint64_t instructions; /* 0 on hardware */
    struct registers registers;
    uint64_t data_hash;
};

struct outcome {
    struct ending ending;

    /* A tracked run's entry is applied to a state that was scrambled wherever the entry does not
     * care. `ending` is what that gives, and `expected` is what executing from there gives. */
    bool has_entry;
    struct ending expected;
    uint64_t read_set_hash;
    uint64_t write_set_hash;
    uint64_t flow_count;
    uint64_t step_count;
    uint64_t guard_count;
    bool folds_extreme;
    bool replays_vector;
    bool replays_upper_half;
    bool replays_pairs;
    bool replays_store;
};

enum course {
    TO_THE_END,
    TO_AN_EXACT_STOP, /* the loop is made endless, and is stopped after a few thousand instructions
                       */
};

/* One outcome for each seed below `count`, from a process of its own. They are never freed. */
const struct outcome *run_sequences(enum runner runner, enum course course, uint32_t count);

#endif
