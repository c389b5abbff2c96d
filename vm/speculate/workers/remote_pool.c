#include "vm/speculate/workers/remote_pool.h"

#include "vm/speculate/recall/recall.h"
#include "vm/speculate/workers/messages.h"

#include <string.h>

enum { LATENCIES_PER_STINT = 24 };

#define LEAST_STINT MILLISECONDS(32)
#define MOST_STINT MILLISECONDS(400)
#define LEAST_GRACE MILLISECONDS(8)
#define GIVEN_UP_AFTER MILLISECONDS(250)
#define RESENDING_INTERVAL SECONDS(1)

struct slot {
    enum { SLOT_FREE, SLOT_FILLED, SLOT_OUT } status;
    struct job *job; /* NULL until it is first claimed */
    uint64_t ticket;
    uint64_t epoch; /* of its image */
    uint64_t sent_at, due_at;
    bool was_answered;             /* the job before this one; if not, this one is not waited for */
    struct result_message *result; /* NULL unless the job was done */
};

struct cluster {
    struct pool base;
    struct pool *local;
    unsigned local_count;
    struct scheduler *scheduler;
    struct exchange *exchange;
    GArray *chunks;
    uint64_t image_at; /* the instruction count at which `chunks` was last tried */
    uint64_t image_epoch;
    bool has_image;
    uint64_t latency; /* nanoseconds that a job spends travelling */
    uint64_t resent_at;
    struct slot slots[MAX_WORKERS];
};

static struct cluster *cluster_of(const struct pool *pool)
{
    return (struct cluster *)pool;
}

/* NULL for a local worker, whose number in the local pool is then left in `*index`. */
static struct slot *slot_of(const struct pool *pool, unsigned *index)
{
    struct cluster *cluster = cluster_of(pool);
    if (*index >= cluster->local_count && *index < MAX_WORKERS)
        return &cluster->slots[*index];
    *index = MIN(*index, cluster->local_count);
    return NULL;
}

static void destroy(struct pool *pool)
{
    struct cluster *cluster = cluster_of(pool);
    for (struct slot *slot = cluster->slots; slot < cluster->slots + MAX_WORKERS; slot++) {
        if (slot->status == SLOT_OUT)
            exchange_abandon(cluster->exchange, slot->ticket);
        g_free(slot->job);
        g_free(slot->result);
    }
    pool_destroy(cluster->local);
    g_array_unref(cluster->chunks);
    g_free(cluster);
}

static bool payload_is_sound(const struct slot *slot, struct result_message *message, size_t size)
{
    if (slot->job->kind == JOB_STUDY) {
        const struct slice *slice = (const struct slice *)(message + 1);
        return size == sizeof *slice && slice->code_size <= SLICE_CODE_BYTES &&
               slice->line_count <= MAX_SLICE_LINES;
    }
    if (message->result.segment.outcome != SEGMENT_COMPLETE)
        return true;
    struct entry *entry = (struct entry *)(message + 1);
    if (entry_checked_size(entry, size) == 0 ||
        entry->header.start_rip != slot->job->start.registers.rip)
        return false;
    entry->header.epoch = slot->epoch;
    return true;
}

static void credit(const struct cluster *cluster, const struct result_message *message)
{
    const struct {
        const char *name;
        uint64_t amount;
    } figures[] = {{"jobs", 1},
                   {"hits", 0},
                   {"stitched", message->joins},
                   {"pages", message->counts.pages},
                   {"page_bytes", message->counts.page_bytes},
                   {"round_trips", message->counts.round_trips}};
    for (size_t i = 0; i < G_N_ELEMENTS(figures); i++)
        exchange_credit(cluster->exchange, message->worker, figures[i].name, figures[i].amount);
}

