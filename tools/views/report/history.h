/* tools/views/report/history.h - what a report keeps of a run. Its size is bounded: as the run
 * grows, each part is thinned out or merged. */
#ifndef ASCVM_TOOLS_VIEWS_REPORT_HISTORY_H
#define ASCVM_TOOLS_VIEWS_REPORT_HISTORY_H

#include "tools/views/news.h"

enum { MAX_WORKER_LANES = 64, LANES = 1 + MAX_WORKER_LANES, MAX_SPANS = 24000, MAX_SAMPLES = 512 };

/* One in `stride` of the items offered, which is at most MAX_SAMPLES. */
struct samples {
    GArray *kept;
    uint64_t offered, stride;
};

struct span {
    uint64_t start, end;
};

struct checkpoint {
    struct totals totals;
    struct learner_scores scores;
};

struct sighting {
    uint64_t time;
    uint64_t values[SUBJECT_WORDS];
    uint64_t wrong[SUBJECT_WORDS]; /* bits that workers got wrong, from here to the next one kept */
    unsigned word_count;
};

struct loop_history {
    struct subject *subject; /* NULL if there is no such loop */
    struct samples sightings;
    uint64_t observations, hits, misses, instructions_skipped;
    uint64_t misses_by_word[SUBJECT_WORDS];
};

struct history {
    unsigned workers_per_lane;

    GArray *spans[LANES][FATES]; /* first the main run's hits and misses, as instants */
    GArray *stretches;           /* in which the main run executed */
    size_t span_count;
    uint64_t grain; /* spans that are closer than this are merged */
    struct samples checkpoints;
    struct loop_history loops[MAX_SUBJECTS];
    struct news news;
    GArray *headlines; /* of moments; the end is the last */
};

struct history *history_create(unsigned workers);
void history_destroy(struct history *history);
void history_add(struct history *history, const struct moment *moment);

#endif
