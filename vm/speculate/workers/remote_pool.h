/* vm/speculate/workers/remote_pool.h - a pool that adds the workers of other machines to the local
 * ones. A remote job cannot be asked to yield in time, so it is told beforehand when to. */
#ifndef ASCVM_VM_SPECULATE_WORKERS_REMOTE_POOL_H
#define ASCVM_VM_SPECULATE_WORKERS_REMOTE_POOL_H

#include "cache/remote/exchange.h"
#include "state/page_hashes.h"
#include "vm/speculate/options.h"
#include "vm/speculate/workers/pool.h"

/* Takes `local`, and borrows the rest. */
struct pool *remote_pool_create(struct pool *local, struct exchange *exchange,
                                struct memory *memory, struct page_hashes *hashes,
                                const struct speculation_options *options);

#endif
