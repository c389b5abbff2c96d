#include "traces/log.h"

#include <string.h>

/* The answers are one stream of bytes, which chunks cut anywhere. */
struct log_writer {
    struct container_writer *container;
    struct chunk chunk;
    struct chunk latest;
    GByteArray *bytes;
};

struct log_writer *log_writer_create(struct container_writer *container)
{
    struct log_writer log = {
        container, {.type = CHUNK_RECORDS}, {.type = CHUNK_RECORDS}, g_byte_array_new()};
    return g_memdup2(&log, sizeof log);
}

static void flush(struct log_writer *log)
{
    container_add(log->container, log->chunk, log->bytes->data, log->bytes->len);
    g_byte_array_set_size(log->bytes, 0);
    log->chunk = log->latest;
}

static void put_bytes(struct log_writer *log, const uint8_t *bytes, size_t size)
{
    for (size_t done = 0, part = 0; done < size; done += part) {
        part = MIN(size - done, USUAL_CHUNK_BYTES - log->bytes->len);
        g_byte_array_append(log->bytes, bytes + done, (guint)part);
        if (log->bytes->len == USUAL_CHUNK_BYTES)
            flush(log);
    }
}

void log_put(struct log_writer *log, struct question_to_host question, int64_t result,
             const void *bytes, size_t size)
{
    const struct answer_from_host answer = {question, result, size};
    put_bytes(log, (const uint8_t *)&answer, sizeof answer);
    put_bytes(log, bytes, size);
    log->latest.record++;
    log->latest.instruction = question.instruction;
}

bool log_writer_finish(struct log_writer *log, const json_t *symbols, const json_t *summary,
                       GError **error)
{
    flush(log);
    log->chunk.type = CHUNK_SYMBOLS;
    for (size_t i = 0; i < json_array_size(symbols); i++)
        container_add_json(log->container, log->chunk, json_array_get(symbols, i));
    bool done = container_finish(g_steal_pointer(&log->container), log->latest, summary, error);
    log_writer_abandon(log);
    return done;
}

void log_writer_abandon(struct log_writer *log)
{
    if (log->container)
        container_abandon(log->container);
    g_byte_array_unref(log->bytes);
    g_free(log);
}

struct log_reader {
    const struct container *container;
    size_t next_chunk;
    GByteArray *bytes;
    size_t taken;
    struct answer_from_host peeked;
    bool has_peeked;
};

struct log_reader *log_reader_create(const struct container *container, GError **error)
{
    if (!container_check(container, error))
        return NULL;
    struct log_reader log = {.container = container, .bytes = g_byte_array_new()};
    return g_memdup2(&log, sizeof log);
}

void log_reader_destroy(struct log_reader *log)
{
    g_byte_array_unref(log->bytes);
    g_free(log);
}

static bool refill(struct log_reader *log)
{
    const struct container *container = log->container;
    while (log->taken == log->bytes->len) {
        if (log->next_chunk == container->chunks->len)
            return false;
        if (container_chunk(container, log->next_chunk++)->type != CHUNK_RECORDS)
            continue;
        log->taken = 0;
        if (!container_read(container, log->next_chunk - 1, log->bytes, NULL)) {
            g_byte_array_set_size(log->bytes, 0);
            log->next_chunk = container->chunks->len;
        }
    }
    return true;
}

bool log_take_bytes(struct log_reader *log, void *bytes, size_t size)
{
    for (size_t done = 0, part = 0; done < size; done += part, log->taken += part) {
        if (!refill(log))
            return false;
        part = MIN(size - done, log->bytes->len - log->taken);
        memcpy((uint8_t *)bytes + done, log->bytes->data + log->taken, part);
    }
    return true;
}

const struct answer_from_host *log_peek(struct log_reader *log)
{
    log->has_peeked = log->has_peeked || log_take_bytes(log, &log->peeked, sizeof log->peeked);
    return log->has_peeked ? &log->peeked : NULL;
}

bool log_next(struct log_reader *log, struct answer_from_host *answer)
{
    bool found = log_peek(log) != NULL;
    *answer = log->peeked;
    log->has_peeked = false;
    return found;
}
