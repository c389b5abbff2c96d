/* vm/speculate/follower.h - a worker's part in a tracked run: it executes the main run's own next
 * segment, and says which loop that is in. Its choices depend on instruction counts alone. */
#ifndef ASCVM_VM_SPECULATE_FOLLOWER_H
#define ASCVM_VM_SPECULATE_FOLLOWER_H

#include "vm/speculate/workers/job.h"

struct follower;

struct follower *follower_create(struct engine *engine);
/* For a JOB_FOLLOW. */
struct job_result follower_run(struct follower *follower, const struct job *job,
                               struct state *state, struct entry *entry, size_t capacity);

#endif