static void accept(struct cluster *cluster, struct slot *slot, struct delivery delivery)
{
    g_autofree struct result_message *message = delivery.bytes;
    slot->status = SLOT_FREE;
    if (delivery.size < sizeof *message)
        return;
    message->worker[WORKER_NAME_BYTES - 1] = '\0';
    credit(cluster, message);
    slot->was_answered = true;
    if (message->answer == ANSWER_PAGES_MISSING &&
        delivery.came_at - cluster->resent_at > RESENDING_INTERVAL) {
        exchange_forget_pages(cluster->exchange);
        cluster->resent_at = delivery.came_at;
    }
    if (message->answer != ANSWER_DONE ||
        !payload_is_sound(slot, message, delivery.size - sizeof *message))
        return;

    const uint64_t took = delivery.came_at - MIN(delivery.came_at, slot->sent_at);
    const uint64_t latency = took - MIN(took, message->elapsed);
    /* One slow trip is more likely a busy machine than a distant one. */
    cluster->latency =
        latency < cluster->latency
            ? (cluster->latency + latency) / 2
            : MIN(latency, cluster->latency + cluster->latency / 4 + MICROSECONDS(250));
    message->result.finished_at = delivery.came_at;
    message->result.nanoseconds = MIN(message->result.nanoseconds, took);
    slot->result = g_steal_pointer(&message);
}

/* A wait never goes much past the time at which the worker was to stop. */
static void look_for_result(struct cluster *cluster, struct slot *slot, uint64_t timeout)
{
    if (slot->status != SLOT_OUT)
        return;
    const uint64_t now = host_nanoseconds();
    const uint64_t latest = slot->due_at + LEAST_GRACE + 2 * cluster->latency;
    const struct delivery delivery =
        exchange_collect(cluster->exchange, slot->ticket,
                         slot->was_answered ? MIN(timeout, latest - MIN(latest, now)) : 0);
    if (delivery.bytes) {
        accept(cluster, slot, delivery);
    } else if (now > latest + GIVEN_UP_AFTER) {
        exchange_abandon(cluster->exchange, slot->ticket);
        slot->status = SLOT_FREE;
        slot->was_answered = false;
    }
}

static bool refresh_image(struct cluster *cluster)
{
    struct scheduler *scheduler = cluster->scheduler;
    struct keeper *keeper = scheduler->keeper;
    struct memory *memory = scheduler->state->memory;
    if (cluster->image_at == keeper->now)
        return cluster->has_image;
    cluster->image_at = keeper->now;
    cluster->image_epoch = memory_epoch(memory);
    cluster->has_image = image_publish(memory, keeper->hashes, cluster->exchange, cluster->chunks);
    keeper_freeze_if_due(keeper);
    if (!cluster->has_image)
        exchange_flush(cluster->exchange);
    return cluster->has_image;
}

static struct job *claim(struct pool *pool, unsigned index)
{
    struct cluster *cluster = cluster_of(pool);
    struct slot *slot = slot_of(pool, &index);
    if (!slot)
        return pool_claim(cluster->local, index);
    look_for_result(cluster, slot, 0);
    if (slot->status != SLOT_FREE || exchange_workers(cluster->exchange) == 0 ||
        !refresh_image(cluster))
        return NULL;
    /* Zeros compress to nothing. */
    slot->job = slot->job ? memset(slot->job, 0, sizeof *slot->job) : g_new0(struct job, 1);
    return slot->job;
}

static void submit(struct pool *pool, unsigned index)
{
    struct slot *slot = slot_of(pool, &index);
    if (!slot) {
        pool_submit(cluster_of(pool)->local, index);
        return;
    }
    g_free(g_steal_pointer(&slot->result));
    slot->status = SLOT_FILLED;
    if (slot->job->kind == JOB_STUDY)
        cluster_send(pool, host_nanoseconds() + LONGEST_ALLOWANCE);
}

static void post(struct cluster *cluster, struct slot *slot, uint64_t allowance)
{
    const struct scheduler *scheduler = cluster->scheduler;
    const size_t chunk_bytes = cluster->chunks->len * sizeof(struct chunk);
    const XXH128_hash_t run = exchange_run(cluster->exchange);
    const uint64_t habits[] = {run.low64, (uintptr_t)cluster, scheduler->habits};
    struct job_message *message = g_malloc0(sizeof *message + chunk_bytes);
    message->run = run;
    message->habits = XXH3_128bits(habits, sizeof habits);
    message->allowance = MIN(allowance, LONGEST_ALLOWANCE);
    message->engine = scheduler->options.engine.kind;
    message->model = scheduler->options.engine.model;
    memcpy(&message->job, slot->job, sizeof message->job);
    memcpy(message->chunks, cluster->chunks->data, chunk_bytes);
    slot->status = SLOT_OUT;
    slot->epoch = cluster->image_epoch;
    slot->sent_at = host_nanoseconds();
    slot->due_at = slot->sent_at + message->allowance;
    slot->ticket = exchange_post_job(cluster->exchange, message, sizeof *message + chunk_bytes);
}

