#include "cache/remote/exchange.h"

#include "cache/remote/exchange_keys.h"
#include "state/page_hashes.h"
#include "state/threads.h"

#include <stdatomic.h>
#include <string.h>

enum { PAGES_PER_TRIP = 512, BUSY_MESSAGES = 8192, STREAM_LENGTH = 1024, MAX_CREDITED = 4096 };

#define RECOUNT_MICROSECONDS (200 * G_TIME_SPAN_MILLISECOND)

struct message {
    bool is_job;
    XXH128_hash_t name; /* of a page */
    void *bytes;
    size_t size;
};

struct exchange {
    struct connection *out, *in;
    GThread *sender, *receiver;
    void (*warn)(const char *message);
    XXH128_hash_t build_id, run;
    atomic_uint workers;
    atomic_bool has_failed, closing;
    uint64_t results, result_bytes, job_bytes, page_bytes;

    /* The main run's. */
    GQueue posted;
    GHashTable *pages; /* names */
    int64_t pages_since;
    uint64_t last_ticket, pages_posted, waited_microseconds;
    json_t *credits;

    GMutex lock; /* for the rest */
    GCond flushed, delivered;
    GQueue messages;
    GHashTable *awaited; /* ticket -> delivery */
};

static void free_message(gpointer message)
{
    g_free(((struct message *)message)->bytes);
    g_free(message);
}

static void free_delivery(gpointer delivery)
{
    g_free(((struct delivery *)delivery)->bytes);
    g_free(delivery);
}

static void finish(struct exchange *exchange, struct connection *connection)
{
    g_autoptr(GError) error = NULL;
    if (!connection_finish(connection, &error) && !atomic_exchange(&exchange->has_failed, true) &&
        !exchange->closing)
        exchange->warn(error->message);
}

static void send_jobs(struct exchange *exchange, const GQueue *messages)
{
    const struct hash_text build_id = text_of_hash(exchange->build_id);
    connection_send(exchange->out, "MULTI");
    for (const GList *link = messages->head; link; link = link->next) {
        const struct message *message = link->data;
        g_autoptr(GBytes) packed =
            message->is_job ? pack_bytes(message->bytes, message->size) : NULL;
        if (!packed)
            continue;
        exchange->job_bytes += g_bytes_get_size(packed);
        connection_send(exchange->out, "XADD " JOBS_KEY " NOMKSTREAM MAXLEN ~ %d * job %b",
                        build_id.text, STREAM_LENGTH, BYTES_ARGUMENT(packed));
    }
    connection_send(exchange->out, "EXEC");
}

static void send_messages(struct exchange *exchange, const GQueue *messages)
{
    bool has_jobs = false;
    for (const GList *link = messages->head; link && !exchange->has_failed && !exchange->closing;
         link = link->next) {
        const struct message *message = link->data;
        has_jobs |= message->is_job;
        if (message->is_job)
            continue;
        g_autoptr(GBytes) packed = pack_bytes(message->bytes, message->size);
        exchange->page_bytes += g_bytes_get_size(packed);
        connection_send(exchange->out, "SET " PAGE_KEY " %b EX %d",
                        text_of_hash(message->name).text, BYTES_ARGUMENT(packed), PAGE_SECONDS);
        if (exchange->out->replies_due == PAGES_PER_TRIP)
            finish(exchange, exchange->out);
    }
    if (has_jobs)
        send_jobs(exchange, messages);
    finish(exchange, exchange->out);
}

static gpointer send_all(gpointer context)
{
    struct exchange *exchange = context;
    while (!exchange->closing) {
        g_mutex_lock(&exchange->lock);
        while (exchange->messages.length == 0 && !exchange->closing)
            g_cond_wait(&exchange->flushed, &exchange->lock);
        GQueue messages = exchange->messages;
        g_queue_init(&exchange->messages);
        g_mutex_unlock(&exchange->lock);
        send_messages(exchange, &messages);
        g_queue_clear_full(&messages, free_message);
    }
    return NULL;
}

static bool is_attentive(const redisReply *consumer)
{
    for (size_t i = 0; i < reply_length(consumer); i += 2)
        if (g_strcmp0(reply_text(reply_item(consumer, i)), "idle") == 0)
            return reply_number(reply_item(consumer, i + 1)) < IDLE_MILLISECONDS;
    return false;
}

