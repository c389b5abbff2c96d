/* cache/store/catalog.h - the index records that earlier runs left, by the state at which they
 * start and by the entry that they follow. */
#ifndef ASCVM_CACHE_STORE_CATALOG_H
#define ASCVM_CACHE_STORE_CATALOG_H

#include "cache/store/portable.h"

struct catalog_item {
    struct index_record record;
    unsigned number;   /* the oldest has 0 */
    unsigned refusals; /* how often its entry did not hold after all */
    /* The store's own. */
    enum { ITEM_STORED, ITEM_WANTED, ITEM_FETCHED, ITEM_LOST } status;
    struct entry *entry;
    GList held;
};

struct catalog;

struct catalog *catalog_create(void);
void catalog_destroy(struct catalog *catalog);
/* False if the record makes no sense. */
bool catalog_add(struct catalog *catalog, const struct index_record *record);

/* All three give borrowed arrays of items, oldest first. */
const GPtrArray *catalog_all(const struct catalog *catalog);
/* NULL if there are none. */
const GPtrArray *catalog_after(const struct catalog *catalog, XXH128_hash_t name);
/* Those whose records match. It lasts until the next call. */
const GPtrArray *catalog_matches(struct catalog *catalog, const struct state *state);

#endif
