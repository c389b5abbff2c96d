#include "cache/remote/job_queue.h"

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

struct job_queue {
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
    struct job_queue_counts counts;
};

static void drop(struct job_queue *queue, struct kept_page *page)
{
    g_hash_table_remove(queue->pages, &page->name);
    g_queue_unlink(&queue->recency, &page->recency);
    queue->kept_bytes -= g_bytes_get_size(page->packed);
    g_bytes_unref(page->packed);
    g_free(page);
}

struct job_queue *job_queue_open(const struct server *server, XXH128_hash_t build_id,
                                 const char *name, unsigned width, GError **error)
{
    struct job_queue queue = {.server = server,
                              .connection = connection_open(server, error),
                              .build_id = text_of_hash(build_id),
                              .name = name,
                              .width = width};
    if (!queue.connection)
        return NULL;
    queue.pages = g_hash_table_new(hash_key, hash_keys_equal);
    return g_memdup2(&queue, sizeof queue);
}

void job_queue_close(struct job_queue *queue)
{
    for (unsigned i = 0; i < queue->width; i++)
        connection_send(queue->connection, "XGROUP DELCONSUMER " JOBS_KEY " " WORKER_GROUP " %s/%u",
                        queue->build_id.text, queue->name, i);
    connection_finish(queue->connection, NULL);
    connection_close(queue->connection);
    while (queue->recency.head)
        drop(queue, queue->recency.head->data);
    g_hash_table_unref(queue->pages);
    g_free(queue);
}

bool job_queue_recover(struct job_queue *queue, GError **error)
{
    if (!queue->connection->failure)
        return true;
    connection_finish(queue->connection, error);
    queue->has_joined = false;
    struct connection *fresh =
        connection_is_lost(queue->connection) ? connection_open(queue->server, NULL) : NULL;
    if (fresh) {
        connection_close(queue->connection);
        queue->connection = fresh;
    }
    return false;
}

/* That the group exists already is no failure, and any other shows at the next read. */
static void join(struct job_queue *queue)
{
    connection_send(queue->connection, "XGROUP CREATE " JOBS_KEY " " WORKER_GROUP " $ MKSTREAM",
                    queue->build_id.text);
    connection_finish(queue->connection, NULL);
    queue->has_joined = true;
    queue->announced_at = 0;
}

/* A read of a consumer's history marks it as seen, which before Redis 7.2 a read that finds no new
 * job does not. There is one consumer for each job that this worker can take. */
static void announce(struct job_queue *queue)
{
    queue->announced_at = g_get_monotonic_time();
    for (unsigned i = 0; i < queue->width; i++)
        connection_send(queue->connection,
                        "XREADGROUP GROUP " WORKER_GROUP " %s/%u COUNT 1 STREAMS " JOBS_KEY " 0",
                        queue->name, i, queue->build_id.text);
    connection_send(queue->connection, "EXPIRE " JOBS_KEY " %d", queue->build_id.text,
                    MESSAGE_SECONDS);
}

static void skip_earlier_replies(struct connection *connection, unsigned wanted)
{
    while (connection->replies_due > wanted)
        reply_free(connection_receive(connection));
}

