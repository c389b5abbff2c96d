/* cache/store/backend.h - where sealed bytes outlive a run: in an SQLite file, or on a Redis
 * server.
 *
 * A shelf checks nothing that it holds. One thread uses it at a time, and every call may block.
 */
#ifndef ASCVM_CACHE_STORE_BACKEND_H
#define ASCVM_CACHE_STORE_BACKEND_H

#include "cache/store/seal.h"

/* A run reads only this many cards, the newest. */
enum { MAX_CARDS = 1 << 16, MAX_NOTES = 256 };

#define DEFAULT_FILE_BYTES GIB(1)
#define LEAST_FILE_BYTES MIB(1)
#define UNKNOWN_LIMIT UINT64_MAX

/* A sealed entry with its sealed card. Without a card it is a note, about the loop at `head`. */
struct parcel {
    XXH128_hash_t name;
    guest_addr head;
    GBytes *card;
    GBytes *body;
};

struct shelf_totals {
    uint64_t programs, entries, loops, bytes;
    uint64_t limit_bytes; /* 0 for none, or UNKNOWN_LIMIT */
};

struct shelf;

/* `program` names a program together with all else that its entries are bound to. */
struct shelf_methods {
    /* Adds GBytes to both arrays. The cards come oldest first. */
    bool (*list)(struct shelf *shelf, XXH128_hash_t program, GPtrArray *cards, GPtrArray *notes,
                 GError **error);
    /* Leaves NULL for an entry that is gone. */
    bool (*get)(struct shelf *shelf, const XXH128_hash_t *names, size_t count, GBytes **bodies,
                GError **error);
    bool (*put)(struct shelf *shelf, XXH128_hash_t program, const struct parcel *parcels,
                size_t count, GError **error);
    bool (*count)(struct shelf *shelf, struct shelf_totals *totals, GError **error);
    bool (*clear)(struct shelf *shelf, GError **error);
    void (*close)(struct shelf *shelf);
};

struct shelf {
    const struct shelf_methods *methods;
    bool is_remote;
};

/* A `limit_bytes` of 0 keeps the bound that the file has. */
struct shelf *file_shelf_open(const char *path, bool may_create, uint64_t limit_bytes,
                              GError **error);
/* The absolute paths of that file, and of those that SQLite keeps beside it. */
GStrv file_shelf_paths(const char *path);

struct server;
struct shelf *redis_shelf_open(const struct server *server, GError **error);

#endif
