/* cache/remote/mirror.c - a worker's copy of a run's memory. */
#include "cache/remote/image.h"

#include <stdlib.h>

struct held_chunk {
    XXH128_hash_t name;       /* zero while it is only partly up to date */
    struct chunk_table table; /* what the memory holds */
};

struct mirror {
    struct memory *memory;
    GHashTable *held; /* address -> held chunk */
};

struct mirror *mirror_create(struct memory *memory)
{
    const struct mirror mirror = {memory, g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    return g_memdup2(&mirror, sizeof mirror);
}

void mirror_destroy(struct mirror *mirror)
{
    memory_destroy(mirror->memory);
    g_hash_table_unref(mirror->held);
    g_free(mirror);
}

static bool is_sound(const struct chunk *chunks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (chunks[i].address % CHUNK_BYTES != 0 || chunks[i].address >= GUEST_LIMIT ||
            hash_is_zero(chunks[i].table) || (i > 0 && chunks[i].address <= chunks[i - 1].address))
            return false;
    return count <= MAX_CHUNKS;
}

static void drop_others(struct mirror *mirror, const struct chunk *chunks, size_t count)
{
    GHashTableIter iterator;
    gpointer key = NULL;
    for (g_hash_table_iter_init(&iterator, mirror->held);
         g_hash_table_iter_next(&iterator, &key, NULL);) {
        const guest_addr address = GPOINTER_TO_SIZE(key);
        if (bsearch(&address, chunks, count, sizeof *chunks, compare_addresses))
            continue;
        memory_unmap(mirror->memory, (struct range){address, address + CHUNK_BYTES});
        g_hash_table_iter_remove(&iterator);
    }
}

static struct held_chunk *held_at(struct mirror *mirror, guest_addr address)
{
    struct held_chunk *held = g_hash_table_lookup(mirror->held, GSIZE_TO_POINTER(address));
    if (!held)
        g_hash_table_insert(mirror->held, GSIZE_TO_POINTER(address),
                            held = g_new0(struct held_chunk, 1));
    return held;
}

/* Nothing runs on this mapping, so a page is frozen by its flag alone. Every other change goes into
 * the log, where the processes that do the jobs see it. */
static bool update_flags(struct memory *memory, guest_addr page, unsigned old, unsigned flags)
{
    if ((old ^ flags) & PAGE_PERMISSIONS) {
        memory_unmap(memory, page_range(page));
        if (flags != 0 &&
            (page < GUEST_FLOOR || !memory_map(memory, page_range(page), flags & PAGE_PERMISSIONS)))
            return false;
    } else if (old & ~flags & PAGE_FROZEN) {
        memory->scattered_thaws = 0; /* or the neighbours would thaw too */
        memory_thaw(memory, page_range(page));
    }
    memory->pages[page >> PAGE_BITS] |= (uint8_t)(flags & PAGE_FROZEN);
    return true;
}

static bool update_chunk(struct mirror *mirror, struct job_queue *queue, const struct chunk *chunk)
{
    struct held_chunk *held = held_at(mirror, chunk->address);
    struct chunk_table *old = &held->table;
    struct chunk_table table;
    held->name = (XXH128_hash_t){0, 0};
    if (!job_queue_page(queue, chunk->table, &table, sizeof table))
        return false;
    for (size_t i = 0; i < CHUNK_PAGES; i++) {
        const guest_addr page = chunk->address + i * PAGE_BYTES;
        const unsigned flags = table.flags[i] & PAGE_READ ? table.flags[i] : 0;
        uint8_t bytes[PAGE_BYTES];
        if ((old->flags[i] ^ flags) & PAGE_PERMISSIONS)
            old->pages[i] = (XXH128_hash_t){0, 0};
        const bool is_mapped = update_flags(mirror->memory, page, old->flags[i], flags);
        old->flags[i] = is_mapped ? (uint8_t)flags : 0;
        if (!is_mapped)
            return false;
        if (flags == 0 || XXH128_isEqual(old->pages[i], table.pages[i]))
            continue;
        if (hash_is_zero(table.pages[i]))
            memory_zero(mirror->memory, page_range(page));
        else if (!job_queue_page(queue, table.pages[i], bytes, sizeof bytes) ||
                 !memory_fill(mirror->memory, page, bytes, sizeof bytes))
            return false;
        old->pages[i] = table.pages[i];
    }
    held->name = chunk->table;
    return true;
}

static void list_new_pages(struct mirror *mirror, struct job_queue *queue,
                           const struct chunk *chunk, GArray *names)
{
    const struct chunk_table *old = &held_at(mirror, chunk->address)->table;
    struct chunk_table table;
    if (!job_queue_page(queue, chunk->table, &table, sizeof table))
        return;
    for (size_t i = 0; i < CHUNK_PAGES; i++)
        if (!hash_is_zero(table.pages[i]) &&
            (((old->flags[i] ^ table.flags[i]) & PAGE_PERMISSIONS) ||
             !XXH128_isEqual(old->pages[i], table.pages[i])))
            g_array_append_val(names, table.pages[i]);
}

bool mirror_update(struct mirror *mirror, struct job_queue *queue, const struct chunk *chunks,
                   size_t count)
{
    g_autoptr(GPtrArray) changed = g_ptr_array_new();
    g_autoptr(GArray) names = g_array_new(false, false, sizeof(XXH128_hash_t));
    if (!is_sound(chunks, count))
        return false;
    drop_others(mirror, chunks, count);
    for (size_t i = 0; i < count; i++) {
        if (XXH128_isEqual(held_at(mirror, chunks[i].address)->name, chunks[i].table))
            continue;
        g_ptr_array_add(changed, (gpointer)&chunks[i]);
        g_array_append_vals(names, &chunks[i].table, 1);
    }
    job_queue_fetch(queue, names);
    for (guint i = 0; i < changed->len; i++)
        list_new_pages(mirror, queue, changed->pdata[i], names);
    job_queue_fetch(queue, names);
    for (guint i = 0; i < changed->len; i++)
        if (!update_chunk(mirror, queue, changed->pdata[i]))
            return false;
    return true;
}
