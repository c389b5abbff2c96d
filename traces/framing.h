/* traces/framing.h - the container's bytes, shared by its writer and its reader. */
#ifndef ASCVM_TRACES_FRAMING_H
#define ASCVM_TRACES_FRAMING_H

#include "traces/container.h"

#include <stddef.h>
#include <xxhash.h>

#define CONTAINER_MAGIC "\211ASCVM\r\n"
enum { MAGIC_BYTES = 8 };

/* The one that is written. Older ones are read too. */
static inline uint32_t container_version(enum container_kind kind)
{
    return kind == CONTAINER_RECORDING ? 2 : 1;
}

struct file_header {
    char magic[MAGIC_BYTES];
    uint32_t version;
    uint32_t kind;
};

struct chunk_header {
    struct chunk chunk;
    uint32_t packed_size;
    uint32_t size;
    uint64_t checksum; /* of the packed bytes */
    uint64_t header_checksum;
};

struct file_trailer {
    uint64_t index_offset;
    char magic[MAGIC_BYTES];
};

static inline uint64_t header_checksum(const struct chunk_header *header)
{
    return XXH3_64bits(header, offsetof(struct chunk_header, header_checksum));
}

#endif
