/* cache/remote/exchange.h - a run's end of the exchange with workers on other machines: pages and
 * jobs go out, and results come in. Two threads do all the talking. */
#ifndef ASCVM_CACHE_REMOTE_EXCHANGE_H
#define ASCVM_CACHE_REMOTE_EXCHANGE_H

#include "cache/store/server.h"

#include <jansson.h>

struct exchange;

/* Workers of the same `build_id` see the jobs. `warn` is called from any thread. */
struct exchange *exchange_open(const struct server *server, XXH128_hash_t build_id,
                               void (*warn)(const char *message), GError **error);
/* Returns the statistics, which the caller owns. */
json_t *exchange_close(struct exchange *exchange);

/* How many jobs could be done at once now. 0 once the server is lost or full. */
unsigned exchange_workers(const struct exchange *exchange);
XXH128_hash_t exchange_run(const struct exchange *exchange);

/* True while much is waiting to go out. */
bool exchange_is_busy(struct exchange *exchange);
bool exchange_has_page(const struct exchange *exchange, XXH128_hash_t name);
void exchange_post_page(struct exchange *exchange, XXH128_hash_t name, const void *bytes,
                        size_t size);
/* The server has lost some, so all are to be sent again. */
void exchange_forget_pages(struct exchange *exchange);

/* A job and its result both begin with their ticket, a uint64_t. This takes the job, and fills
 * that in. */
uint64_t exchange_post_job(struct exchange *exchange, void *job, size_t size);
/* Sends what was posted. The jobs reach the workers together, and after the pages. */
void exchange_flush(struct exchange *exchange);

struct delivery {
    void *bytes; /* for the caller to free; NULL if the result has not come */
    size_t size;
    uint64_t came_at; /* nanoseconds, on the monotonic clock */
};

struct delivery exchange_collect(struct exchange *exchange, uint64_t ticket,
                                 uint64_t timeout_nanoseconds);
void exchange_abandon(struct exchange *exchange, uint64_t ticket);

/* Adds to a figure in a worker's statistics. */
void exchange_credit(struct exchange *exchange, const char *worker, const char *figure,
                     uint64_t amount);

#endif
