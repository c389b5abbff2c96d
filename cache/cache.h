/* cache/cache.h - the entries made so far, indexed by fingerprint and bounded in size.
 *
 * An entry's *shape* is its start address and the few bytes it reads that tell iterations apart:
 * general registers and predicted cells. Its fingerprint hashes their values. A lookup hashes the
 * state once for each shape at that address.
 */
#ifndef ASCVM_CACHE_CACHE_H
#define ASCVM_CACHE_CACHE_H

#include "cache/entry.h"

struct cache;

struct cache *cache_create(uint64_t limit_bytes);
void cache_destroy(struct cache *cache);

/* Takes a reference. `key_cells` are 4-byte cells of memory that vary from entry to entry. Evicts
 * the entries used least recently until the bound holds. */
void cache_insert(struct cache *cache, struct entry *entry, const guest_addr *key_cells,
                  size_t key_count);

/* The longest entry that is valid for `state`, or NULL. Borrowed until the cache next changes. */
struct entry *cache_lookup(struct cache *cache, const struct state *state, uint64_t horizon);

uint64_t cache_size_bytes(const struct cache *cache);

#endif
