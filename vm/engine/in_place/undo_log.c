#include "vm/engine/in_place/undo_log.h"

#include <string.h>

struct record_end {
    struct area area;
    uint64_t start; /* of its bytes */
};

/* Copies are fastest between addresses that agree within a line. */
static uint64_t aligned_like(uint64_t offset, guest_addr address)
{
    return offset + (address - offset) % 64;
}

bool undo_log_save(struct undo_log *log, struct area area)
{
    const struct record_end end = {area, log->size};
    uint64_t size = aligned_like(end.start, area.hull.start);
    for (struct range piece = {0, 0}; area_next_piece(area, &piece); size += range_size(piece)) {
        if (sizeof *log + size + range_size(piece) + sizeof end > UNDO_LOG_BYTES)
            return false;
        memcpy(log->records + size, (const void *)piece.start, range_size(piece));
    }
    if (sizeof *log + size + sizeof end > UNDO_LOG_BYTES)
        return false;
    memcpy(log->records + size, &end, sizeof end);
    atomic_store_explicit(&log->size, size + sizeof end, memory_order_release);
    return true;
}

/* Latest first, since two sweeps may have saved the same bytes. */
void undo_log_play_back(const struct undo_log *log, struct memory *memory)
{
    struct record_end end;
    for (uint64_t size = log->size; size > 0; size = end.start) {
        memcpy(&end, log->records + size - sizeof end, sizeof end);
        const uint8_t *bytes = log->records + aligned_like(end.start, end.area.hull.start);
        for (struct range piece = {0, 0}; area_next_piece(end.area, &piece);
             bytes += range_size(piece))
            memcpy(memory_host(memory, piece.start), bytes, range_size(piece));
    }
}
