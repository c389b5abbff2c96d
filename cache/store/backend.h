/* cache/store/backend.h - where packed bytes outlive a run: in an SQLite file, or on a Redis
 * server.
 *
 * A backend checks nothing that it holds. One thread uses it at a time, and every call may block.
 */
#ifndef ASCVM_CACHE_STORE_BACKEND_H
#define ASCVM_CACHE_STORE_BACKEND_H

#include "cache/store/packing.h"

/* A run reads only this many index records, the newest. */
enum { MAX_INDEX_RECORDS = 1 << 16, MAX_NOTES = 256 };

#define DEFAULT_FILE_BYTES GIB(1)
#define LEAST_FILE_BYTES MIB(1)
#define UNKNOWN_LIMIT UINT64_MAX

/* A packed entry with its packed index record. Without one it is a note, about the loop at `head`.
 */
struct packed_item {
    XXH128_hash_t name;
    guest_addr head;
    GBytes *record;
    GBytes *body;
};

struct store_totals {
    uint64_t programs, entries, loops, bytes;
    uint64_t limit_bytes; /* 0 for none, or UNKNOWN_LIMIT */
};

struct store_backend;

/* `program` names a program together with all else that its entries are bound to. */
struct store_backend_methods {
    /* Adds GBytes to both arrays. The index records come oldest first. */
    bool (*list)(struct store_backend *backend, XXH128_hash_t program, GPtrArray *records,
                 GPtrArray *notes, GError **error);
    /* Leaves NULL for an entry that is gone. */
    bool (*get)(struct store_backend *backend, const XXH128_hash_t *names, size_t count,
                GBytes **bodies, GError **error);
    bool (*put)(struct store_backend *backend, XXH128_hash_t program,
                const struct packed_item *items, size_t count, GError **error);
    bool (*count)(struct store_backend *backend, struct store_totals *totals, GError **error);
    bool (*clear)(struct store_backend *backend, GError **error);
    void (*close)(struct store_backend *backend);
};

struct store_backend {
    const struct store_backend_methods *methods;
    bool is_remote;
};

/* A `limit_bytes` of 0 keeps the bound that the file has. */
struct store_backend *file_backend_open(const char *path, bool may_create, uint64_t limit_bytes,
                                        GError **error);
/* The absolute paths of that file, and of those that SQLite keeps beside it. */
GStrv file_backend_paths(const char *path);

struct server;
struct store_backend *redis_backend_open(const struct server *server, GError **error);

#endif
