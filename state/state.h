/* state/state.h - the state vector: registers and memory under one numbering of bytes. */
#ifndef ASCVM_STATE_STATE_H
#define ASCVM_STATE_STATE_H

#include "state/memory.h"
#include "state/registers.h"

#include <xxhash.h>

struct state {
    struct registers registers;
    struct memory *memory; /* borrowed */
};

static inline bool is_register_address(guest_addr address)
{
    return address >= REGISTER_PAGE;
}

static inline bool state_is_paged(const struct state *state)
{
    return state->registers.privilege & WITH_PAGING;
}

/* The bytes at `address`, in a register or in pages that have all of `flags`; else NULL. */
const uint8_t *state_bytes(const struct state *state, guest_addr address, uint64_t size,
                           unsigned flags);
/* The same for writing. */
uint8_t *state_writable(struct state *state, guest_addr address, uint64_t size);
/* The little-endian value of up to 8 bytes, or 0 if they are not readable. */
uint64_t state_value(const struct state *state, guest_addr address, unsigned size);

enum { STATE_HASH_DIGITS = 32 };

void hash_to_text(XXH128_hash_t hash, char hex[STATE_HASH_DIGITS + 1]);
/* XXH3-128 of the registers, the mappings with their permissions, and the private bytes. */
void state_hash(const struct state *state, char hex[STATE_HASH_DIGITS + 1]);

#endif
