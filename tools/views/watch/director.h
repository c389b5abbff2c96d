/* tools/views/watch/director.h - cuts a story into frames, one for each phase that a class should
 * see. */
#ifndef ASCVM_TOOLS_VIEWS_WATCH_DIRECTOR_H
#define ASCVM_TOOLS_VIEWS_WATCH_DIRECTOR_H

#include "tools/views/watch/frame.h"

struct director {
    const struct speculation_options *options;
    void (*send)(void *context, const struct frame *frame);
    void *context;

    /* The rest starts as zeros. */
    struct frame frame;
    enum moment_kind gathering; /* a wave's jobs go out, and come back, in one frame each */
    uint64_t gathered;
    uint64_t sent_at;
    const struct subject *listed;
    struct inspected_word known[SUBJECT_WORDS]; /* when the last frame was sent */
};

void director_show(struct director *director, const struct moment *moment);

#endif
