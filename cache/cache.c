#include "cache/cache.h"

#include <string.h>
#include <xxhash.h>

enum {
    MAX_KEY_WORDS = 32,
    MAX_SHAPES = 16,       /* for one address; lookups cost one hash each */
    MAX_BUCKET_LENGTH = 8, /* lookups check each entry of a bucket */
    SLOT_OVERHEAD_BYTES = 192,
};

struct key_word {
    guest_addr address;
    uint64_t bits;
};

struct layout {
    guest_addr rip;
    uint64_t word_count;
    struct key_word words[MAX_KEY_WORDS];
};

struct shape {
    struct layout layout;
    GHashTable *buckets; /* fingerprint -> the newest slot */
};

struct slot {
    struct entry *entry;
    struct shape *shape;
    gpointer fingerprint;
    struct slot *older; /* in its bucket */
    GList recency;
};

struct cache {
    GHashTable *shapes; /* rip -> GPtrArray of shapes, oldest first */
    GQueue recency;     /* slots, most recently used first */
    uint64_t size_bytes;
    uint64_t limit_bytes;
};

struct cache *cache_create(uint64_t limit_bytes)
{
    struct cache *cache = g_new0(struct cache, 1);
    cache->shapes = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
    cache->limit_bytes = limit_bytes;
    return cache;
}

static GPtrArray *shapes_at(const struct cache *cache, guest_addr rip)
{
    return g_hash_table_lookup(cache->shapes, GSIZE_TO_POINTER(rip));
}

static void evict(struct cache *cache, struct slot *slot)
{
    struct shape *shape = slot->shape;
    struct slot *newer = g_hash_table_lookup(shape->buckets, slot->fingerprint);
    if (newer != slot) {
        while (newer->older != slot)
            newer = newer->older;
        newer->older = slot->older;
    } else if (slot->older) {
        g_hash_table_insert(shape->buckets, slot->fingerprint, slot->older);
    } else {
        g_hash_table_remove(shape->buckets, slot->fingerprint);
    }
    if (g_hash_table_size(shape->buckets) == 0) {
        g_hash_table_unref(shape->buckets);
        g_ptr_array_remove(shapes_at(cache, shape->layout.rip), shape);
    }
    g_queue_unlink(&cache->recency, &slot->recency);
    cache->size_bytes -= entry_size(slot->entry) + SLOT_OVERHEAD_BYTES;
    entry_unref(slot->entry);
    g_free(slot);
}

void cache_destroy(struct cache *cache)
{
    while (cache->recency.tail)
        evict(cache, cache->recency.tail->data);
    g_hash_table_unref(cache->shapes);
    g_free(cache);
}

static void evict_shape(struct cache *cache, const struct shape *shape)
{
    for (GList *link = cache->recency.head; link;) {
        struct slot *slot = link->data;
        link = link->next;
        if (slot->shape == shape)
            evict(cache, slot);
    }
}

static struct shape *intern_shape(struct cache *cache, const struct layout *layout)
{
    GPtrArray *shapes = shapes_at(cache, layout->rip);
    if (!shapes) {
        shapes = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(cache->shapes, GSIZE_TO_POINTER(layout->rip), shapes);
    }
    for (guint i = 0; i < shapes->len; i++)
        if (memcmp(&((struct shape *)shapes->pdata[i])->layout, layout, sizeof *layout) == 0)
            return shapes->pdata[i];
    if (shapes->len == MAX_SHAPES)
        evict_shape(cache, shapes->pdata[0]);
    struct shape *shape = g_new(struct shape, 1);
    *shape = (struct shape){*layout, g_hash_table_new(NULL, NULL)};
    g_ptr_array_add(shapes, shape);
    return shape;
}

/* Adds the bytes of a word that the entry reads, if any. */
static void add_key_word(struct layout *layout, uint64_t *values, struct sparse equal,
                         guest_addr address, unsigned size)
{
    if (layout->word_count == MAX_KEY_WORDS)
        return;
    uint64_t bits = 0;
    FOR_EACH_BIT(byte, sparse_get(equal, address, size, &values[layout->word_count]))
        bits |= UINT64_C(0xff) << 8 * byte;
    if (bits != 0)
        layout->words[layout->word_count++] = (struct key_word){address, bits};
}

static gpointer fingerprint_of(const struct layout *layout, const uint64_t *values)
{
    return GSIZE_TO_POINTER(XXH3_64bits(values, layout->word_count * sizeof *values));
}

void cache_insert(struct cache *cache, struct entry *entry, const guest_addr *key_cells,
                  size_t key_count)
{
    struct sparse equal = entry_parts(entry).equal;
    struct layout layout = {.rip = entry->header.start_rip};
    uint64_t values[MAX_KEY_WORDS];
    for (unsigned gpr = 0; gpr < GPR_COUNT; gpr++)
        add_key_word(&layout, values, equal, REGISTER_PAGE + gpr * sizeof(uint64_t), 8);
    for (size_t i = 0; i < key_count; i++)
        add_key_word(&layout, values, equal, key_cells[i], 4);

    struct slot *slot = g_new0(struct slot, 1);
    slot->entry = entry_ref(entry);
    slot->shape = intern_shape(cache, &layout);
    slot->fingerprint = fingerprint_of(&layout, values);
    slot->older = g_hash_table_lookup(slot->shape->buckets, slot->fingerprint);
    slot->recency.data = slot;
    g_hash_table_insert(slot->shape->buckets, slot->fingerprint, slot);
    g_queue_push_head_link(&cache->recency, &slot->recency);
    cache->size_bytes += entry_size(entry) + SLOT_OVERHEAD_BYTES;

    for (int depth = 0; slot && depth < MAX_BUCKET_LENGTH; depth++)
        slot = slot->older;
    if (slot)
        evict(cache, slot);
    while (cache->size_bytes > cache->limit_bytes)
        evict(cache, cache->recency.tail->data);
}

static struct slot *bucket_for(const struct shape *shape, const struct state *state)
{
    uint64_t values[MAX_KEY_WORDS];
    for (size_t i = 0; i < shape->layout.word_count; i++) {
        const struct key_word *word = &shape->layout.words[i];
        values[i] = state_value(state, word->address, word->bits >> 32 ? 8 : 4) & word->bits;
    }
    return g_hash_table_lookup(shape->buckets, fingerprint_of(&shape->layout, values));
}

struct entry *cache_lookup(struct cache *cache, const struct state *state, uint64_t horizon)
{
    GPtrArray *shapes = shapes_at(cache, state->registers.rip);
    struct slot *best = NULL;
    guest_addr unused = 0;

    for (guint i = 0; shapes && i < shapes->len; i++)
        for (struct slot *slot = bucket_for(shapes->pdata[i], state); slot; slot = slot->older)
            if ((!best || slot->entry->header.instructions > best->entry->header.instructions) &&
                entry_check(slot->entry, state, horizon, &unused) == VERDICT_VALID)
                best = slot;
    if (!best)
        return NULL;
    g_queue_unlink(&cache->recency, &best->recency);
    g_queue_push_head_link(&cache->recency, &best->recency);
    return best->entry;
}

uint64_t cache_size_bytes(const struct cache *cache)
{
    return cache->size_bytes;
}
