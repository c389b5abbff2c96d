/* state/progress.h - a line on the terminal that shows how far a long job has got. */
#ifndef ASCVM_STATE_PROGRESS_H
#define ASCVM_STATE_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    bool enabled;
    bool visible;
    int64_t next_time;
};

/* Shows nothing unless stderr is a terminal, and nothing for the first half second. */
struct progress progress_start(void);
/* Cheap enough to call often. `progress` may be NULL, and `share` runs from 0 to 1. */
void progress_show(struct progress *progress, const char *task, double share);
/* Clears the line. */
void progress_end(struct progress *progress);

#endif
