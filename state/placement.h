/* state/placement.h - what the files of memory.h need of placement.c. Others use memory.h. */
#ifndef ASCVM_STATE_PLACEMENT_H
#define ASCVM_STATE_PLACEMENT_H

#include "state/memory.h"

/* Sets the base, and maps the memory file there with no access. */
bool settle(struct memory *memory, bool at_own_addresses);
void vacate(const struct memory *memory);
bool attach(const struct memory *memory, struct range range, int protection, int file,
            uint64_t offset);
/* Gives the host the access that pages with these flags allow, unless the memory is sealed. */
bool protect_host(struct memory *memory, struct range range, unsigned flags);
void seal_memory(struct memory *memory);

/* Moves `run` on to the next mapped pages that agree on `mask` and lie in one shared mapping, or in
 * none. Start it empty. */
bool next_run(const struct memory *memory, struct range *run, unsigned mask);
/* False if one more change could leave the host too few mappings for ascvm itself. Pages count as
 * apart where they differ in `mask`. */
bool has_spare_mappings(struct memory *memory, unsigned mask);
/* True if it matters to the host that each of `processes` takes as many. */
bool has_many_mappings(struct memory *memory, unsigned processes, unsigned mask);

enum {
    GUEST_DIFFERENCES = PAGE_PERMISSIONS | PAGE_SHARED,
    HOST_DIFFERENCES = GUEST_DIFFERENCES | PAGE_FROZEN,
};

/* Where a mapping call finds `address`, whether or not the memory is sealed. */
static inline uint8_t *place_of(const struct memory *memory, guest_addr address)
{
    return (uint8_t *)(memory->base + address);
}

#endif
