/* vm/speculate/predict/snapshot.h - the part of a state where loop variables usually live: the
 * registers and both ends of the current stack frame. */
#ifndef ASCVM_VM_SPECULATE_PREDICT_SNAPSHOT_H
#define ASCVM_VM_SPECULATE_PREDICT_SNAPSHOT_H

#include "state/sparse.h"
#include "state/state.h"

enum { SNAPSHOT_LINES = 24 };

struct snapshot {
    struct registers registers;
    size_t line_count;
    struct line lines[SNAPSHOT_LINES];
};

void snapshot_take(struct snapshot *snapshot, const struct state *state);

/* The aligned word at `address`. False if the snapshot lacks it. */
bool snapshot_word(const struct snapshot *snapshot, guest_addr address, uint64_t *value);

#endif
