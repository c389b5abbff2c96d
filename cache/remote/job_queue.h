/* cache/remote/job_queue.h - a worker's end of the exchange: jobs and pages come in, and results go
 * out. */
#ifndef ASCVM_CACHE_REMOTE_JOB_QUEUE_H
#define ASCVM_CACHE_REMOTE_JOB_QUEUE_H

#include "cache/store/server.h"

enum { MAX_JOBS_AT_ONCE = 64 };

struct job_queue;

/* Offers to do `width` jobs at once. */
struct job_queue *job_queue_open(const struct server *server, XXH128_hash_t build_id,
                                 const char *name, unsigned width, GError **error);
void job_queue_close(struct job_queue *queue);

/* The first failure since the last call. After one that lost the server, this connects again. */
bool job_queue_recover(struct job_queue *queue, GError **error);

struct received_job {
    void *bytes; /* for the caller to free */
    size_t size;
    uint64_t age_nanoseconds; /* on the server's clock, so the machines' need not agree */
};

/* Waits a little for up to `width` jobs, and returns their number. */
size_t job_queue_take(struct job_queue *queue, struct received_job *jobs);
/* The result goes out with the next request. */
void job_queue_answer(struct job_queue *queue, XXH128_hash_t run, const void *result, size_t size);

/* Asks the server for those that were not fetched before. `names` is an array of hashes. */
void job_queue_fetch(struct job_queue *queue, const GArray *names);
/* False if it was not fetched, or is damaged. */
bool job_queue_page(struct job_queue *queue, XXH128_hash_t name, void *bytes, size_t size);

struct job_queue_counts {
    uint64_t pages, page_bytes, round_trips;
};

/* Since the last call. */
struct job_queue_counts job_queue_take_counts(struct job_queue *queue);

#endif
