/* vm/speculate/schedule/memoizer.h - reuses entries where a program repeats a costly call.
 *
 * A survey times one call of each function. A costly one is then watched. When its arguments have
 * been seen before, a proxy makes the call, and its entry serves every later call that meets its
 * conditions. This needs no spare core.
 */
#ifndef ASCVM_VM_SPECULATE_SCHEDULE_MEMOIZER_H
#define ASCVM_VM_SPECULATE_SCHEDULE_MEMOIZER_H

#include "vm/speculate/commit/proxy.h"

struct memoizer;

struct memoizer *memoizer_create(struct proxy *proxy);
void memoizer_destroy(struct memoizer *memoizer);

void memoizer_note_call(struct memoizer *memoizer, guest_addr address);
void memoizer_survey(struct memoizer *memoizer);
/* For STOP_PROBE. It may fast-forward the main run. */
void memoizer_report(struct memoizer *memoizer, bool may_skip);

#endif
