/* traces/container_reader.c - reads a container that may be truncated, damaged or foreign. */
#include "state/failure.h"
#include "traces/framing.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

static bool read_at(const struct container *container, uint64_t offset, void *bytes, size_t size)
{
    return offset <= container->size &&
           pread(container->file, bytes, size, (off_t)offset) == (ssize_t)size;
}

static bool damaged_at(const struct container *container, uint64_t offset, const char *how,
                       GError **error)
{
    return fail(error, STATUS_FAILED,
                "%s is damaged in the chunk at byte %" PRIu64 ": %s; copy or make the %s again",
                container->path, offset, how, container->noun);
}

bool container_damaged(const struct container *container, size_t index, const char *how,
                       GError **error)
{
    const struct chunk *chunk = container_chunk(container, index);
    g_autofree char *place =
        g_strdup_printf("%s, after %" PRIu64 " instructions of the run", how, chunk->instruction);
    return damaged_at(container, chunk->offset, place, error);
}

static bool read_header(const struct container *container, uint64_t offset,
                        struct chunk_header *header)
{
    return read_at(container, offset, header, sizeof *header) &&
           header->header_checksum == header_checksum(header) && header->chunk.offset == offset &&
           header->size <= LARGEST_CHUNK_BYTES &&
           header->packed_size <= ZSTD_compressBound(header->size);
}

/* Returns what is wrong, or NULL. */
static const char *unpack(const struct container *container, const struct chunk_header *header,
                          GByteArray *bytes)
{
    g_autofree uint8_t *packed = g_malloc(header->packed_size + 1);
    if (!read_at(container, header->chunk.offset + sizeof *header, packed, header->packed_size) ||
        XXH3_64bits(packed, header->packed_size) != header->checksum)
        return "its checksum is wrong";
    if (!bytes)
        return NULL;
    g_byte_array_set_size(bytes, header->size);
    return ZSTD_decompress(bytes->data, bytes->len, packed, header->packed_size) == header->size
               ? NULL
               : "it does not decompress";
}

bool container_read(const struct container *container, size_t index, GByteArray *bytes,
                    GError **error)
{
    const struct chunk *chunk = container_chunk(container, index);
    struct chunk_header header;
    const char *problem = read_header(container, chunk->offset, &header) &&
                                  memcmp(chunk, &header.chunk, sizeof *chunk) == 0
                              ? unpack(container, &header, bytes)
                              : "its header is wrong";
    return !problem || container_damaged(container, index, problem, error);
}

bool container_check(const struct container *container, GError **error)
{
    for (size_t i = 0; i < container->chunks->len; i++)
        if (!container_read(container, i, NULL, error))
            return false;
    return true;
}

json_t *container_read_json(const struct container *container, size_t index, GError **error)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    if (!container_read(container, index, bytes, error))
        return NULL;
    g_autoptr(json_t) json = json_loadb((const char *)bytes->data, bytes->len, 0, NULL);
    if (json_is_object(json))
        return g_steal_pointer(&json);
    container_damaged(container, index, "it is not a JSON object", error);
    return NULL;
}

static bool read_index(struct container *container, uint64_t offset, GError **error)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    struct chunk_header header;
    if (!read_header(container, offset, &header) || header.chunk.type != CHUNK_INDEX ||
        unpack(container, &header, bytes))
        return damaged_at(container, offset, "the index is wrong", error);
    g_array_append_vals(container->chunks, bytes->data, (guint)(bytes->len / sizeof(struct chunk)));
    container->end = container->size;
    for (guint i = 1; i < container->chunks->len; i++)
        if (container_chunk(container, i)->offset <= container_chunk(container, i - 1)->offset)
            return damaged_at(container, offset, "the index is out of order", error);
    return true;
}

/* For a file without a trailer. */
static bool scan(struct container *container, GError **error)
{
    struct chunk_header header;
    for (container->end = sizeof(struct file_header);
         container->size - container->end >= sizeof header;) {
        if (!read_header(container, container->end, &header))
            return damaged_at(container, container->end, "its header is wrong", error);
        if (container->size - container->end - sizeof header < header.packed_size ||
            header.chunk.type == CHUNK_INDEX)
            break;
        g_array_append_val(container->chunks, header.chunk);
        container->end += sizeof header + header.packed_size;
    }
    return true;
}

static bool check_identity(const struct container *container, enum container_kind kind,
                           GError **error)
{
    struct file_header header;
    if (!read_at(container, 0, &header, sizeof header) ||
        memcmp(header.magic, CONTAINER_MAGIC, MAGIC_BYTES) != 0)
        return fail(error, STATUS_FAILED, "%s is not an ascvm %s; make one with %s",
                    container->path, container->noun,
                    kind == CONTAINER_TRACE ? "--trace" : "--record");
    if (header.version > container_version(header.kind))
        return fail(error, STATUS_FAILED,
                    "%s has format version %u, and this ascvm reads up to %u; use a newer ascvm",
                    container->path, header.version, container_version(header.kind));
    if (header.version == 0 || header.kind < CONTAINER_TRACE || header.kind > CONTAINER_RECORDING)
        return damaged_at(container, 0, "the file's header is wrong", error);
    return header.kind == kind ||
           fail(error, STATUS_FAILED, "%s is not a %s but a %s", container->path, container->noun,
                kind == CONTAINER_TRACE ? "recording; use `ascvm replay`"
                                        : "trace; use `ascvm trace`");
}

static bool read_contents(struct container *container, GError **error)
{
    struct file_trailer trailer;
    bool whole = read_at(container, container->size - sizeof trailer, &trailer, sizeof trailer) &&
                 memcmp(trailer.magic, CONTAINER_MAGIC, MAGIC_BYTES) == 0;
    if (!(whole ? read_index(container, trailer.index_offset, error) : scan(container, error)))
        return false;
    size_t count = container->chunks->len;
    if (count == 0 || container_chunk(container, 0)->type != CHUNK_MANIFEST)
        return fail(error, STATUS_FAILED,
                    "%s is truncated at byte %" PRIu64
                    ", before its manifest ends; copy or make the %s again",
                    container->path, container->size, container->noun);
    container->manifest = container_read_json(container, 0, error);
    if (!container->manifest || !whole ||
        container_chunk(container, count - 1)->type != CHUNK_SUMMARY)
        return container->manifest != NULL;
    container->summary = container_read_json(container, count - 1, error);
    return container->summary != NULL;
}

struct container *container_open(const char *path, enum container_kind kind, GError **error)
{
    struct container *container = g_new0(struct container, 1);
    struct stat status = {0};
    container->path = g_strdup(path);
    container->noun = kind == CONTAINER_TRACE ? "trace" : "recording";
    container->chunks = g_array_new(false, false, sizeof(struct chunk));
    container->file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool opened = container->file >= 0 && fstat(container->file, &status) == 0;
    container->size = (uint64_t)status.st_size;
    if (!opened)
        fail(error, STATUS_FAILED, "cannot open %s: %s; check the path", path, g_strerror(errno));
    else if (!S_ISREG(status.st_mode))
        fail(error, STATUS_FAILED, "%s is not a regular file; save the %s to one first", path,
             container->noun);
    else if (check_identity(container, kind, error) && read_contents(container, error))
        return container;
    container_close(container);
    return NULL;
}

void container_close(struct container *container)
{
    if (container->file >= 0)
        close(container->file);
    json_decref(container->manifest);
    json_decref(container->summary);
    g_array_unref(container->chunks);
    g_free(container->path);
    g_free(container);
}
