#include "state/state.h"

#include "state/ranges.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

const uint8_t *state_bytes(const struct state *state, guest_addr address, uint64_t size,
                           unsigned flags)
{
    if (is_register_address(address)) {
        uint64_t offset = address - REGISTER_PAGE;
        bool inside = offset < sizeof state->registers && size <= sizeof state->registers - offset;
        return inside ? (const uint8_t *)&state->registers + offset : NULL;
    }
    return memory_span(state->memory, address, size, flags) == size
               ? memory_host(state->memory, address)
               : NULL;
}

uint8_t *state_writable(struct state *state, guest_addr address, uint64_t size)
{
    return is_register_address(address) ? (uint8_t *)state_bytes(state, address, size, 0)
                                        : memory_writable(state->memory, address, size);
}

uint64_t state_value(const struct state *state, guest_addr address, unsigned size)
{
    const uint8_t *bytes = state_bytes(state, address, size, PAGE_READ);
    uint64_t value = 0;
    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

/* Pages of zeros are left out: whether one is backed depends on who happened to look at it. */
static void hash_data(XXH3_state_t *hash, const struct memory *memory, struct range data)
{
    uint8_t buffer[16 * PAGE_BYTES];
    while (data.start < data.end) {
        const size_t size = MIN(sizeof buffer, range_size(data));
        memory_peek(memory, data.start, buffer, size);
        for (const uint8_t *page = buffer; page < buffer + size; page += PAGE_BYTES) {
            if (!bytes_are_zero(page, PAGE_BYTES)) {
                XXH3_128bits_update(hash, &data.start, sizeof data.start);
                XXH3_128bits_update(hash, page, PAGE_BYTES);
            }
            data.start += PAGE_BYTES;
        }
    }
}

void hash_to_text(XXH128_hash_t hash, char hex[STATE_HASH_DIGITS + 1])
{
    g_snprintf(hex, STATE_HASH_DIGITS + 1, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

void state_hash(const struct state *state, char hex[STATE_HASH_DIGITS + 1])
{
    const unsigned visible = PAGE_PERMISSIONS | PAGE_SHARED;
    const struct memory *memory = state->memory;
    XXH3_state_t *hash = XXH3_createState();

    XXH3_128bits_reset(hash);
    XXH3_128bits_update(hash, &state->registers, sizeof state->registers);
    for (struct range run = {0, 0}; memory_next_mapping(memory, &run);) {
        const uint64_t mapping[] = {run.start, run.end,
                                    memory_page_flags(memory, run.start) & visible};
        XXH3_128bits_update(hash, mapping, sizeof mapping);
    }
    struct range data;
    for (struct range rest = {0, GUEST_LIMIT}; memory_next_data(memory, rest, &data);
         rest.start = data.end)
        hash_data(hash, memory, data);
    hash_to_text(XXH3_128bits_digest(hash), hex);
    XXH3_freeState(hash);
}
