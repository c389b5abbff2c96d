#include "cache/remote/image.h"

/* The main run stands still while it copies them. */
enum { PAGES_PER_CALL = 2048 };

static uint8_t flags_for_workers(unsigned flags)
{
    return (flags & (PAGE_READ | PAGE_SHARED)) == PAGE_READ
               ? (uint8_t)(flags & (PAGE_PERMISSIONS | PAGE_FROZEN))
               : 0;
}

/* Returns the number of pages that were new. */
static unsigned publish_chunk(const struct memory *memory, struct page_hashes *hashes,
                              struct exchange *exchange, struct chunk *chunk)
{
    struct chunk_table table;
    unsigned posted = 0;
    for (size_t i = 0; i < CHUNK_PAGES; i++) {
        table.flags[i] =
            flags_for_workers(memory_page_flags(memory, chunk->address + i * PAGE_BYTES));
        table.pages[i] = page_hash(hashes, chunk->address + i * PAGE_BYTES);
    }
    chunk->table = XXH3_128bits(&table, sizeof table);
    if (exchange_has_page(exchange, chunk->table))
        return 0;
    for (size_t i = 0; i < CHUNK_PAGES; i++) {
        uint8_t bytes[PAGE_BYTES];
        if (hash_is_zero(table.pages[i]) || exchange_has_page(exchange, table.pages[i]))
            continue;
        memory_peek(memory, chunk->address + i * PAGE_BYTES, bytes, PAGE_BYTES);
        exchange_post_page(exchange, table.pages[i], bytes, sizeof bytes);
        posted++;
    }
    exchange_post_page(exchange, chunk->table, &table, sizeof table);
    return posted;
}

bool image_publish(const struct memory *memory, struct page_hashes *hashes,
                   struct exchange *exchange, GArray *chunks)
{
    unsigned posted = 0;
    guest_addr next = 0;
    g_array_set_size(chunks, 0);
    if (memory->mapped_bytes > LARGEST_IMAGE || exchange_is_busy(exchange))
        return false;
    for (guint i = 0; i < memory->mapped->len; i++) {
        const struct range mapped = g_array_index(memory->mapped, struct range, i);
        for (next = MAX(next, mapped.start - mapped.start % CHUNK_BYTES); next < mapped.end;
             next += CHUNK_BYTES) {
            struct chunk chunk = {.address = next};
            if (posted > PAGES_PER_CALL || chunks->len == MAX_CHUNKS)
                return false;
            posted += publish_chunk(memory, hashes, exchange, &chunk);
            g_array_append_val(chunks, chunk);
        }
    }
    return true;
}
