/* traces/container.h - the file under traces and recordings: independent, checksummed zstd chunks
 * and an index. docs/formats.md specifies it. */
#ifndef ASCVM_TRACES_CONTAINER_H
#define ASCVM_TRACES_CONTAINER_H

#include "state/address.h"

#include <glib.h>
#include <jansson.h>

enum container_kind { CONTAINER_TRACE = 1, CONTAINER_RECORDING };

enum chunk_type {
    CHUNK_MANIFEST = 1,
    CHUNK_STATE,
    CHUNK_SYMBOLS,
    CHUNK_RECORDS,
    CHUNK_SUMMARY,
    CHUNK_INDEX,
};

#define USUAL_CHUNK_BYTES MIB(1)
#define LARGEST_CHUNK_BYTES MIB(64)

/* An entry of the index. */
struct chunk {
    uint64_t type;
    uint64_t record;      /* how many end before it */
    uint64_t instruction; /* the run's count when the last of those ended */
    uint64_t offset;
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

struct container_writer;

struct container_writer *container_create(const char *path, enum container_kind kind,
                                          const json_t *manifest, GError **error);
/* The file then gets its name only when the caller commits this too. */
struct output *container_hold_output(struct container_writer *writer);
/* From now on a thread compresses and writes the chunks. Call it once at most. */
void container_use_thread(struct container_writer *writer);
/* After a failure these do nothing, and `container_finish` says why. */
void container_add(struct container_writer *writer, struct chunk chunk, const void *bytes,
                   size_t size);
void container_add_json(struct container_writer *writer, struct chunk chunk, const json_t *json);
/* True while that thread has work. */
bool container_is_busy(const struct container_writer *writer);
bool container_has_failed(const struct container_writer *writer);
/* Each frees the writer. A new file that failed keeps its complete chunks, unless it is abandoned.
 */
bool container_finish(struct container_writer *writer, struct chunk last, const json_t *summary,
                      GError **error);
void container_abandon(struct container_writer *writer);

struct container {
    char *path;
    const char *noun; /* "trace" or "recording" */
    int file;
    uint64_t size;
    GArray *chunks; /* the complete ones */
    uint64_t end;   /* of the last of them */
    json_t *manifest;
    json_t *summary; /* NULL if the file is truncated */
};

struct container *container_open(const char *path, enum container_kind kind, GError **error);
void container_close(struct container *container);

static inline const struct chunk *container_chunk(const struct container *container, size_t index)
{
    return &g_array_index(container->chunks, struct chunk, index);
}

/* Checks a chunk, and unpacks it into `bytes` unless that is NULL. */
bool container_read(const struct container *container, size_t index, GByteArray *bytes,
                    GError **error);
/* The same for all of them, unpacking none. */
bool container_check(const struct container *container, GError **error);
json_t *container_read_json(const struct container *container, size_t index, GError **error);
/* Sets `error` to say that this chunk is damaged, and returns false. */
bool container_damaged(const struct container *container, size_t index, const char *how,
                       GError **error);

#endif
