/* tools/views/moment.h - one thing that happened in a run, as plain data that a view may keep. */
#ifndef ASCVM_TOOLS_VIEWS_MOMENT_H
#define ASCVM_TOOLS_VIEWS_MOMENT_H

#include "tools/views/subject.h"
#include "vm/speculate/events.h"

enum moment_kind {
    MOMENT_RAN, /* the main run executed `instructions` in the `duration` from `start` */
    MOMENT_SURVEY,
    MOMENT_ADOPTED, /* an iteration takes about `instructions`; a unit has `iterations` */
    MOMENT_OBSERVED,
    MOMENT_JOB_OUT,
    MOMENT_JOB_DONE,
    MOMENT_CHECK, /* the main run is where the worker began */
    MOMENT_HIT,   /* without a subject, a repeated call was skipped */
    MOMENT_MISS,
    MOMENT_JOB_ENDS, /* with `fate`; it was given out at `start`, and ran for `duration` */
    MOMENT_RELEASED,
    MOMENT_OUTPUT,
    MOMENT_END,
    MOMENT_KINDS
};

enum fate { FATE_HIT, FATE_MISS, FATE_DROPPED, FATES };

struct seen_word {
    struct inspected_word about;
    uint64_t actual;
    uint64_t guess;
    uint64_t guessed; /* the bits for which there is a guess */
};

static inline uint64_t wrong_bits(const struct seen_word *word)
{
    return (word->actual ^ word->guess) & word->guessed;
}

/* Up to this moment. */
struct totals {
    uint64_t time; /* nanoseconds since the start: the host's, or simulated ones */
    struct tally tally;
    unsigned workers; /* those on other machines count from their first job */
    uint64_t jobs;
    uint64_t bits_checked, bits_right;
    uint64_t cache_bytes;
    double speedup; /* estimated from the main run's speed, or simulated */
};

struct moment {
    enum moment_kind kind;
    struct totals totals;
    struct subject *subject; /* NULL outside a loop; lasts as long as the story */
    uint64_t position;       /* the loop's iterations since it was adopted */
    uint64_t main_position;  /* the same count, where the main run was last seen */
    uint64_t iterations, instructions;
    uint64_t start, duration;
    uint64_t observations; /* since the loop was adopted */
    unsigned worker;
    enum fate fate;
    enum miss_cause cause;
    unsigned culprit;   /* the word that caused a miss, or SUBJECT_WORDS */
    bool is_open_ended; /* the job goes on until the main run arrives */
    bool is_in_place;   /* it writes straight to the main run's memory */
    bool failed;        /* for a release */
    bool is_first_call; /* a call's hit was on its own result, which a worker has just made */
    /* In the subject's order. Only observations, jobs going out, checks and their outcomes have
     * any. */
    unsigned word_count;
    struct seen_word words[SUBJECT_WORDS];
    /* These are borrowed for the length of the call. */
    const struct learner_scores *scores;
    const uint8_t *output;
    size_t output_size;
};

/* Fills in the words of its subject, with their actual values. The other two then add guesses. */
void moment_see_words(struct moment *moment, const struct state *state);
void moment_see_guesses(struct moment *moment, const struct job *job);
/* An entry's conditions are what the worker assumed, after any run-in or slice. */
void moment_see_conditions(struct moment *moment, const struct entry *entry);

#endif
