/* vm/speculate/commit/verify.h - --verify: executes an entry's instructions, and compares. */
#ifndef ASCVM_VM_SPECULATE_COMMIT_VERIFY_H
#define ASCVM_VM_SPECULATE_COMMIT_VERIFY_H

#include "vm/engine/engine.h"

/* As `entry_apply`. A difference still counts as done, and sets `*failure` if that is NULL. */
bool verify_and_apply(const struct entry *entry, struct state *state, struct engine *engine,
                      GArray *scratch, GError **failure);

#endif