static void count_workers(struct exchange *exchange)
{
    unsigned count = 0;
    connection_send(exchange->in, "XINFO CONSUMERS " JOBS_KEY " " WORKER_GROUP,
                    text_of_hash(exchange->build_id).text);
    g_autoptr(redisReply) consumers = connection_receive(exchange->in);
    for (size_t i = 0; i < reply_length(consumers); i++)
        count += is_attentive(reply_item(consumers, i));
    exchange->workers = count;
    /* There is no stream until the first worker comes. */
    if (!connection_is_lost(exchange->in))
        connection_finish(exchange->in, NULL);
}

static void deliver(struct exchange *exchange, GBytes *packed)
{
    size_t size = 0;
    g_autofree uint64_t *result = unpack_bytes(packed, NULL, &size);
    if (!result || size < sizeof *result)
        return;
    exchange->results++;
    exchange->result_bytes += g_bytes_get_size(packed);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&exchange->lock);
    struct delivery *delivery = g_hash_table_lookup(exchange->awaited, GSIZE_TO_POINTER(*result));
    if (delivery && !delivery->bytes)
        *delivery = (struct delivery){g_steal_pointer(&result), size,
                                      (uint64_t)g_get_monotonic_time() * 1000};
    g_cond_signal(&exchange->delivered);
}

static gpointer receive_all(gpointer context)
{
    struct exchange *exchange = context;
    for (int64_t counted_at = g_get_monotonic_time();
         !exchange->closing && !exchange->has_failed;) {
        connection_send(exchange->in, "BLPOP " RESULTS_KEY " 0.2",
                        text_of_hash(exchange->run).text);
        g_autoptr(redisReply) reply = connection_receive(exchange->in);
        g_autoptr(GBytes) packed = reply_bytes(reply_item(reply, 1));
        deliver(exchange, packed);
        finish(exchange, exchange->in);
        if (g_get_monotonic_time() - counted_at >= RECOUNT_MICROSECONDS) {
            count_workers(exchange);
            counted_at = g_get_monotonic_time();
        }
    }
    return NULL;
}

struct exchange *exchange_open(const struct server *server, XXH128_hash_t build_id,
                               void (*warn)(const char *message), GError **error)
{
    struct connection *out = connection_open(server, error);
    struct connection *in = out ? connection_open(server, error) : NULL;
    if (!in) {
        connection_close(out);
        return NULL;
    }
    g_autofree char *unique = g_uuid_string_random();
    struct exchange *exchange = g_new(struct exchange, 1);
    *exchange =
        (struct exchange){.out = out,
                          .in = in,
                          .warn = warn,
                          .build_id = build_id,
                          .run = XXH3_128bits(unique, strlen(unique)),
                          .pages = g_hash_table_new_full(hash_key, hash_keys_equal, g_free, NULL),
                          .pages_since = g_get_monotonic_time(),
                          .credits = json_object(),
                          .awaited = g_hash_table_new_full(NULL, NULL, NULL, free_delivery)};
    count_workers(exchange);
    exchange->sender = thread_start("sender", send_all, exchange);
    exchange->receiver = thread_start("receiver", receive_all, exchange);
    return exchange;
}

static json_t *statistics(const struct exchange *exchange)
{
    const uint64_t round_trips = exchange->out->round_trips + exchange->in->round_trips;
    return json_pack(
        "{sI sI sI sI sI sI sI sf sO}", "jobs", (json_int_t)exchange->last_ticket, "job_bytes",
        (json_int_t)exchange->job_bytes, "pages", (json_int_t)exchange->pages_posted, "page_bytes",
        (json_int_t)exchange->page_bytes, "results", (json_int_t)exchange->results, "result_bytes",
        (json_int_t)exchange->result_bytes, "round_trips", (json_int_t)round_trips,
        "waited_seconds", (double)exchange->waited_microseconds / G_USEC_PER_SEC, "workers",
        exchange->credits);
}

