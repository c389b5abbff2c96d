#include "cache/remote/intake.h"

#include "cache/remote/exchange_keys.h"
#include "state/page_hashes.h"

#include <string.h>

enum { PAGES_PER_TRIP = 1024 };

#define MOST_KEPT_BYTES MIB(512)

struct kept_page {
    XXH128_hash_t name;
    GBytes *packed;
    GList recency;
};

struct intake {
    const struct server *server;
    struct connection *connection;
    struct hash_text build_id;
    const char *name;
    unsigned width;
    bool has_joined;
    int64_t announced_at;
    GHashTable *pages; /* name -> kept page */
    GQueue recency;    /* most recently used first */
    uint64_t kept_bytes;
    struct intake_counts counts;
};

static void drop(struct intake *intake, struct kept_page *page)
{
    g_hash_table_remove(intake->pages, &page->name);
    g_queue_unlink(&intake->recency, &page->recency);
    intake->kept_bytes -= g_bytes_get_size(page->packed);
    g_bytes_unref(page->packed);
    g_free(page);
}

struct intake *intake_open(const struct server *server, XXH128_hash_t build_id, const char *name,
                           unsigned width, GError **error)
{
    struct intake intake = {.server = server,
                            .connection = connection_open(server, error),
                            .build_id = text_of_hash(build_id),
                            .name = name,
                            .width = width};
    if (!intake.connection)
        return NULL;
    intake.pages = g_hash_table_new(hash_key, hash_keys_equal);
    return g_memdup2(&intake, sizeof intake);
}

void intake_close(struct intake *intake)
{
    for (unsigned i = 0; i < intake->width; i++)
        connection_send(intake->connection,
                        "XGROUP DELCONSUMER " JOBS_KEY " " WORKER_GROUP " %s/%u",
                        intake->build_id.text, intake->name, i);
    connection_finish(intake->connection, NULL);
    connection_close(intake->connection);
    while (intake->recency.head)
        drop(intake, intake->recency.head->data);
    g_hash_table_unref(intake->pages);
    g_free(intake);
}

bool intake_recover(struct intake *intake, GError **error)
{
    if (!intake->connection->failure)
        return true;
    connection_finish(intake->connection, error);
    intake->has_joined = false;
    struct connection *fresh =
        connection_is_lost(intake->connection) ? connection_open(intake->server, NULL) : NULL;
    if (fresh) {
        connection_close(intake->connection);
        intake->connection = fresh;
    }
    return false;
}

/* That the group exists already is no failure, and any other shows at the next read. */
static void join(struct intake *intake)
{
    connection_send(intake->connection, "XGROUP CREATE " JOBS_KEY " " WORKER_GROUP " $ MKSTREAM",
                    intake->build_id.text);
    connection_finish(intake->connection, NULL);
    intake->has_joined = true;
    intake->announced_at = 0;
}

/* A read of a consumer's history marks it as seen, which before Redis 7.2 a read that finds no new
 * job does not. There is one consumer for each job that this worker can take. */
static void announce(struct intake *intake)
{
    intake->announced_at = g_get_monotonic_time();
    for (unsigned i = 0; i < intake->width; i++)
        connection_send(intake->connection,
                        "XREADGROUP GROUP " WORKER_GROUP " %s/%u COUNT 1 STREAMS " JOBS_KEY " 0",
                        intake->name, i, intake->build_id.text);
    connection_send(intake->connection, "EXPIRE " JOBS_KEY " %d", intake->build_id.text,
                    MESSAGE_SECONDS);
}

static void skip_earlier_replies(struct connection *connection, unsigned wanted)
{
    while (connection->replies_due > wanted)
        reply_free(connection_receive(connection));
}

