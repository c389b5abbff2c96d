/* cache/store/packing.h - how bytes are kept and sent: with a version, a checksum, and compressed.
 */
#ifndef ASCVM_CACHE_STORE_PACKING_H
#define ASCVM_CACHE_STORE_PACKING_H

#include "state/address.h"

#include <glib.h>
#include <xxhash.h>

#define CACHE_FORMAT 1
#define LARGEST_PACKED MIB(64)

/* The *name* of some bytes is their XXH3-128, which is also their checksum. */
GBytes *pack_bytes(const void *bytes, size_t size);

/* The bytes, for the caller to free. NULL if `packed` is NULL or damaged, has another version, or
 * has not the `name`, which may be NULL. */
void *unpack_bytes(GBytes *packed, const XXH128_hash_t *name, size_t *size);
/* The same for bytes whose size is known. */
bool unpack_into(GBytes *packed, const XXH128_hash_t *name, void *bytes, size_t size);

#endif
