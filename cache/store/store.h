/* cache/store/store.h - the cache that outlives the run, as a run sees it.
 *
 * The program's index records are read before the run. After that a thread does all the reading and
 * writing, and fetches entries in the order in which an earlier run met them. No failure reaches
 * the caller: it is one warning, and then entries are just missing.
 */
#ifndef ASCVM_CACHE_STORE_STORE_H
#define ASCVM_CACHE_STORE_STORE_H

#include "cache/store/backend.h"
#include "cache/store/catalog.h"

struct store_counts {
    uint64_t entries_listed, loops_listed;
    uint64_t entries_recalled, instructions_recalled;
    uint64_t entries_written, bytes_written;
    uint64_t entries_lost; /* damaged, or evicted since they were listed */
};

struct store;
struct exchange;

/* Takes the backend. `warn` is called at most once, from any thread. */
struct store *store_create(struct store_backend *backend, void (*warn)(const char *message));
/* Reads the index records and notes of the program. Nothing below may be called before it, but
 * `store_close`. */
void store_begin(struct store *store, XXH128_hash_t program);
/* Writes what is left first. */
struct store_counts store_close(struct store *store);

/* It lasts as long as the store, and is for the main run's thread. */
struct catalog *store_catalog(const struct store *store);

/* Starts to fetch this entry and those that followed it. */
void store_prefetch(struct store *store, struct catalog_item *item);
/* A well-formed portable entry for the caller to free. NULL if it is lost or, unless
 * `is_patient`, still on its way from a server. */
struct entry *store_take(struct store *store, struct catalog_item *item, bool is_patient);
void store_count_recall(struct store *store, const struct entry *entry);
/* Takes the entry. It is dropped if a server cannot keep up. */
void store_put(struct store *store, const struct index_record *record, struct entry *portable);
bool store_is_writable(const struct store *store);

/* What earlier runs noted about loops, as packed GBytes. */
const GPtrArray *store_notes(const struct store *store);
void store_put_note(struct store *store, guest_addr head, const void *note, size_t size);

/* The way to workers on other machines, which the store only hands on. NULL for a file. */
struct exchange *store_exchange(const struct store *store);
void store_set_exchange(struct store *store, struct exchange *exchange);

#endif
