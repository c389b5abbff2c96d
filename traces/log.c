#include "traces/log.h"

#include <string.h>
#include <xxhash.h>

/* Each program that a run starts reads the same libraries again. A reader holds such bytes in
 * memory, so their total is limited. */
enum { LEAST_RECURRING_BYTES = 16 << 10, MOST_RECURRING_BYTES = 256 << 20 };

/* The answers are one stream of bytes, which chunks cut anywhere. */
struct log_writer {
    struct container_writer *container;
    struct chunk chunk;
    struct chunk latest;
    GByteArray *bytes;
    GHashTable *seen; /* the hash of an answer's bytes -> their number, or 0 if they came once */
    uint32_t recurring_count;
    size_t recurring_bytes;
};

struct log_writer *log_writer_create(struct container_writer *container)
{
    struct log_writer log = {.container = container,
                             .chunk.type = CHUNK_RECORDS,
                             .latest.type = CHUNK_RECORDS,
                             .bytes = g_byte_array_new(),
                             .seen = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
                                                           (GDestroyNotify)g_bytes_unref, NULL)};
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

static uint32_t recurring_number(struct log_writer *log, const void *bytes, size_t size)
{
    if (size < LEAST_RECURRING_BYTES || size > MOST_RECURRING_BYTES)
        return 0;
    const XXH128_hash_t hash = XXH3_128bits(bytes, size);
    GBytes *key = g_bytes_new(&hash, sizeof hash);
    gpointer number = NULL;
    if (g_hash_table_lookup_extended(log->seen, key, NULL, &number) && !number &&
        log->recurring_bytes + size <= MOST_RECURRING_BYTES) {
        number = GUINT_TO_POINTER(++log->recurring_count);
        log->recurring_bytes += size;
    }
    g_hash_table_insert(log->seen, key, number);
    return GPOINTER_TO_UINT(number);
}

void log_put(struct log_writer *log, struct question_to_host question, int64_t result,
             const void *bytes, size_t size)
{
    const uint32_t known = log->recurring_count;
    const struct answer_from_host answer = {question, result, (uint32_t)size,
                                            recurring_number(log, bytes, size)};
    put_bytes(log, (const uint8_t *)&answer, sizeof answer);
    if (answer.recurring == 0 || answer.recurring > known)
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
    g_hash_table_unref(log->seen);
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
    GPtrArray *recurring; /* of GBytes */
    size_t recurring_bytes;
};

struct log_reader *log_reader_create(const struct container *container, GError **error)
{
    if (!container_check(container, error))
        return NULL;
    struct log_reader log = {.container = container,
                             .bytes = g_byte_array_new(),
                             .recurring =
                                 g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref)};
    return g_memdup2(&log, sizeof log);
}

void log_reader_destroy(struct log_reader *log)
{
    g_ptr_array_unref(log->recurring);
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

static bool take(struct log_reader *log, void *bytes, size_t size)
{
    for (size_t done = 0, part = 0; done < size; done += part, log->taken += part) {
        if (!refill(log))
            return false;
        part = MIN(size - done, log->bytes->len - log->taken);
        memcpy((uint8_t *)bytes + done, log->bytes->data + log->taken, part);
    }
    return true;
}

bool log_take_bytes(struct log_reader *log, const struct answer_from_host *answer, void *bytes)
{
    if (answer->recurring == 0)
        return take(log, bytes, answer->size);
    if (answer->recurring <= log->recurring->len) {
        GBytes *known = log->recurring->pdata[answer->recurring - 1];
        return g_bytes_get_size(known) == answer->size &&
               memcpy(bytes, g_bytes_get_data(known, NULL), answer->size);
    }
    log->recurring_bytes += answer->size;
    if (answer->size < LEAST_RECURRING_BYTES || log->recurring_bytes > MOST_RECURRING_BYTES ||
        !take(log, bytes, answer->size))
        return false;
    g_ptr_array_add(log->recurring, g_bytes_new(bytes, answer->size));
    return true;
}

const struct answer_from_host *log_peek(struct log_reader *log)
{
    log->has_peeked = log->has_peeked || take(log, &log->peeked, sizeof log->peeked);
    return log->has_peeked ? &log->peeked : NULL;
}

bool log_next(struct log_reader *log, struct answer_from_host *answer)
{
    bool found = log_peek(log) != NULL;
    *answer = log->peeked;
    log->has_peeked = false;
    return found;
}

void log_copy(struct log_writer *log, const struct container *recording)
{
    for (size_t i = 0; i < recording->chunks->len; i++) {
        const struct chunk *chunk = container_chunk(recording, i);
        if (chunk->type == CHUNK_RECORDS && container_read(recording, i, log->bytes, NULL))
            container_add(log->container, *chunk, log->bytes->data, log->bytes->len);
        log->latest.record = chunk->record;
        log->latest.instruction = chunk->instruction;
    }
    g_byte_array_set_size(log->bytes, 0);
    log->chunk = log->latest;
}
