/* tools/views/news.h - picks the few moments that tell a run in short: each thing's first time. */
#ifndef ASCVM_TOOLS_VIEWS_NEWS_H
#define ASCVM_TOOLS_VIEWS_NEWS_H

#include "tools/views/story.h"

enum { MAX_NEWS = 40 };

/* Starts as zeros. */
struct news {
    unsigned count;
    bool has_surveyed, has_memoized;
    struct told {
        uint32_t kinds, causes; /* sets */
        uint32_t roles[SUBJECT_WORDS];
        unsigned count;
        bool awaits_job; /* a rule is new, so its first guess is news too */
    } loops[MAX_SUBJECTS];
};

/* True at most MAX_NEWS times, and then for the end. */
bool news_takes(struct news *news, const struct moment *moment);

#endif
