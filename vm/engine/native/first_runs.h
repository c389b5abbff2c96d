/* vm/engine/native/first_runs.h - tells the tracker of each version that a segment runs, in order.
 *
 * Usually every version starts a segment armed. That is free from its second run on, but arming
 * rewrites code. Where segments are short and run many versions, each *polls* instead: it jumps
 * through a pointer, which at first leads to a stub that logs it.
 */
#ifndef ASCVM_VM_ENGINE_NATIVE_FIRST_RUNS_H
#define ASCVM_VM_ENGINE_NATIVE_FIRST_RUNS_H

#include "vm/engine/native/translator.h"

struct first_runs {
    struct translator *translator;
    GHashTable *disarmed; /* versions */
    uint32_t noted;       /* records in the log of polls */
    int64_t regret;       /* what the other way would have saved lately, in instructions */
};

void first_runs_open(struct first_runs *runs, struct translator *translator);
void first_runs_close(struct first_runs *runs);

/* After a segment of that length. True if it has changed the way, and the translations must go. */
bool first_runs_choose_way(struct first_runs *runs, uint64_t instructions);
void first_runs_begin_segment(struct first_runs *runs);

/* An armed version is about to run. */
void first_runs_note_armed(struct first_runs *runs, struct version *version);
/* After each exit from translated code. */
void first_runs_note_polls(struct first_runs *runs);

/* Before those translations are dropped, or all of them. */
void first_runs_forget(struct first_runs *runs, struct range range);
void first_runs_clear(struct first_runs *runs);

#endif