size_t intake_take(struct intake *intake, struct order *orders)
{
    struct connection *connection = intake->connection;
    if (!intake->has_joined)
        join(intake);
    if (g_get_monotonic_time() - intake->announced_at >=
        READ_MILLISECONDS * G_TIME_SPAN_MILLISECOND)
        announce(intake);
    connection_send(connection,
                    "XREADGROUP GROUP " WORKER_GROUP
                    " %s/0 COUNT %u BLOCK %d NOACK STREAMS " JOBS_KEY " >",
                    intake->name, intake->width, READ_MILLISECONDS, intake->build_id.text);
    connection_send(connection, "TIME");
    skip_earlier_replies(connection, 2);
    g_autoptr(redisReply) streams = connection_receive(connection);
    g_autoptr(redisReply) time = connection_receive(connection);
    const uint64_t now =
        reply_number(reply_item(time, 0)) * 1000 + reply_number(reply_item(time, 1)) / 1000;

    const redisReply *items = reply_item(reply_item(streams, 0), 1);
    size_t count = 0;
    for (size_t i = 0; i < MIN(reply_length(items), intake->width); i++) {
        /* An item is its ID, which starts with its time in milliseconds, and a list of fields. */
        const redisReply *id = reply_item(reply_item(items, i), 0);
        g_autoptr(GBytes) packed = reply_bytes(reply_item(reply_item(reply_item(items, i), 1), 1));
        if (reply_text(id))
            connection_send(connection, "XDEL " JOBS_KEY " %s", intake->build_id.text,
                            reply_text(id));
        orders[count].bytes = unseal(packed, NULL, &orders[count].size);
        orders[count].age_nanoseconds = (now - MIN(now, reply_number(id))) * 1000000;
        count += orders[count].bytes != NULL;
    }
    return count;
}

void intake_answer(struct intake *intake, XXH128_hash_t run, const void *result, size_t size)
{
    g_autoptr(GBytes) packed = seal(result, size);
    connection_send(intake->connection, "RPUSH " RESULTS_KEY " %b", text_of_hash(run).text,
                    BYTES_ARGUMENT(packed));
    connection_send(intake->connection, "EXPIRE " RESULTS_KEY " %d", text_of_hash(run).text,
                    MESSAGE_SECONDS);
}

static void keep(struct intake *intake, XXH128_hash_t name, GBytes *packed)
{
    struct kept_page *page = g_new(struct kept_page, 1);
    *page = (struct kept_page){name, packed, {.data = page}};
    g_hash_table_insert(intake->pages, &page->name, page);
    g_queue_push_head_link(&intake->recency, &page->recency);
    intake->kept_bytes += g_bytes_get_size(packed);
    intake->counts.pages++;
    intake->counts.page_bytes += g_bytes_get_size(packed);
}

void intake_fetch(struct intake *intake, const GArray *names)
{
    struct connection *connection = intake->connection;
    while (intake->kept_bytes > MOST_KEPT_BYTES)
        drop(intake, intake->recency.tail->data);
    for (guint next = 0; next < names->len;) {
        g_autoptr(GHashTable) asked = g_hash_table_new(hash_key, hash_keys_equal);
        const XXH128_hash_t *order[PAGES_PER_TRIP];
        unsigned count = 0;
        for (; next < names->len && count < PAGES_PER_TRIP; next++) {
            XXH128_hash_t *name = &g_array_index(names, XXH128_hash_t, next);
            if (g_hash_table_contains(intake->pages, name) || !g_hash_table_add(asked, name))
                continue;
            connection_send(connection, "GET " PAGE_KEY, text_of_hash(*name).text);
            order[count++] = name;
        }
        if (count > 0)
            skip_earlier_replies(connection, count);
        for (unsigned i = 0; i < count; i++) {
            g_autoptr(redisReply) reply = connection_receive(connection);
            if (reply_text(reply))
                keep(intake, *order[i], reply_bytes(reply));
        }
    }
}

bool intake_page(struct intake *intake, XXH128_hash_t name, void *bytes, size_t size)
{
    struct kept_page *page = g_hash_table_lookup(intake->pages, &name);
    if (!page)
        return false;
    g_queue_unlink(&intake->recency, &page->recency);
    g_queue_push_head_link(&intake->recency, &page->recency);
    if (unseal_into(page->packed, &name, bytes, size))
        return true;
    drop(intake, page);
    return false;
}

struct intake_counts intake_take_counts(struct intake *intake)
{
    struct intake_counts counts = intake->counts;
    counts.round_trips = intake->connection->round_trips;
    intake->connection->round_trips = 0;
    intake->counts = (struct intake_counts){0};
    return counts;
}
