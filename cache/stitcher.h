/* cache/stitcher.h - a thread that stitches entries while the main run goes on. */
#ifndef ASCVM_CACHE_STITCHER_H
#define ASCVM_CACHE_STITCHER_H

#include "cache/entry.h"

struct stitcher;

struct stitcher *stitcher_create(void);
void stitcher_destroy(struct stitcher *stitcher);

/* Takes references of its own. The thread starts on the first call. */
void stitcher_submit(struct stitcher *stitcher, struct entry *first, struct entry *second);
/* A finished entry, now owned by the caller, or NULL. With `wait`, NULL means that no work
 * is left. */
struct entry *stitcher_poll(struct stitcher *stitcher, bool wait);

#endif
