/* cache/remote/intake.h - a worker's end of the exchange: jobs and pages come in, and results go
 * out. */
#ifndef ASCVM_CACHE_REMOTE_INTAKE_H
#define ASCVM_CACHE_REMOTE_INTAKE_H

#include "cache/store/server.h"

enum { MAX_INTAKE = 64 };

struct intake;

/* Offers to do `width` jobs at once. */
struct intake *intake_open(const struct server *server, XXH128_hash_t build_id, const char *name,
                           unsigned width, GError **error);
void intake_close(struct intake *intake);

/* The first failure since the last call. After one that lost the server, this connects again. */
bool intake_recover(struct intake *intake, GError **error);

struct order {
    void *bytes; /* for the caller to free */
    size_t size;
    uint64_t age_nanoseconds; /* on the server's clock, so the machines' need not agree */
};

/* Waits a little for up to `width` jobs, and returns their number. */
size_t intake_take(struct intake *intake, struct order *orders);
/* The result goes out with the next request. */
void intake_answer(struct intake *intake, XXH128_hash_t run, const void *result, size_t size);

/* Asks the server for those that were not fetched before. `names` is an array of hashes. */
void intake_fetch(struct intake *intake, const GArray *names);
/* False if it was not fetched, or is damaged. */
bool intake_page(struct intake *intake, XXH128_hash_t name, void *bytes, size_t size);

struct intake_counts {
    uint64_t pages, page_bytes, round_trips;
};

/* Since the last call. */
struct intake_counts intake_take_counts(struct intake *intake);

#endif