json_t *exchange_close(struct exchange *exchange)
{
    g_mutex_lock(&exchange->lock);
    exchange->closing = true;
    g_cond_signal(&exchange->flushed);
    g_mutex_unlock(&exchange->lock);
    connection_interrupt(exchange->out);
    connection_interrupt(exchange->in);
    g_thread_join(exchange->sender);
    g_thread_join(exchange->receiver);

    json_t *result = statistics(exchange);
    connection_close(exchange->out);
    connection_close(exchange->in);
    g_queue_clear_full(&exchange->posted, free_message);
    g_queue_clear_full(&exchange->messages, free_message);
    g_hash_table_unref(exchange->pages);
    g_hash_table_unref(exchange->awaited);
    json_decref(exchange->credits);
    g_free(exchange);
    return result;
}

unsigned exchange_workers(const struct exchange *exchange)
{
    return exchange->has_failed ? 0 : exchange->workers;
}

XXH128_hash_t exchange_run(const struct exchange *exchange)
{
    return exchange->run;
}

bool exchange_is_busy(struct exchange *exchange)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&exchange->lock);
    return exchange->messages.length > BUSY_MESSAGES;
}

bool exchange_has_page(const struct exchange *exchange, XXH128_hash_t name)
{
    return g_hash_table_contains(exchange->pages, &name);
}

void exchange_post_page(struct exchange *exchange, XXH128_hash_t name, const void *bytes,
                        size_t size)
{
    const struct message message = {false, name, g_memdup2(bytes, size), size};
    g_queue_push_tail(&exchange->posted, g_memdup2(&message, sizeof message));
    g_hash_table_add(exchange->pages, g_memdup2(&name, sizeof name));
    exchange->pages_posted++;
}

void exchange_forget_pages(struct exchange *exchange)
{
    g_hash_table_remove_all(exchange->pages);
    exchange->pages_since = g_get_monotonic_time();
}

uint64_t exchange_post_job(struct exchange *exchange, void *job, size_t size)
{
    const uint64_t ticket = *(uint64_t *)job = ++exchange->last_ticket;
    const struct message message = {.is_job = true, .bytes = job, .size = size};
    g_queue_push_tail(&exchange->posted, g_memdup2(&message, sizeof message));
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&exchange->lock);
    g_hash_table_insert(exchange->awaited, GSIZE_TO_POINTER(ticket), g_new0(struct delivery, 1));
    return ticket;
}

void exchange_flush(struct exchange *exchange)
{
    /* Pages expire on the server, so those still in use are sent again in time. */
    if (g_get_monotonic_time() - exchange->pages_since > PAGE_SECONDS * G_TIME_SPAN_SECOND / 2)
        exchange_forget_pages(exchange);
    if (exchange->posted.length == 0)
        return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&exchange->lock);
    while (exchange->posted.length > 0)
        g_queue_push_tail_link(&exchange->messages, g_queue_pop_head_link(&exchange->posted));
    g_cond_signal(&exchange->flushed);
}

struct delivery exchange_collect(struct exchange *exchange, uint64_t ticket,
                                 uint64_t timeout_nanoseconds)
{
    const int64_t start = g_get_monotonic_time();
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&exchange->lock);
    struct delivery *awaited = g_hash_table_lookup(exchange->awaited, GSIZE_TO_POINTER(ticket));
    if (timeout_nanoseconds > 0) {
        while (!awaited->bytes &&
               g_cond_wait_until(&exchange->delivered, &exchange->lock,
                                 start + (int64_t)(timeout_nanoseconds / 1000))) {
        }
        exchange->waited_microseconds += (uint64_t)(g_get_monotonic_time() - start);
    }
    const struct delivery delivery = *awaited;
    awaited->bytes = NULL;
    if (delivery.bytes)
        g_hash_table_remove(exchange->awaited, GSIZE_TO_POINTER(ticket));
    return delivery;
}

void exchange_abandon(struct exchange *exchange, uint64_t ticket)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&exchange->lock);
    g_hash_table_remove(exchange->awaited, GSIZE_TO_POINTER(ticket));
}

void exchange_credit(struct exchange *exchange, const char *worker, const char *figure,
                     uint64_t amount)
{
    json_t *credits = exchange->credits;
    if (!json_object_get(credits, worker) && json_object_size(credits) < MAX_CREDITED)
        json_object_set_new(credits, worker, json_object());
    json_t *figures = json_object_get(credits, worker);
    const uint64_t sum = (uint64_t)json_integer_value(json_object_get(figures, figure)) + amount;
    json_object_set_new(figures, figure, json_integer((json_int_t)sum));
}
