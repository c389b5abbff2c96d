/* vm/speculate/schedule/memoizer.h - reuses entries where a program repeats a costly call.
 *
 * A survey times one call of each function. A costly one is then watched. When its arguments have
 * been seen before, the call is made tracked, while the main run waits, and its entry serves every
 * later call that meets its conditions. This needs no spare core.
 */
#ifndef ASCVM_VM_SPECULATE_SCHEDULE_MEMOIZER_H
#define ASCVM_VM_SPECULATE_SCHEDULE_MEMOIZER_H

#include "vm/speculate/schedule/scheduler.h"

/* What a stop at a probe costs the engine. */
#define REPORT_COST MICROSECONDS(3)

struct memoizer;

/* Shares the scheduler's cache, pool and tally. */
struct memoizer *memoizer_create(struct scheduler *scheduler);
void memoizer_destroy(struct memoizer *memoizer);

void memoizer_note_call(struct memoizer *memoizer, guest_addr address);
/* `now` is the instruction count. */
void memoizer_survey(struct memoizer *memoizer, uint64_t now);
/* For STOP_PROBE. Returns the instructions skipped, at most `horizon`. */
uint64_t memoizer_report(struct memoizer *memoizer, uint64_t now, uint64_t horizon,
                         bool may_record);

#endif
