#include "vm/speculate/workers/remote_pool.h"

#include "vm/speculate/workers/messages.h"

#include <string.h>

enum { LATENCIES_PER_JOB = 24 };

#define SHORTEST_JOB MILLISECONDS(32)
#define LONGEST_JOB MILLISECONDS(400)
#define LEAST_GRACE MILLISECONDS(8)
#define GIVEN_UP_AFTER MILLISECONDS(250)
#define RESENDING_INTERVAL SECONDS(1)

struct remote_slot {
    struct slot base; /* its job is NULL until it is first claimed */
    bool is_claimed;
    bool is_out;
    uint64_t ticket;
    uint64_t epoch; /* of its image */
    uint64_t sent_at, due_at;
    bool was_ignored;              /* the job before this one; if so, this one is not waited for */
    struct result_message *result; /* NULL unless the job was done */
};

struct remote_pool {
    struct pool base;
    struct pool *local;
    unsigned local_claims;
    struct exchange *exchange;
    struct memory *memory;
    struct page_hashes *hashes;
    const struct speculation_options *options;
    GArray *chunks;
    enum { IMAGE_STALE, IMAGE_SENT, IMAGE_INCOMPLETE } image; /* since the last flush */
    uint64_t image_epoch;
    uint64_t latency; /* nanoseconds that a job spends travelling */
    uint64_t resent_at;
    struct remote_slot slots[MAX_WORKERS];
};

static struct remote_pool *remote(struct pool *pool)
{
    return (struct remote_pool *)pool;
}

/* NULL for a slot of the local pool. */
static struct remote_slot *remote_slot(struct pool *pool, struct slot *slot)
{
    return (uintptr_t)slot - (uintptr_t)remote(pool)->slots < sizeof remote(pool)->slots
               ? (struct remote_slot *)slot
               : NULL;
}

static void destroy(struct pool *base)
{
    struct remote_pool *pool = remote(base);
    for (struct remote_slot *slot = pool->slots; slot < pool->slots + MAX_WORKERS; slot++) {
        if (slot->is_out)
            exchange_abandon(pool->exchange, slot->ticket);
        g_free(slot->base.job);
        g_free(slot->result);
    }
    POOL(pool->local, destroy);
    g_array_unref(pool->chunks);
    g_free(pool);
}

static bool payload_is_sound(const struct remote_slot *slot, struct result_message *message,
                             size_t size)
{
    if (message->result.segment.outcome != SEGMENT_COMPLETE)
        return true;
    if (slot->base.job->kind == JOB_STUDY) {
        const struct slice *slice = (const struct slice *)(message + 1);
        return size == sizeof *slice && slice->code_size <= SLICE_CODE_BYTES &&
               slice->line_count <= MAX_SLICE_LINES;
    }
    struct entry *entry = (struct entry *)(message + 1);
    if (entry_checked_size(entry, size) == 0 ||
        entry->header.start_rip != slot->base.job->segment.origin.known.registers.rip)
        return false;
    entry->header.epoch = slot->epoch;
    return true;
}

static void credit(const struct remote_pool *pool, const struct result_message *message)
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
        exchange_credit(pool->exchange, message->worker, figures[i].name, figures[i].amount);
}

static void accept(struct remote_pool *pool, struct remote_slot *slot, struct delivery delivery)
{
    g_autofree struct result_message *message = delivery.bytes;
    slot->is_out = false;
    if (delivery.size < sizeof *message)
        return;
    message->worker[WORKER_NAME_BYTES - 1] = '\0';
    credit(pool, message);
    slot->was_ignored = false;
    if (message->answer == ANSWER_PAGES_MISSING &&
        delivery.came_at - pool->resent_at > RESENDING_INTERVAL) {
        exchange_forget_pages(pool->exchange);
        pool->resent_at = delivery.came_at;
    }
    if (message->answer != ANSWER_DONE ||
        !payload_is_sound(slot, message, delivery.size - sizeof *message))
        return;

    const uint64_t took = delivery.came_at - MIN(delivery.came_at, slot->sent_at);
    const uint64_t latency = took - MIN(took, message->elapsed);
    /* One slow trip is more likely a busy machine than a distant one. */
    pool->latency = latency < pool->latency
                        ? (pool->latency + latency) / 2
                        : MIN(latency, pool->latency + pool->latency / 4 + MICROSECONDS(250));
    message->result.worker = (uint32_t)(slot - pool->slots + pool->options->workers) % MAX_WORKERS;
    message->result.finished_at = delivery.came_at;
    message->result.nanoseconds = MIN(message->result.nanoseconds, took);
    slot->result = g_steal_pointer(&message);
}

/* A wait never goes much past the time at which the worker was to stop. */
static void look_for_result(struct remote_pool *pool, struct remote_slot *slot, uint64_t timeout)
{
    if (!slot->is_out)
        return;
    const uint64_t now = host_nanoseconds();
    const uint64_t latest = slot->due_at + LEAST_GRACE + 2 * pool->latency;
    const struct delivery delivery =
        exchange_collect(pool->exchange, slot->ticket,
                         slot->was_ignored ? 0 : MIN(timeout, latest - MIN(latest, now)));
    if (delivery.bytes) {
        accept(pool, slot, delivery);
    } else if (now > latest + GIVEN_UP_AFTER) {
        exchange_abandon(pool->exchange, slot->ticket);
        slot->is_out = false;
        slot->was_ignored = true;
    }
}

