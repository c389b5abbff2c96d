/* vm/speculate/predict/model_internal.h - the model's insides, shared by model.c and diagnosis.c.
 */
#ifndef ASCVM_VM_SPECULATE_PREDICT_MODEL_INTERNAL_H
#define ASCVM_VM_SPECULATE_PREDICT_MODEL_INTERNAL_H

#include "vm/speculate/predict/model.h"

enum { MAX_RESTLESS_LINES = 40 };
enum { LOW_CELL = 1, HIGH_CELL = 2, BOTH_CELLS = 3 };

/* What has been tried for a word, in order. From TREAT_PREDICT_AGAIN on, a treatment applies only
 * while the predictor does not trust itself with the word. */
enum treatment {
    TREAT_PREDICT,
    TREAT_FOLD,
    TREAT_PREDICT_AGAIN,
    TREAT_DEFER,
    TREAT_DEFER_OTHER_WIDTH,
    TREAT_RUN_IN,
    TREAT_NOTHING_LEFT,
};

struct watched {
    guest_addr address; /* 0 for a free slot */
    enum treatment treatment;
    uint8_t folded;      /* cells */
    uint8_t needed;      /* cells that entries depend on */
    uint8_t troublesome; /* cells that were untrusted when it was first deferred */
    bool mispredicted;
    bool spoilt_by_run_in;
    bool guarded;        /* an entry has had a guard on it */
    int8_t guard_streak; /* hits in a row if positive, misses if negative */
};

struct model {
    struct predictor *predictor;
    struct watched words[ROW_WORDS];
    struct snapshot first[FIRST_SNAPSHOTS - 1];
    unsigned first_count; /* FIRST_SNAPSHOTS once the words have been chosen */
    struct snapshot latest;
    struct row latest_row;
    uint64_t latest_unit;
    uint64_t units_since_news; /* since a word was added or treated anew */
    struct slice *slice;       /* NULL until the loop has been studied */
    /* Memory that changes within an iteration, or that the slice computes. A worker would catch it
     * in mid-change, so it is copied at each unit. */
    GArray *kept_lines;
    GArray *restless; /* the addresses of the first kind */
    bool trained;
    bool patient;
    bool restarting;
    bool settled; /* an entry has shown which words are needed */
    bool fold_counters;
    bool always_runs_in; /* even while every learner is trusted */
    bool runs_in_longer;
    bool hopeless;
    unsigned misses_on_new_memory;
    unsigned strays_in_a_row; /* misses on more cells than can be watched */
    guest_addr stray_culprit; /* a cell too many to watch */
};

static inline unsigned word_index(const struct model *model, const struct watched *word)
{
    return (unsigned)(word - model->words);
}

struct watched *model_find_word(struct model *model, guest_addr address);
/* NULL if the model is full. */
struct watched *model_add_word(struct model *model, guest_addr address);
void model_drop_word(struct model *model, struct watched *word);
/* The cells that matter and that the predictor cannot supply. */
unsigned model_untrusted_cells(const struct model *model, const struct watched *word);
bool model_word_is_at_rest(const struct model *model, const struct watched *word);
bool model_slice_computes(const struct model *model, guest_addr cell);
/* Moves a word on to its next treatment. */
void model_escalate(struct model *model, struct watched *word);

#endif
