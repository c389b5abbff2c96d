#ifndef ASCVM_STATE_STABILITY_H
#define ASCVM_STATE_STABILITY_H

/* state/stability.h - what memory.c needs of stability.c. Others use memory.h. */
#include "state/memory.h"

void log_change(struct memory *memory, struct range range, bool remapped);
/* Returns the union of the flags that the pages had. */
unsigned edit_flags(struct memory *memory, struct range range, unsigned keep, unsigned set);
/* As `memory_thaw`, for a writer that may go on to the next pages. */
void thaw_for_writer(struct memory *memory, struct range range);

#endif
