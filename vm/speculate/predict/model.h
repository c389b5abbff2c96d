/* vm/speculate/predict/model.h - what is known about one loop's state: which words change from one
 * *unit* (a fixed number of arrivals) to the next, and how a worker can do without each.
 *
 * It starts from the words that differ between three snapshots, and learns the rest from entries:
 * which words they read, and where they were wrong. A word that cannot be predicted is tried as a
 * fold, then as a replay, then left to a run-in. What remains may be computed by a slice.
 */
#ifndef ASCVM_VM_SPECULATE_PREDICT_MODEL_H
#define ASCVM_VM_SPECULATE_PREDICT_MODEL_H

#include "learners/predictor.h"
#include "learners/trained_model.h"
#include "vm/speculate/policy/record.h"
#include "vm/speculate/predict/snapshot.h"
#include "vm/speculate/workers/job.h"

enum { FIRST_SNAPSHOTS = 3, MAX_CULPRITS = 8 };

struct model;

struct model *model_create(struct learner_set learners, enum effort effort,
                           struct learner_scores *scores);
/* For a new model: takes its words and their predictors, so that one observation is enough. */
void model_use_trained(struct model *model, const struct trained_model *trained);
/* Has the slow learners finish with a word before it is replayed, which may cost more than it
 * gains. */
void model_be_patient(struct model *model);
bool model_is_trained(const struct model *model);
void model_destroy(struct model *model);

/* Records the state at a unit's start. Units increase. `memory` supplies words that the snapshot
 * lacks. Returns true if the loop seems to have started over. */
bool model_observe(struct model *model, uint64_t unit, const struct snapshot *snapshot,
                   const struct state *state);

/* The next observation begins a new visit. */
void model_restart(struct model *model);
/* The loop goes on in another stack frame, `distance` bytes up. */
void model_move_frame(struct model *model, uint64_t distance);
void model_note_hit(struct model *model);

/* Also moves words that have defeated their treatment on to the next. */
struct demands model_demands(struct model *model, bool units_are_short);
/* True if some word that matters has no trusted learner, and more units in a row may find one. */
bool model_has_doubts(const struct model *model);

/* True if each job runs a slice, all the way from the latest unit. */
bool model_uses_slice(const struct model *model);

/* Begins a job that starts at `unit`, which has `period` arrivals. */
void model_fill_job(const struct model *model, uint64_t unit, uint64_t period, struct job *job);
void model_fill_study(const struct model *model, struct job *job);
/* NULL if there will be none. */
void model_adopt_slice(struct model *model, const struct slice *slice);

/* Each returns true if the model changed in a way that may help. `entry` may be NULL. */
bool model_learn_from_result(struct model *model, const struct carry_plan *plan,
                             struct segment_result result, const struct entry *entry);
bool model_learn_from_miss(struct model *model, const struct entry *entry, bool had_run_in,
                           const struct state *state);
/* For words with few values, whose learners are right by luck often enough to be trusted. */
bool model_insist_on_run_in(struct model *model);

/* The cells of memory that tell its entries apart. `cells` has room for 2 * ROW_WORDS. */
size_t model_key_cells(const struct model *model, guest_addr *cells);

struct model_summary {
    uint64_t bits_changed;
    uint64_t bits_predicted;
    uint32_t words_folded;
    uint32_t words_replayed;
    uint32_t words_guarded;
    bool sliced;
    uint32_t culprit_count;
    guest_addr culprits[MAX_CULPRITS]; /* words that were mispredicted, and still may be */
    const char *learners[ROW_WORDS];   /* the champions of changing words, each once; then NULL */
};

struct model_summary model_summarize(const struct model *model);

#endif
