#include "cache/store/catalog.h"

#include <string.h>

/* A card's *shape* is where its first words lie, and a lookup hashes the state once for each shape.
 * Further shapes at an address are filed under the empty one. */
enum { KEY_WORDS = 4, MAX_SHAPES = 32 };

struct key {
    guest_addr rip;
    struct index_word words[KEY_WORDS];
};

struct catalog {
    GPtrArray *all, *matches;
    GHashTable *shapes;         /* rip -> array of keys without values */
    GHashTable *by_key;         /* a key's hash -> listings */
    GHashTable *by_predecessor; /* name -> listings */
};

struct catalog *catalog_create(void)
{
    const GDestroyNotify free_listings = (GDestroyNotify)g_ptr_array_unref;
    const struct catalog catalog = {
        g_ptr_array_new_with_free_func(g_free), g_ptr_array_new(),
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
        g_hash_table_new_full(NULL, NULL, NULL, free_listings),
        g_hash_table_new_full(hash_key, hash_keys_equal, NULL, free_listings)};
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

static void file_under(GHashTable *table, gpointer key, struct listing *listing)
{
    GPtrArray *listings = g_hash_table_lookup(table, key);
    if (!listings)
        g_hash_table_insert(table, key, listings = g_ptr_array_new());
    g_ptr_array_add(listings, listing);
}

bool catalog_add(struct catalog *catalog, const struct card *card)
{
    if (card->instructions == 0 || (card->instructions | card->gap) >= BIT(48) ||
        card->rip >= GUEST_LIMIT)
        return false;
    struct listing *listing = g_new(struct listing, 1);
    *listing = (struct listing){.card = *card, .number = catalog->all->len};
    g_ptr_array_add(catalog->all, listing);
    file_under(catalog->by_predecessor, &listing->card.after, listing);

    GArray *shapes = g_hash_table_lookup(catalog->shapes, GSIZE_TO_POINTER(card->rip));
    if (!shapes)
        g_hash_table_insert(catalog->shapes, GSIZE_TO_POINTER(card->rip),
                            shapes = g_array_new(false, false, sizeof(struct key)));
    struct key key = {.rip = card->rip};
    memcpy(key.words, card->words, sizeof key.words);
    if (!add_shape(shapes, key, MAX_SHAPES))
        add_shape(shapes, key = (struct key){.rip = card->rip}, MAX_SHAPES + 1);
    file_under(catalog->by_key, hash_of(&key), listing);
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
    return (gint)(*(struct listing *const *)a)->number -
           (gint)(*(struct listing *const *)b)->number;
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
            if (card_matches(&((struct listing *)bucket->pdata[i])->card, state))
                g_ptr_array_add(catalog->matches, bucket->pdata[i]);
    }
    g_ptr_array_sort(catalog->matches, compare_ages);
    return catalog->matches;
}
