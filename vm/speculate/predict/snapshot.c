#include "vm/speculate/predict/snapshot.h"

#include <string.h>

enum { RED_ZONE_BYTES = 128, LINES_NEAR_RSP = 16 };

static guest_addr add_lines(struct snapshot *snapshot, const struct memory *memory,
                            guest_addr start, size_t count)
{
    guest_addr address = start - start % LINE_BYTES;
    for (; count > 0; count--, address += LINE_BYTES) {
        if (!page_is_private_data(memory_page_flags(memory, address)))
            continue;
        struct line *line = &snapshot->lines[snapshot->line_count++];
        line->address = address;
        line->mask = UINT64_MAX;
        memcpy(line->bytes, memory_host(memory, address), LINE_BYTES);
    }
    return address;
}

void snapshot_take(struct snapshot *snapshot, const struct state *state)
{
    const size_t lines_near_rbp = SNAPSHOT_LINES - LINES_NEAR_RSP;
    guest_addr frame = state->registers.gpr[RBP];
    snapshot->registers = state->registers;
    snapshot->line_count = 0;
    guest_addr end = add_lines(snapshot, state->memory, state->registers.gpr[RSP] - RED_ZONE_BYTES,
                               LINES_NEAR_RSP);
    if (frame > end && frame - end < GIB(1))
        add_lines(snapshot, state->memory, MAX(end, frame - (lines_near_rbp - 1) * LINE_BYTES),
                  lines_near_rbp);
}

bool snapshot_word(const struct snapshot *snapshot, guest_addr address, uint64_t *value)
{
    const uint8_t *bytes = (const uint8_t *)&snapshot->registers;
    uint64_t offset = address - REGISTER_PAGE;
    if (!is_register_address(address)) {
        const struct line *line =
            sparse_find((struct sparse){snapshot->lines, snapshot->line_count}, address);
        if (!line)
            return false;
        bytes = line->bytes;
        offset = address % LINE_BYTES;
    }
    memcpy(value, bytes + offset, sizeof *value);
    return true;
}