size_t job_queue_take(struct job_queue *queue, struct received_job *jobs)
{
    struct connection *connection = queue->connection;
    if (!queue->has_joined)
        join(queue);
    if (g_get_monotonic_time() - queue->announced_at >= READ_MILLISECONDS * G_TIME_SPAN_MILLISECOND)
        announce(queue);
    connection_send(connection,
                    "XREADGROUP GROUP " WORKER_GROUP
                    " %s/0 COUNT %u BLOCK %d NOACK STREAMS " JOBS_KEY " >",
                    queue->name, queue->width, READ_MILLISECONDS, queue->build_id.text);
    connection_send(connection, "TIME");
    skip_earlier_replies(connection, 2);
    g_autoptr(redisReply) streams = connection_receive(connection);
    g_autoptr(redisReply) time = connection_receive(connection);
    const uint64_t now =
        reply_number(reply_item(time, 0)) * 1000 + reply_number(reply_item(time, 1)) / 1000;

    const redisReply *items = reply_item(reply_item(streams, 0), 1);
    size_t count = 0;
    for (size_t i = 0; i < MIN(reply_length(items), queue->width); i++) {
        /* An item is its ID, which starts with its time in milliseconds, and a list of fields. */
        const redisReply *id = reply_item(reply_item(items, i), 0);
        g_autoptr(GBytes) packed = reply_bytes(reply_item(reply_item(reply_item(items, i), 1), 1));
        if (reply_text(id))
            connection_send(connection, "XDEL " JOBS_KEY " %s", queue->build_id.text,
                            reply_text(id));
        jobs[count].bytes = unpack_bytes(packed, NULL, &jobs[count].size);
        jobs[count].age_nanoseconds = (now - MIN(now, reply_number(id))) * 1000000;
        count += jobs[count].bytes != NULL;
    }
    return count;
}

void job_queue_answer(struct job_queue *queue, XXH128_hash_t run, const void *result, size_t size)
{
    g_autoptr(GBytes) packed = pack_bytes(result, size);
    connection_send(queue->connection, "RPUSH " RESULTS_KEY " %b", text_of_hash(run).text,
                    BYTES_ARGUMENT(packed));
    connection_send(queue->connection, "EXPIRE " RESULTS_KEY " %d", text_of_hash(run).text,
                    MESSAGE_SECONDS);
}

static void keep(struct job_queue *queue, XXH128_hash_t name, GBytes *packed)
{
    struct kept_page *page = g_new(struct kept_page, 1);
    *page = (struct kept_page){name, packed, {.data = page}};
    g_hash_table_insert(queue->pages, &page->name, page);
    g_queue_push_head_link(&queue->recency, &page->recency);
    queue->kept_bytes += g_bytes_get_size(packed);
    queue->counts.pages++;
    queue->counts.page_bytes += g_bytes_get_size(packed);
}

void job_queue_fetch(struct job_queue *queue, const GArray *names)
{
    struct connection *connection = queue->connection;
    while (queue->kept_bytes > MOST_KEPT_BYTES)
        drop(queue, queue->recency.tail->data);
    for (guint next = 0; next < names->len;) {
        g_autoptr(GHashTable) asked = g_hash_table_new(hash_key, hash_keys_equal);
        const XXH128_hash_t *order[PAGES_PER_TRIP];
        unsigned count = 0;
        for (; next < names->len && count < PAGES_PER_TRIP; next++) {
            XXH128_hash_t *name = &g_array_index(names, XXH128_hash_t, next);
            if (g_hash_table_contains(queue->pages, name) || !g_hash_table_add(asked, name))
                continue;
            connection_send(connection, "GET " PAGE_KEY, text_of_hash(*name).text);
            order[count++] = name;
        }
        if (count > 0)
            skip_earlier_replies(connection, count);
        for (unsigned i = 0; i < count; i++) {
            g_autoptr(redisReply) reply = connection_receive(connection);
            if (reply_text(reply))
                keep(queue, *order[i], reply_bytes(reply));
        }
    }
}

bool job_queue_page(struct job_queue *queue, XXH128_hash_t name, void *bytes, size_t size)
{
    struct kept_page *page = g_hash_table_lookup(queue->pages, &name);
    if (!page)
        return false;
    g_queue_unlink(&queue->recency, &page->recency);
    g_queue_push_head_link(&queue->recency, &page->recency);
    if (unpack_into(page->packed, &name, bytes, size))
        return true;
    drop(queue, page);
    return false;
}

struct job_queue_counts job_queue_take_counts(struct job_queue *queue)
{
    struct job_queue_counts counts = queue->counts;
    counts.round_trips = queue->connection->round_trips;
    queue->connection->round_trips = 0;
    queue->counts = (struct job_queue_counts){0};
    return counts;
}