void cluster_send(struct pool *pool, uint64_t deadline)
{
    struct cluster *cluster = cluster_of(pool);
    const uint64_t left = deadline - MIN(deadline, host_nanoseconds());
    for (struct slot *slot = cluster->slots; slot < cluster->slots + MAX_WORKERS; slot++) {
        if (slot->status != SLOT_FILLED)
            continue;
        /* A job that others follow leaves a gap if it yields, so it gets longer. */
        post(cluster, slot,
             cluster->scheduler->options.lockstep ? LONGEST_ALLOWANCE
             : slot->job->deadline == 0           ? left + left / 2
                                                  : left - MIN(cluster->latency, left / 2));
    }
    exchange_flush(cluster->exchange);
}

static void request(struct pool *pool, unsigned index, enum job_request wish)
{
    if (!slot_of(pool, &index))
        pool_request(cluster_of(pool)->local, index, wish);
}

static bool is_alive(struct pool *pool, unsigned index)
{
    const struct slot *slot = slot_of(pool, &index);
    return slot ? slot->status != SLOT_FREE || slot->result
                : pool_is_alive(cluster_of(pool)->local, index);
}

static bool has_started(const struct pool *pool, unsigned index)
{
    return slot_of(pool, &index) || pool_has_started(cluster_of(pool)->local, index);
}

static const struct job_result *result_of(struct pool *pool, unsigned index, uint64_t timeout)
{
    struct slot *slot = slot_of(pool, &index);
    if (!slot)
        return pool_result(cluster_of(pool)->local, index, timeout);
    look_for_result(cluster_of(pool), slot, timeout);
    return slot->result ? &slot->result->result : NULL;
}

static const struct entry *entry_of(const struct pool *pool, unsigned index)
{
    const struct slot *slot = slot_of(pool, &index);
    return slot ? (const struct entry *)(slot->result + 1)
                : pool_entry(cluster_of(pool)->local, index);
}

static const struct slice *slice_of(const struct pool *pool, unsigned index)
{
    const struct slot *slot = slot_of(pool, &index);
    return slot ? (const struct slice *)(slot->result + 1)
                : pool_slice(cluster_of(pool)->local, index);
}

struct pool *cluster_create(struct scheduler *scheduler, struct exchange *exchange)
{
    static const struct pool_methods methods = {destroy,     claim,     submit,   request, is_alive,
                                                has_started, result_of, entry_of, slice_of};
    struct cluster *cluster = g_new0(struct cluster, 1);
    cluster->base.methods = &methods;
    cluster->local = scheduler->pool;
    cluster->local_count = scheduler->options.workers;
    cluster->scheduler = scheduler;
    cluster->exchange = exchange;
    cluster->chunks = g_array_new(false, false, sizeof(struct chunk));
    cluster->image_at = UNLIMITED;
    for (size_t i = 0; i < MAX_WORKERS; i++)
        cluster->slots[i].was_answered = true;
    return &cluster->base;
}

unsigned cluster_workers(const struct pool *pool)
{
    const struct cluster *cluster = cluster_of(pool);
    return MIN(cluster->local_count + exchange_workers(cluster->exchange), MAX_WORKERS);
}

uint64_t cluster_least_stint(const struct pool *pool)
{
    const struct cluster *cluster = cluster_of(pool);
    return exchange_workers(cluster->exchange) == 0
               ? 0
               : CLAMP(cluster->latency * LATENCIES_PER_STINT, LEAST_STINT, MOST_STINT);
}

void cluster_note_hit(struct pool *pool, unsigned index)
{
    const struct slot *slot = slot_of(pool, &index);
    if (slot && slot->result)
        exchange_credit(cluster_of(pool)->exchange, slot->result->worker, "hits", 1);
}
