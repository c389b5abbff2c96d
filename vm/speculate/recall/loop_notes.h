/* vm/speculate/recall/loop_notes.h - the loops that paid and their models, from one run to the
 * next. */
#ifndef ASCVM_VM_SPECULATE_RECALL_LOOP_NOTES_H
#define ASCVM_VM_SPECULATE_RECALL_LOOP_NOTES_H

#include "vm/speculate/schedule/scheduler.h"

/* A restored loop counts as proven, so it is adopted at its first arrival. */
void loop_notes_restore(struct scheduler *scheduler, struct recognizer *recognizer);
void loop_notes_save(const struct scheduler *scheduler, const struct recognizer *recognizer);

#endif
