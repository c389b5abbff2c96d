#include "cache/store/catalog.h"

#include <string.h>

/* An index record's *shape* is where its first words lie, and a lookup hashes the state once for
 * each shape. Further shapes at an address are filed under the empty one. */
enum { KEY_WORDS = 4, MAX_SHAPES = 32 };

struct key {
    guest_addr rip;
    struct index_word words[KEY_WORDS];
};

struct catalog {
    GPtrArray *all, *matches;
    GHashTable *shapes;         /* rip -> array of keys without values */
    GHashTable *by_key;         /* a key's hash -> items */
    GHashTable *by_predecessor; /* name -> items */
};

struct catalog *catalog_create(void)
{
    const GDestroyNotify free_items = (GDestroyNotify)g_ptr_array_unref;
    const struct catalog catalog = {
        g_ptr_array_new_with_free_func(g_free), g_ptr_array_new(),
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
        g_hash_table_new_full(NULL, NULL, NULL, free_items),
        g_hash_table_new_full(hash_key, hash_keys_equal, NULL, free_items)};
    return g_memdup2(&catalog, sizeof catalog);
}

void catalog_destroy(struct catalog *catalog)
{
    g_hash_table_unref(catalog->shapes);
    g_hash_table_unref(catalog->by_key);
    g_hash_table_unref(catalog->by_predecessor);
    g_ptr_array_unref(catalog->matches);
    g_ptr_array_unref(catalog->all);
    g_free(catalog);
}

static gpointer hash_of(const struct key *key)
{
    return GSIZE_TO_POINTER(XXH3_64bits(key, sizeof *key));
}

/* False if there is no room for it. */
static bool add_shape(GArray *shapes, struct key key, guint room)
{
    for (size_t i = 0; i < KEY_WORDS; i++)
        key.words[i].value = 0;
    for (guint i = 0; i < shapes->len; i++)
        if (memcmp(&g_array_index(shapes, struct key, i), &key, sizeof key) == 0)
            return true;
    if (shapes->len >= room)
        return false;
    g_array_append_val(shapes, key);
    return true;
}

static void file_under(GHashTable *table, gpointer key, struct catalog_item *item)
{
    GPtrArray *items = g_hash_table_lookup(table, key);
    if (!items)
        g_hash_table_insert(table, key, items = g_ptr_array_new());
    g_ptr_array_add(items, item);
}

bool catalog_add(struct catalog *catalog, const struct index_record *record)
{
    if (record->instructions == 0 || (record->instructions | record->gap) >= BIT(48) ||
        record->rip >= GUEST_LIMIT)
        return false;
    struct catalog_item *item = g_new(struct catalog_item, 1);
    *item = (struct catalog_item){.record = *record, .number = catalog->all->len};
    g_ptr_array_add(catalog->all, item);
    file_under(catalog->by_predecessor, &item->record.after, item);

    GArray *shapes = g_hash_table_lookup(catalog->shapes, GSIZE_TO_POINTER(record->rip));
    if (!shapes)
        g_hash_table_insert(catalog->shapes, GSIZE_TO_POINTER(record->rip),
                            shapes = g_array_new(false, false, sizeof(struct key)));
    struct key key = {.rip = record->rip};
    memcpy(key.words, record->words, sizeof key.words);
    if (!add_shape(shapes, key, MAX_SHAPES))
        add_shape(shapes, key = (struct key){.rip = record->rip}, MAX_SHAPES + 1);
    file_under(catalog->by_key, hash_of(&key), item);
    return true;
}

const GPtrArray *catalog_all(const struct catalog *catalog)
{
    return catalog->all;
}

const GPtrArray *catalog_after(const struct catalog *catalog, XXH128_hash_t name)
{
    return g_hash_table_lookup(catalog->by_predecessor, &name);
}

static gint compare_ages(gconstpointer a, gconstpointer b)
{
    return (gint)(*(struct catalog_item *const *)a)->number -
           (gint)(*(struct catalog_item *const *)b)->number;
}

const GPtrArray *catalog_matches(struct catalog *catalog, const struct state *state)
{
    const GArray *shapes =
        g_hash_table_lookup(catalog->shapes, GSIZE_TO_POINTER(state->registers.rip));
    g_ptr_array_set_size(catalog->matches, 0);
    for (guint shape = 0; shapes && shape < shapes->len; shape++) {
        struct key key = g_array_index(shapes, struct key, shape);
        for (struct index_word *word = key.words; word < key.words + KEY_WORDS; word++)
            word->value = state_value(state, word->address, sizeof word->value) & word->bits;
        const GPtrArray *bucket = g_hash_table_lookup(catalog->by_key, hash_of(&key));
        for (guint i = 0; bucket && i < bucket->len; i++)
            if (index_record_matches(&((struct catalog_item *)bucket->pdata[i])->record, state))
                g_ptr_array_add(catalog->matches, bucket->pdata[i]);
    }
    g_ptr_array_sort(catalog->matches, compare_ages);
    return catalog->matches;
}
