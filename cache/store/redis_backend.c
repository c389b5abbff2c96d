/* cache/store/redis_backend.c - a backend on a server. Every key expires, so that the server's own
 * eviction bounds it. */
#include "cache/store/backend.h"
#include "cache/store/server.h"

#include <string.h>

#define ENTRY_KEY KEY_PREFIX "entry:"
#define INDEX_KEY KEY_PREFIX "cards:"
#define LOOPS_KEY KEY_PREFIX "loops:"

enum { KEPT_SECONDS = 7 * 24 * 3600 };

struct redis_backend {
    struct store_backend base;
    struct connection *connection;
};

static struct connection *connection_of(struct store_backend *backend)
{
    return ((struct redis_backend *)backend)->connection;
}

static void receive_all(struct connection *connection, GPtrArray *values, size_t most)
{
    g_autoptr(redisReply) reply = connection_receive(connection);
    for (size_t i = 0; i < MIN(reply_length(reply), most); i++)
        if (reply_text(reply_item(reply, i)))
            g_ptr_array_add(values, reply_bytes(reply_item(reply, i)));
}

static bool list(struct store_backend *backend, XXH128_hash_t program, GPtrArray *records,
                 GPtrArray *notes, GError **error)
{
    struct connection *connection = connection_of(backend);
    connection_send(connection, "LRANGE " INDEX_KEY "%s %d -1", text_of_hash(program).text,
                    -MAX_INDEX_RECORDS);
    connection_send(connection, "HVALS " LOOPS_KEY "%s", text_of_hash(program).text);
    receive_all(connection, records, MAX_INDEX_RECORDS);
    receive_all(connection, notes, MAX_NOTES);
    return connection_finish(connection, error);
}

static bool get(struct store_backend *backend, const XXH128_hash_t *names, size_t count,
                GBytes **bodies, GError **error)
{
    struct connection *connection = connection_of(backend);
    for (size_t i = 0; i < count; i++)
        connection_send(connection, "GET " ENTRY_KEY "%s", text_of_hash(names[i]).text);
    for (size_t i = 0; i < count; i++) {
        g_autoptr(redisReply) reply = connection_receive(connection);
        bodies[i] = reply_bytes(reply);
    }
    return connection_finish(connection, error);
}

static bool put(struct store_backend *backend, XXH128_hash_t program,
                const struct packed_item *items, size_t count, GError **error)
{
    struct connection *connection = connection_of(backend);
    const struct hash_text owner = text_of_hash(program);
    for (const struct packed_item *item = items; count > 0; item++, count--) {
        if (!item->record) {
            connection_send(connection, "HSET " LOOPS_KEY "%s %llx %b", owner.text,
                            (unsigned long long)item->head, BYTES_ARGUMENT(item->body));
            continue;
        }
        connection_send(connection, "SET " ENTRY_KEY "%s %b EX %d", text_of_hash(item->name).text,
                        BYTES_ARGUMENT(item->body), KEPT_SECONDS);
        connection_send(connection, "RPUSH " INDEX_KEY "%s %b", owner.text,
                        BYTES_ARGUMENT(item->record));
    }
    connection_send(connection, "LTRIM " INDEX_KEY "%s %d -1", owner.text, -MAX_INDEX_RECORDS);
    connection_send(connection, "EXPIRE " INDEX_KEY "%s %d", owner.text, KEPT_SECONDS);
    connection_send(connection, "EXPIRE " LOOPS_KEY "%s %d", owner.text, KEPT_SECONDS);
    return connection_finish(connection, error);
}

/* Has `visit` send commands about each batch of ascvm's keys. The server may hold others. */
static bool scan(struct connection *connection,
                 void (*visit)(struct connection *, const redisReply *keys, struct store_totals *),
                 struct store_totals *totals, GError **error)
{
    uint64_t cursor = 0;
    do {
        connection_send(connection, "SCAN %llu MATCH " KEY_PREFIX "* COUNT 1024",
                        (unsigned long long)cursor);
        g_autoptr(redisReply) reply = connection_receive(connection);
        cursor = reply_number(reply_item(reply, 0));
        visit(connection, reply_item(reply, 1), totals);
        if (!connection_finish(connection, error))
            return false;
    } while (cursor != 0);
    return true;
}

static const char *key_at(const redisReply *keys, size_t index)
{
    const char *key = reply_text(reply_item(keys, index));
    return key ? key : KEY_PREFIX;
}

static uint64_t receive_number(struct connection *connection)
{
    g_autoptr(redisReply) reply = connection_receive(connection);
    return reply_number(reply);
}

static void count_keys(struct connection *connection, const redisReply *keys,
                       struct store_totals *totals)
{
    for (size_t i = 0; i < reply_length(keys); i++) {
        connection_send(connection, "MEMORY USAGE %s", key_at(keys, i));
        if (g_str_has_prefix(key_at(keys, i), LOOPS_KEY))
            connection_send(connection, "HLEN %s", key_at(keys, i));
    }
    for (size_t i = 0; i < reply_length(keys); i++) {
        totals->bytes += receive_number(connection);
        totals->loops +=
            g_str_has_prefix(key_at(keys, i), LOOPS_KEY) ? receive_number(connection) : 0;
        totals->entries += g_str_has_prefix(key_at(keys, i), ENTRY_KEY) ? 1 : 0;
        totals->programs += g_str_has_prefix(key_at(keys, i), INDEX_KEY) ? 1 : 0;
    }
}

static bool count_all(struct store_backend *backend, struct store_totals *totals, GError **error)
{
    static const char field[] = "\nmaxmemory:";
    struct connection *connection = connection_of(backend);
    connection_send(connection, "INFO memory");
    g_autoptr(redisReply) reply = connection_receive(connection);
    const char *limit = reply_text(reply) ? strstr(reply_text(reply), field) : NULL;
    *totals = (struct store_totals){
        .limit_bytes = limit ? g_ascii_strtoull(limit + strlen(field), NULL, 10) : UNKNOWN_LIMIT};
    /* Many servers keep INFO from their users. One that is lost shows in the scan. */
    connection_finish(connection, NULL);
    return scan(connection, count_keys, totals, error);
}

static void delete_keys(struct connection *connection, const redisReply *keys,
                        struct store_totals *totals)
{
    (void)totals;
    for (size_t i = 0; i < reply_length(keys); i++)
        connection_send(connection, "UNLINK %s", key_at(keys, i));
}

static bool clear(struct store_backend *backend, GError **error)
{
    return scan(connection_of(backend), delete_keys, NULL, error);
}

static void close_backend(struct store_backend *backend)
{
    connection_close(connection_of(backend));
    g_free(backend);
}

struct store_backend *redis_backend_open(const struct server *server, GError **error)
{
    static const struct store_backend_methods methods = {list,      get,   put,
                                                         count_all, clear, close_backend};
    const struct redis_backend backend = {{&methods, true}, connection_open(server, error)};
    return backend.connection ? g_memdup2(&backend, sizeof backend) : NULL;
}
