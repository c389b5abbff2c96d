/* vm/speculate/commit/commit.h - fast-forwards the main run through an entry. */
#ifndef ASCVM_VM_SPECULATE_COMMIT_COMMIT_H
#define ASCVM_VM_SPECULATE_COMMIT_COMMIT_H

#include "vm/engine/engine.h"

struct committer {
    struct state *state;
    struct engine *engine;
    bool verify;     /* execute each entry's instructions as well, and compare */
    GArray *scratch; /* of uint64_t */
    GError *failure; /* the first difference that verifying found */
};

/* The entry must be valid for the state. False, with the state unchanged, if its replay is refused.
 * A failed verification still counts as done, and sets `failure`. */
bool commit(struct committer *committer, const struct entry *entry);

#endif
