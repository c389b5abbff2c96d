/* state/page_hashes.h - content hashes of guest pages. A stable page is hashed once. */
#ifndef ASCVM_STATE_PAGE_HASHES_H
#define ASCVM_STATE_PAGE_HASHES_H

#include "state/memory.h"

#include <xxhash.h>

struct page_hashes;

struct page_hashes *page_hashes_create(const struct memory *memory);
void page_hashes_destroy(struct page_hashes *hashes);

/* XXH3-128 of the page's bytes. It is zero for a page of zeros, and for one that a worker could not
 * read. */
XXH128_hash_t page_hash(struct page_hashes *hashes, guest_addr page);
/* Covers the permissions too. */
XXH128_hash_t page_hash_of_range(struct page_hashes *hashes, struct range range);
/* How many pages were hashed in vain since the last call: they may change unnoticed. */
uint64_t page_hashes_take_unstable_count(struct page_hashes *hashes);

static inline bool hash_is_zero(XXH128_hash_t hash)
{
    return (hash.low64 | hash.high64) == 0;
}

/* For GHashTables whose keys point to hashes. */
guint hash_key(gconstpointer hash);
gboolean hash_keys_equal(gconstpointer a, gconstpointer b);

#endif