static bool has_image(struct remote_pool *pool)
{
    if (pool->image == IMAGE_STALE) {
        pool->image_epoch = memory_epoch(pool->memory);
        pool->image = image_publish(pool->memory, pool->hashes, pool->exchange, pool->chunks)
                          ? IMAGE_SENT
                          : IMAGE_INCOMPLETE;
    }
    return pool->image == IMAGE_SENT;
}

static struct pool_status status(struct pool *base)
{
    struct remote_pool *pool = remote(base);
    struct pool_status status = POOL(pool->local, status);
    const unsigned others = exchange_workers(pool->exchange);
    if (others > 0)
        status = (struct pool_status){
            MIN(status.workers + others, MAX_WORKERS),
            CLAMP(pool->latency * LATENCIES_PER_JOB, SHORTEST_JOB, LONGEST_JOB), false,
            status.trouble, 0};
    return status;
}

static struct slot *claim(struct pool *base)
{
    struct remote_pool *pool = remote(base);
    const unsigned others = MIN(exchange_workers(pool->exchange), MAX_WORKERS);
    if (others == 0 || pool->local_claims < POOL(pool->local, status).workers) {
        struct slot *slot = POOL(pool->local, claim);
        pool->local_claims += slot != NULL;
        return slot;
    }
    for (struct remote_slot *slot = pool->slots; slot < pool->slots + others; slot++) {
        if (!slot->is_claimed)
            look_for_result(pool, slot, 0);
        if (slot->is_claimed || slot->is_out || !has_image(pool))
            continue;
        g_free(g_steal_pointer(&slot->result));
        slot->base = (struct slot){.job = slot->base.job ? slot->base.job : g_new(struct job, 1)};
        slot->is_claimed = true;
        return &slot->base;
    }
    return NULL;
}

static void post(struct remote_pool *pool, struct remote_slot *slot)
{
    const struct job *job = slot->base.job;
    const size_t chunk_bytes = pool->chunks->len * sizeof(struct chunk);
    const XXH128_hash_t run = exchange_run(pool->exchange);
    const uint64_t generation[] = {run.low64, (uintptr_t)pool, job->generation};
    /* Zeros compress to nothing. */
    struct job_message *message = g_malloc0(sizeof *message + chunk_bytes);
    job_copy(&message->job, job);
    message->job.generation = XXH3_64bits(generation, sizeof generation);
    message->run = run;
    message->allowance =
        pool->options->lockstep || job->due_in == 0
            ? LONGEST_ALLOWANCE
            : MIN(job->due_in - MIN(pool->latency, job->due_in / 2), LONGEST_ALLOWANCE);
    message->engine = pool->options->engine.kind;
    message->model = pool->options->engine.model;
    message->stitches = !pool->options->unstitched;
    memcpy(message->chunks, pool->chunks->data, chunk_bytes);
    slot->is_out = true;
    slot->epoch = pool->image_epoch;
    slot->sent_at = host_nanoseconds();
    slot->due_at = slot->sent_at + message->allowance;
    slot->ticket = exchange_post_job(pool->exchange, message, sizeof *message + chunk_bytes);
}

static void submit(struct pool *pool, struct slot *slot, unsigned worker)
{
    if (remote_slot(pool, slot))
        post(remote(pool), remote_slot(pool, slot));
    else
        POOL(remote(pool)->local, submit, slot, worker);
}

static void flush(struct pool *base)
{
    struct remote_pool *pool = remote(base);
    if (pool->image != IMAGE_STALE)
        exchange_flush(pool->exchange);
    pool->image = IMAGE_STALE;
}

static bool yield(struct pool *pool, struct slot *slot)
{
    return remote_slot(pool, slot) || POOL(remote(pool)->local, yield, slot);
}

static bool await(struct pool *pool, struct slot *slot, uint64_t nanoseconds)
{
    struct remote_slot *own = remote_slot(pool, slot);
    if (!own)
        return POOL(remote(pool)->local, await, slot, nanoseconds);
    look_for_result(remote(pool), own, nanoseconds);
    if (own->result)
        *slot = (struct slot){slot->job, &own->result->result, own->result + 1, NULL};
    return own->result != NULL;
}

static void release(struct pool *pool, struct slot *slot, bool was_taken)
{
    struct remote_slot *own = remote_slot(pool, slot);
    if (!own) {
        remote(pool)->local_claims--;
        POOL(remote(pool)->local, release, slot, was_taken);
        return;
    }
    own->is_claimed = false;
    if (was_taken && own->result)
        exchange_credit(remote(pool)->exchange, own->result->worker, "hits", 1);
}

struct pool *remote_pool_create(struct pool *local, struct exchange *exchange,
                                struct memory *memory, struct page_hashes *hashes,
                                const struct speculation_options *options)
{
    static const struct pool_methods methods = {destroy, status, claim, submit, flush,
                                                yield,   await,  NULL,  release};
    struct remote_pool *pool = g_new0(struct remote_pool, 1);
    pool->base.methods = &methods;
    pool->local = local;
    pool->exchange = exchange;
    pool->memory = memory;
    pool->hashes = hashes;
    pool->options = options;
    pool->chunks = g_array_new(false, false, sizeof(struct chunk));
    return &pool->base;
}
