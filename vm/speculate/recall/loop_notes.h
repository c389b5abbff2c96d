/* vm/speculate/recall/loop_notes.h - keeps in the store which loops paid, and how their words were
 * treated, so that a later run follows them from their first arrival. */
#ifndef ASCVM_VM_SPECULATE_RECALL_LOOP_NOTES_H
#define ASCVM_VM_SPECULATE_RECALL_LOOP_NOTES_H

#include "vm/speculate/commit/main_run.h"

/* `expect` returns the loop with a new model, or NULL if it has one already. */
void loop_notes_restore(struct store *store,
                        struct loop *(*expect)(void *context, guest_addr head, uint64_t gap,
                                               uint64_t period),
                        void *context);
void loop_notes_save(const struct main_run *run, const GPtrArray *loops);

#endif
