/* vm/engine/in_place/undo_log.h - the old bytes of all that a worker writes in place.
 *
 * It lies in memory that the main run can read. Bytes count as logged before the first is
 * overwritten, so the log is complete whenever the worker stops or dies.
 */
#ifndef ASCVM_VM_ENGINE_IN_PLACE_UNDO_LOG_H
#define ASCVM_VM_ENGINE_IN_PLACE_UNDO_LOG_H

#include "state/area.h"
#include "state/memory.h"

#define UNDO_LOG_BYTES MIB(32)

enum { MAX_CLAIMS = 256 };

struct areas {
    uint64_t count; /* over MAX_CLAIMS if some did not fit */
    struct area items[MAX_CLAIMS];
};

struct undo_log {
    _Atomic uint64_t size; /* of the records, each its bytes and then their area */
    /* What the segment read in place, and what it wrote outside all sweeps. */
    struct areas reads, strays;
    _Alignas(64) uint8_t records[];
};

static inline size_t undo_log_bytes(const struct undo_log *log)
{
    return sizeof *log + log->size;
}

/* Copies the area from the guest's own addresses. False if there is no room. */
bool undo_log_save(struct undo_log *log, struct area area);

/* Its worker must have stopped. */
void undo_log_play_back(const struct undo_log *log, struct memory *memory);

#endif
