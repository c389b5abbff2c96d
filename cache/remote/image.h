/* cache/remote/image.h - a run's memory, as workers on other machines get it.
 *
 * An *image* lists chunks. A chunk names a table, and the table names its pages, so what has not
 * changed is neither sent nor fetched again. A worker's *mirror* also has the same pages frozen, so
 * an entry made there holds against the run's change log, from the image's epoch on.
 */
#ifndef ASCVM_CACHE_REMOTE_IMAGE_H
#define ASCVM_CACHE_REMOTE_IMAGE_H

#include "cache/remote/exchange.h"
#include "cache/remote/job_queue.h"
#include "state/page_hashes.h"

enum { CHUNK_PAGES = 64 };
#define CHUNK_BYTES (CHUNK_PAGES * PAGE_BYTES)
#define LARGEST_IMAGE GIB(1)
#define MAX_CHUNKS (2 * LARGEST_IMAGE / CHUNK_BYTES)

struct chunk {
    guest_addr address;
    XXH128_hash_t table;
};

/* Pages that a worker may not read have no flags. */
struct chunk_table {
    uint8_t flags[CHUNK_PAGES];
    XXH128_hash_t pages[CHUNK_PAGES];
};

/* Fills `chunks`, in order, and posts what the server lacks. False if the memory is too large, or
 * so much was new that the rest is left to the next call. */
bool image_publish(const struct memory *memory, struct page_hashes *hashes,
                   struct exchange *exchange, GArray *chunks);

struct mirror;

/* Takes the memory, which is empty. */
struct mirror *mirror_create(struct memory *memory);
void mirror_destroy(struct mirror *mirror);
/* Makes the memory that of the image. False if a page is missing or the image is unsound. */
bool mirror_update(struct mirror *mirror, struct job_queue *queue, const struct chunk *chunks,
                   size_t count);

#endif
