/* vm/speculate/predict/inspection.h - what a model makes of its words, for views. Nothing here
 * changes it.
 */
#ifndef ASCVM_VM_SPECULATE_PREDICT_INSPECTION_H
#define ASCVM_VM_SPECULATE_PREDICT_INSPECTION_H

#include "vm/speculate/predict/model.h"

/* How a worker comes by a word's value. */
enum role {
    ROLE_PREDICTED,
    ROLE_UNSOLVED,
    ROLE_FOLDED,
    ROLE_GUARDED,
    ROLE_REPLAYED,
    ROLE_RUN_IN,
    ROLE_TRIED, /* one of the last four, until a hit bears it out; a model never says this */
    ROLE_SLICED,
    ROLE_NEW,     /* too little of it has been seen */
    ROLE_SCRATCH, /* it is written before it is read */
    ROLE_COUNT
};

struct inspected_word {
    guest_addr address;
    const char *learner; /* NULL unless it is predicted */
    uint64_t mask;       /* the half that is read, or all of it */
    enum role role;
    unsigned attempts; /* grows whenever one way to supply it has failed */
};

/* The part of a word's value that matters, which may be a variable in its upper half. */
static inline uint64_t inspected_part(const struct inspected_word *word, uint64_t value)
{
    return (value & word->mask) >> __builtin_ctzll(word->mask);
}

/* Lists the words that it watches, and returns their number. */
size_t model_inspect(const struct model *model, struct inspected_word words[ROW_WORDS]);
/* For a word that it watches no more. */
enum role model_role_of_dropped(const struct model *model, guest_addr address);

/* The word at `address`. False if the guess takes it from the main run. */
bool guess_word(const struct guess *guess, guest_addr address, uint64_t *value);

#endif
