/* state/shared_pages.h - what the files of memory.h need of shared_pages.c. Others use memory.h. */
#ifndef ASCVM_STATE_SHARED_PAGES_H
#define ASCVM_STATE_SHARED_PAGES_H

#include "state/memory.h"

/* False for a readable shared page that lies past the end of its file. */
bool is_present(const struct memory *memory, guest_addr address);
/* Marks every page that shows the same bytes as this shared one as code. */
void mark_shared_code(struct memory *memory, guest_addr page);
/* Undoes that for the pages of `range` and all that show the same bytes, and logs it. */
void release_shared_code(struct memory *memory, struct range range);

#endif
