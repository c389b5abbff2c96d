/* vm/engine/segment.h - how a tracked segment starts, and what it finds besides its entry. */
#ifndef ASCVM_VM_ENGINE_SEGMENT_H
#define ASCVM_VM_ENGINE_SEGMENT_H

#include "cache/entry.h"
#include "vm/code/flow.h"

enum { MAX_CARRIED_WORDS = MAX_SOURCES / 2 };

/* A word whose value the segment should carry without depending on it. Its halves are sources
 * 2n and 2n+1. */
struct carried_word {
    guest_addr address; /* in memory, or the start of a general or vector register */
    uint32_t halves;    /* bit 0 for the low cell, bit 1 for the high one */
    uint32_t deferred;  /* log what is done to it, where folding would not do */
};

/* Without padding, so that plans can be compared as bytes. */
struct carry_plan {
    struct carried_word words[MAX_CARRIED_WORDS];
    uint32_t word_count;
    uint32_t fold_counters; /* additions to memory become folds wherever they land */
};

struct segment_start {
    struct sparse guesses; /* memory that is to differ from the main run's */
    const struct carry_plan *plan;
    bool carries_words;  /* false for a segment whose values are wanted, not its entry */
    struct entry *entry; /* where the entry goes */
    size_t entry_capacity;
    bool unmasked; /* every register and guessed line counts as read */
    bool wary;     /* an instruction counts as updating a page however late the page is written */
    bool keeps_flags; /* slower, but it ends just where it stops, and needs no second try */
    bool continues; /* memory is just as the last segment left it, so its private pages can stay */
};

enum segment_outcome {
    SEGMENT_COMPLETE,
    SEGMENT_RETRY,   /* no entry, but the engine has learnt what it lacked */
    SEGMENT_RUINED,  /* a deferred value escaped */
    SEGMENT_STRAYED, /* it ran in place, and its private bytes or its grant lay where they must not
                      */
    SEGMENT_REFUSED, /* it faulted, or did something that a worker cannot track */
};

struct segment_result {
    enum segment_outcome outcome;
    uint32_t escaped; /* sources */
};

#endif
