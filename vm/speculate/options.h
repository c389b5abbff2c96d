/* vm/speculate/options.h - what the user can say about speculation. None of it can change a run. */
#ifndef ASCVM_VM_SPECULATE_OPTIONS_H
#define ASCVM_VM_SPECULATE_OPTIONS_H

#include "learners/predictor.h"
#include "learners/trained_model.h"
#include "vm/engine/engine.h"
#include "vm/speculate/events.h"
#include "vm/speculate/policy/policy.h"

enum { MAX_WORKERS = 256, MAX_SIMULATED_CORES = 1 << 16 };

struct speculation_options {
    struct engine_config engine;
    unsigned workers;
    uint64_t cache_bytes;
    struct learner_set learners;
    guest_addr at;                       /* 0 leaves the choice to the recognizer */
    uint64_t period;                     /* 0 leaves it to the scheduler */
    const struct trained_model *trained; /* may be NULL */
    bool simulates;                      /* the workers are cores in virtual time */
    const struct policy *policy;
    struct tuning tuning;
    struct costs costs;
    bool unmasked, unstitched, never_in_place; /* ablations */
    struct event_listener listener;            /* `hear` may be NULL */
    struct store *store;                       /* the cache that outlives the run, or NULL */
    bool verify;
    /* Jobs are waited for, and time is virtual, so that hits do not depend on timing. */
    bool lockstep;
};

/* True if the user wants hits, whatever time they take. */
static inline bool speculation_is_patient(const struct speculation_options *options)
{
    return options->lockstep || options->verify || options->at ||
           options->learners.members != learner_set_default().members;
}

#endif
