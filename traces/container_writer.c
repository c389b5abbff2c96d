/* traces/container_writer.c - writes a container from start to end, without seeking. */
#include "state/failure.h"
#include "state/threads.h"
#include "traces/framing.h"
#include "traces/output.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

enum { COMPRESSION_LEVEL = 1, QUEUED_CHUNKS = 4 };

/* A chunk on its way to the thread. One without bytes ends the thread. */
struct queued_chunk {
    struct chunk chunk;
    GByteArray *bytes;
};

struct container_writer {
    struct output *output;
    ZSTD_CCtx *compressor;
    GByteArray *packed;
    GArray *chunks;
    uint64_t offset;
    GError *failure;
    _Atomic bool has_failed;

    /* While there is a thread, the members above are its own, except `has_failed`. */
    GThread *thread;
    GAsyncQueue *full;
    GAsyncQueue *empty;
    struct queued_chunk queued[QUEUED_CHUNKS];
};

static void put(struct container_writer *writer, const void *bytes, size_t size)
{
    if (!writer->failure)
        output_write(writer->output, bytes, size, &writer->failure);
    writer->has_failed = writer->failure != NULL;
    writer->offset += size;
}

struct container_writer *container_create(const char *path, enum container_kind kind,
                                          const json_t *manifest, GError **error)
{
    struct output *output =
        output_open(path, kind == CONTAINER_TRACE ? OUTPUT_TRACE : OUTPUT_RECORDING, error);
    if (!output)
        return NULL;
    struct container_writer *writer = g_new(struct container_writer, 1);
    *writer = (struct container_writer){.output = output,
                                        .compressor = ZSTD_createCCtx(),
                                        .packed = g_byte_array_new(),
                                        .chunks = g_array_new(false, false, sizeof(struct chunk))};
    put(writer, &(struct file_header){CONTAINER_MAGIC, container_version(kind), kind},
        sizeof(struct file_header));
    container_add_json(writer, (struct chunk){.type = CHUNK_MANIFEST}, manifest);
    if (!writer->failure)
        return writer;
    g_propagate_error(error, g_steal_pointer(&writer->failure));
    container_abandon(writer);
    return NULL;
}

struct output *container_hold_output(struct container_writer *writer)
{
    return output_hold(writer->output);
}

static void write_chunk(struct container_writer *writer, struct chunk chunk, const void *bytes,
                        size_t size)
{
    if (!writer->failure && size > LARGEST_CHUNK_BYTES)
        fail(&writer->failure, STATUS_FAILED,
             "cannot write %s: one part of it exceeds 64 MiB; write less", writer->output->name);
    writer->has_failed = writer->failure != NULL;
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

static gpointer write_queued_chunks(gpointer context)
{
    struct container_writer *writer = context;
    for (struct queued_chunk *queued = NULL; (queued = g_async_queue_pop(writer->full))->bytes;) {
        write_chunk(writer, queued->chunk, queued->bytes->data, queued->bytes->len);
        g_async_queue_push(writer->empty, queued);
    }
    return NULL;
}

void container_use_thread(struct container_writer *writer)
{
    writer->full = g_async_queue_new();
    writer->empty = g_async_queue_new();
    for (size_t i = 0; i < QUEUED_CHUNKS; i++) {
        writer->queued[i].bytes = g_byte_array_new();
        g_async_queue_push(writer->empty, &writer->queued[i]);
    }
    writer->thread = thread_start("container", write_queued_chunks, writer);
}

static void end_thread(struct container_writer *writer)
{
    struct queued_chunk last = {0};
    if (!writer->thread)
        return;
    g_async_queue_push(writer->full, &last);
    g_thread_join(g_steal_pointer(&writer->thread));
    for (size_t i = 0; i < QUEUED_CHUNKS; i++)
        g_byte_array_unref(writer->queued[i].bytes);
    g_async_queue_unref(writer->full);
    g_async_queue_unref(writer->empty);
}

void container_add(struct container_writer *writer, struct chunk chunk, const void *bytes,
                   size_t size)
{
    if (!writer->thread) {
        write_chunk(writer, chunk, bytes, size);
        return;
    }
    struct queued_chunk *queued = g_async_queue_pop(writer->empty);
    queued->chunk = chunk;
    /* One byte too many is enough to have it refused. */
    g_byte_array_append(g_byte_array_set_size(queued->bytes, 0), bytes,
                        (guint)MIN(size, LARGEST_CHUNK_BYTES + 1));
    g_async_queue_push(writer->full, queued);
}

void container_add_json(struct container_writer *writer, struct chunk chunk, const json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    container_add(writer, chunk, text, strlen(text));
    free(text);
}

bool container_is_busy(const struct container_writer *writer)
{
    return writer->thread && g_async_queue_length(writer->empty) < QUEUED_CHUNKS;
}

bool container_has_failed(const struct container_writer *writer)
{
    return writer->has_failed;
}

bool container_finish(struct container_writer *writer, struct chunk last, const json_t *summary,
                      GError **error)
{
    end_thread(writer);
    last.type = CHUNK_SUMMARY;
    container_add_json(writer, last, summary);
    struct file_trailer trailer = {writer->offset, CONTAINER_MAGIC};
    last.type = CHUNK_INDEX;
    container_add(writer, last, writer->chunks->data, writer->chunks->len * sizeof(struct chunk));
    put(writer, &trailer, sizeof trailer);

    bool done = !writer->failure && output_commit(g_steal_pointer(&writer->output), error);
    if (writer->failure) {
        output_salvage(g_steal_pointer(&writer->output));
        g_propagate_error(error, g_steal_pointer(&writer->failure));
    }
    container_abandon(writer);
    return done;
}

void container_abandon(struct container_writer *writer)
{
    end_thread(writer);
    output_abandon(writer->output);
    ZSTD_freeCCtx(writer->compressor);
    g_byte_array_unref(writer->packed);
    g_array_unref(writer->chunks);
    g_clear_error(&writer->failure);
    g_free(writer);
}
