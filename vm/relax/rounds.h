/* vm/relax/rounds.h - the leading lane's part: it cuts a stretch into rounds, has
 * their chunks run, and commits or undoes them. */
#ifndef ASCVM_VM_RELAX_ROUNDS_H
#define ASCVM_VM_RELAX_ROUNDS_H

#include "vm/relax/lane.h"

/* Runs the team's `stretch`, and leaves its `result`. */
void relaxed_rounds_run(struct lane *lead);

#endif
