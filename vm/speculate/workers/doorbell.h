/* vm/speculate/workers/doorbell.h - a count in shared memory, for which processes wait. */
#ifndef ASCVM_VM_SPECULATE_WORKERS_DOORBELL_H
#define ASCVM_VM_SPECULATE_WORKERS_DOORBELL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct doorbell {
    _Alignas(64) _Atomic uint32_t rings;
    _Atomic uint32_t sleepers;
};

/* Waking a sleeper is slow, but spinning needs a core to spare. */
struct spinner {
    uint64_t nanoseconds; /* of spinning before it sleeps */
    uint64_t resumes_at;  /* it lost its core while it spun, and does not spin until then */
};

/* Waits until `rings` is no longer `old`. False on a timeout. `spinner` may be NULL. */
bool doorbell_wait(struct doorbell *bell, uint32_t old, struct spinner *spinner,
                   uint64_t timeout_nanoseconds);
/* Wakes up to `sleepers`. It makes no system call while all who wait spin. */
void doorbell_ring(struct doorbell *bell, int sleepers);

#endif
