/* traces/container_writer.c - writes a container from start to end, without seeking. */
#include "state/failure.h"
#include "traces/framing.h"
#include "traces/output.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

enum { COMPRESSION_LEVEL = 1 };

struct container_writer {
    struct output *output;
    ZSTD_CCtx *compressor;
    GByteArray *packed;
    GArray *chunks;
    uint64_t offset;
    GError *failure;
};

static void put(struct container_writer *writer, const void *bytes, size_t size)
{
    if (!writer->failure)
        output_write(writer->output, bytes, size, &writer->failure);
    writer->offset += size;
}

struct container_writer *container_create(const char *path, enum container_kind kind,
                                          const json_t *manifest, GError **error)
{
    struct output *output = output_open(path, error);
    if (!output)
        return NULL;
    struct container_writer *writer = g_new(struct container_writer, 1);
    *writer = (struct container_writer){output,
                                        ZSTD_createCCtx(),
                                        g_byte_array_new(),
                                        g_array_new(false, false, sizeof(struct chunk)),
                                        0,
                                        NULL};
    put(writer, &(struct file_header){CONTAINER_MAGIC, CONTAINER_VERSION, kind},
        sizeof(struct file_header));
    container_add_json(writer, (struct chunk){.type = CHUNK_MANIFEST}, manifest);
    if (!writer->failure)
        return writer;
    g_propagate_error(error, g_steal_pointer(&writer->failure));
    container_abandon(writer);
    return NULL;
}

void container_add(struct container_writer *writer, struct chunk chunk, const void *bytes,
                   size_t size)
{
    if (!writer->failure && size > LARGEST_CHUNK_BYTES)
        fail(&writer->failure, STATUS_FAILED,
             "cannot write %s: one part of it exceeds 64 MiB; write less", writer->output->name);
    if (writer->failure)
        return;
    g_byte_array_set_size(writer->packed, (guint)ZSTD_compressBound(size));
    size_t packed_size = ZSTD_compressCCtx(writer->compressor, writer->packed->data,
                                           writer->packed->len, bytes, size, COMPRESSION_LEVEL);
    g_assert(!ZSTD_isError(packed_size));
    chunk.offset = writer->offset;
    struct chunk_header header = {chunk, (uint32_t)packed_size, (uint32_t)size,
                                  XXH3_64bits(writer->packed->data, packed_size), 0};
    header.header_checksum = header_checksum(&header);
    put(writer, &header, sizeof header);
    put(writer, writer->packed->data, packed_size);
    g_array_append_val(writer->chunks, chunk);
}

void container_add_json(struct container_writer *writer, struct chunk chunk, const json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    container_add(writer, chunk, text, strlen(text));
    free(text);
}

const GError *container_failure(const struct container_writer *writer)
{
    return writer->failure;
}

bool container_finish(struct container_writer *writer, struct chunk last, const json_t *summary,
                      GError **error)
{
    last.type = CHUNK_SUMMARY;
    container_add_json(writer, last, summary);
    struct file_trailer trailer = {writer->offset, CONTAINER_MAGIC};
    last.type = CHUNK_INDEX;
    container_add(writer, last, writer->chunks->data, writer->chunks->len * sizeof(struct chunk));
    put(writer, &trailer, sizeof trailer);

    bool done = !writer->failure && output_commit(g_steal_pointer(&writer->output), error);
    if (writer->failure) {
        writer->output->created = false;
        g_propagate_error(error, g_steal_pointer(&writer->failure));
    }
    container_abandon(writer);
    return done;
}

void container_abandon(struct container_writer *writer)
{
    output_abandon(writer->output);
    ZSTD_freeCCtx(writer->compressor);
    g_byte_array_unref(writer->packed);
    g_array_unref(writer->chunks);
    g_clear_error(&writer->failure);
    g_free(writer);
}
