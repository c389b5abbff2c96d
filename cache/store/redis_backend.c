/* cache/store/redis_backend.c - a shelf on a server. Every key expires, so that the server's own
 * eviction bounds it. */
#include "cache/store/backend.h"
#include "cache/store/server.h"

#include <string.h>

#define ENTRY_KEY KEY_PREFIX "entry:"
#define CARDS_KEY KEY_PREFIX "cards:"
#define LOOPS_KEY KEY_PREFIX "loops:"

enum { KEPT_SECONDS = 7 * 24 * 3600 };

struct redis_shelf {
    struct shelf base;
    struct connection *connection;
};

static struct connection *connection_of(struct shelf *shelf)
{
    return ((struct redis_shelf *)shelf)->connection;
}

static void receive_all(struct connection *connection, GPtrArray *values, size_t most)
{
    g_autoptr(redisReply) reply = connection_receive(connection);
    for (size_t i = 0; i < MIN(reply_length(reply), most); i++)
        if (reply_text(reply_item(reply, i)))
            g_ptr_array_add(values, reply_bytes(reply_item(reply, i)));
}

static bool list(struct shelf *shelf, XXH128_hash_t program, GPtrArray *cards, GPtrArray *notes,
                 GError **error)
{
    struct connection *connection = connection_of(shelf);
    connection_send(connection, "LRANGE " CARDS_KEY "%s %d -1", text_of_hash(program).text,
                    -MAX_CARDS);
    connection_send(connection, "HVALS " LOOPS_KEY "%s", text_of_hash(program).text);
    receive_all(connection, cards, MAX_CARDS);
    receive_all(connection, notes, MAX_NOTES);
    return connection_finish(connection, error);
}

static bool get(struct shelf *shelf, const XXH128_hash_t *names, size_t count, GBytes **bodies,
                GError **error)
{
    struct connection *connection = connection_of(shelf);
    for (size_t i = 0; i < count; i++)
        connection_send(connection, "GET " ENTRY_KEY "%s", text_of_hash(names[i]).text);
    for (size_t i = 0; i < count; i++) {
        g_autoptr(redisReply) reply = connection_receive(connection);
        bodies[i] = reply_bytes(reply);
    }
    return connection_finish(connection, error);
}

static bool put(struct shelf *shelf, XXH128_hash_t program, const struct parcel *parcels,
                size_t count, GError **error)
{
    struct connection *connection = connection_of(shelf);
    const struct hash_text owner = text_of_hash(program);
    for (const struct parcel *parcel = parcels; count > 0; parcel++, count--) {
        if (!parcel->card) {
            connection_send(connection, "HSET " LOOPS_KEY "%s %llx %b", owner.text,
                            (unsigned long long)parcel->head, BYTES_ARGUMENT(parcel->body));
            continue;
        }
        connection_send(connection, "SET " ENTRY_KEY "%s %b EX %d", text_of_hash(parcel->name).text,
                        BYTES_ARGUMENT(parcel->body), KEPT_SECONDS);
        connection_send(connection, "RPUSH " CARDS_KEY "%s %b", owner.text,
                        BYTES_ARGUMENT(parcel->card));
    }
    connection_send(connection, "LTRIM " CARDS_KEY "%s %d -1", owner.text, -MAX_CARDS);
    connection_send(connection, "EXPIRE " CARDS_KEY "%s %d", owner.text, KEPT_SECONDS);
    connection_send(connection, "EXPIRE " LOOPS_KEY "%s %d", owner.text, KEPT_SECONDS);
    return connection_finish(connection, error);
}

/* Has `visit` send commands about each batch of ascvm's keys. The server may hold others. */
static bool scan(struct connection *connection,
                 void (*visit)(struct connection *, const redisReply *keys, struct shelf_totals *),
                 struct shelf_totals *totals, GError **error)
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
                       struct shelf_totals *totals)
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
        totals->programs += g_str_has_prefix(key_at(keys, i), CARDS_KEY) ? 1 : 0;
    }
}

static bool count_all(struct shelf *shelf, struct shelf_totals *totals, GError **error)
{
    static const char field[] = "\nmaxmemory:";
    struct connection *connection = connection_of(shelf);
    connection_send(connection, "INFO memory");
    g_autoptr(redisReply) reply = connection_receive(connection);
    const char *limit = reply_text(reply) ? strstr(reply_text(reply), field) : NULL;
    *totals = (struct shelf_totals){
        .limit_bytes = limit ? g_ascii_strtoull(limit + strlen(field), NULL, 10) : UNKNOWN_LIMIT};
    /* Many servers keep INFO from their users. One that is lost shows in the scan. */
    connection_finish(connection, NULL);
    return scan(connection, count_keys, totals, error);
}

static void delete_keys(struct connection *connection, const redisReply *keys,
                        struct shelf_totals *totals)
{
    (void)totals;
    for (size_t i = 0; i < reply_length(keys); i++)
        connection_send(connection, "UNLINK %s", key_at(keys, i));
}

static bool clear(struct shelf *shelf, GError **error)
{
    return scan(connection_of(shelf), delete_keys, NULL, error);
}

static void close_shelf(struct shelf *shelf)
{
    connection_close(connection_of(shelf));
    g_free(shelf);
}

struct shelf *redis_shelf_open(const struct server *server, GError **error)
{
    static const struct shelf_methods methods = {list, get, put, count_all, clear, close_shelf};
    const struct redis_shelf shelf = {{&methods, true}, connection_open(server, error)};
    return shelf.connection ? g_memdup2(&shelf, sizeof shelf) : NULL;
}
