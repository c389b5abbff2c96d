#include "vm/speculate/workers/remote_worker.h"

#include "cache/stitch.h"
#include "vm/speculate/workers/messages.h"
#include "vm/speculate/workers/pool.h"

#include <string.h>

#define YIELD_PATIENCE SECONDS(1)
/* A job that is late still warms the engine up for the next. */
#define LEAST_RUN MILLISECONDS(2)
#define STALE_AFTER SECONDS(1)

struct remote_worker {
    struct job_queue *queue;
    const char *name;
    unsigned width;
    struct engine_config config;
    struct mirror *mirror; /* NULL before the first job, like the pool */
    struct pool *pool;
};

struct task {
    struct job_message *message;
    size_t chunk_count;
    uint64_t posted_at; /* on this machine's clock */
    uint64_t yield_at;
    struct slot *slot;   /* NULL unless it was begun */
    struct entry *entry; /* or NULL */
    struct result_message answer;
};

struct remote_worker *remote_worker_create(struct job_queue *queue, const char *name,
                                           unsigned width)
{
    const struct remote_worker worker = {.queue = queue, .name = name, .width = width};
    return g_memdup2(&worker, sizeof worker);
}

static void dismantle(struct remote_worker *worker)
{
    if (!worker->pool)
        return;
    POOL(worker->pool, destroy);
    worker->pool = NULL;
    mirror_destroy(worker->mirror);
}

void remote_worker_destroy(struct remote_worker *worker)
{
    dismantle(worker);
    g_free(worker);
}

static bool equip(struct remote_worker *worker, const struct job_message *message, GError **error)
{
    if (worker->pool && worker->config.kind == message->engine &&
        worker->config.model == message->model)
        return true;
    dismantle(worker);
    worker->config = (struct engine_config){.kind = message->engine, .model = message->model};
    struct memory *memory = memory_create(message->engine == ENGINE_NATIVE, error);
    if (!memory)
        return false;
    worker->mirror = mirror_create(memory);
    worker->pool = local_pool_create(worker->width, memory, worker->config, false);
    return true;
}

static bool is_sound(const struct received_job *order)
{
    const struct job_message *message = order->bytes;
    if (order->size < sizeof *message ||
        (order->size - sizeof *message) % sizeof(struct chunk) != 0)
        return false;
    return message->engine <= ENGINE_NATIVE && message->model <= CPU_X86_64_V3 &&
           message->allowance <= LONGEST_ALLOWANCE && job_is_sound(&message->job);
}

static void begin(struct remote_worker *worker, struct task *task)
{
    task->slot = POOL(worker->pool, claim);
    if (!task->slot)
        return;
    job_copy(task->slot->job, &task->message->job);
    task->slot->job->segment.extent.yield_at = task->yield_at =
        MAX(task->posted_at + task->message->allowance, host_nanoseconds() + LEAST_RUN);
    POOL(worker->pool, submit, task->slot, ANY_WORKER);
}

/* False if the process may still be reading the mirror. */
static bool collect(struct remote_worker *worker, struct task *task)
{
    const uint64_t left = task->yield_at - MIN(task->yield_at, host_nanoseconds());
    if (!task->slot || !POOL(worker->pool, await, task->slot, left + YIELD_PATIENCE))
        return !task->slot;
    const struct job_result *result = task->slot->result;
    if (result->finished_at == 0)
        return true;
    task->answer.answer = ANSWER_DONE;
    task->answer.result = *result;
    task->answer.elapsed = result->finished_at - task->posted_at;
    /* The process that ran the job could still change the original. */
    const struct entry *original = slot_entry(task->slot);
    if (!original || task->message->job.kind == JOB_STUDY)
        return true;
    const size_t size = MIN(entry_size(original), LARGEST_PACKED / 2);
    g_autofree struct entry *entry = g_memdup2(original, size);
    if (entry_checked_size(entry, size) == 0) {
        task->answer.result.segment.outcome = SEGMENT_REFUSED;
        return true;
    }
    task->entry = entry_copy(entry);
    return true;
}

/* Neighbours in a wave come back as one entry, which saves the run bytes and commits. */
static void stitch_neighbours(struct task *tasks, size_t count)
{
    for (size_t i = count; i-- > 1;) {
        struct task *first = &tasks[i - 1];
        struct task *second = &tasks[i];
        const bool adjoin =
            first->entry && second->entry && first->message->stitches &&
            second->message->ticket == first->message->ticket + 1 &&
            first->entry->header.arrivals == first->message->job.segment.extent.arrivals;
        struct entry *joined = adjoin ? entry_stitch(first->entry, second->entry) : NULL;
        if (!joined)
            continue;
        entry_unref(first->entry);
        entry_unref(g_steal_pointer(&second->entry));
        first->entry = joined;
        first->answer.joins = second->answer.joins + 1;
        second->answer.joins = 0;
        second->answer.answer = ANSWER_JOINED;
    }
}

static void answer(struct remote_worker *worker, struct task *task)
{
    const bool has_slice =
        task->slot && slot_entry(task->slot) && task->message->job.kind == JOB_STUDY;
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    task->answer.ticket = task->message->ticket;
    task->answer.counts = job_queue_take_counts(worker->queue);
    g_strlcpy(task->answer.worker, worker->name, sizeof task->answer.worker);
    g_byte_array_append(bytes, (const guint8 *)&task->answer, sizeof task->answer);
    if (has_slice)
        g_byte_array_append(bytes, task->slot->output, sizeof(struct slice));
    else if (task->entry)
        g_byte_array_append(bytes, (const guint8 *)task->entry, (guint)entry_size(task->entry));
    job_queue_answer(worker->queue, task->message->run, bytes->data, bytes->len);
    entry_unref(task->entry);
    if (task->slot)
        POOL(worker->pool, release, task->slot, false);
}

/* They have one image. */
static bool do_together(struct remote_worker *worker, struct task *tasks, unsigned count,
                        GError **error)
{
    if (!equip(worker, tasks->message, error))
        return false;
    const bool has_pages =
        mirror_update(worker->mirror, worker->queue, tasks->message->chunks, tasks->chunk_count);
    bool is_quiet = true;
    for (unsigned i = 0; i < count; i++) {
        tasks[i].answer.answer = has_pages ? ANSWER_NOTHING : ANSWER_PAGES_MISSING;
        if (has_pages)
            begin(worker, &tasks[i]);
    }
    for (unsigned i = 0; i < count; i++)
        is_quiet &= collect(worker, &tasks[i]);
    stitch_neighbours(tasks, count);
    for (unsigned i = 0; i < count; i++)
        answer(worker, &tasks[i]);
    if (!is_quiet)
        dismantle(worker);
    return true;
}

static bool share_an_image(const struct task *a, const struct task *b)
{
    return a->message->job.generation == b->message->job.generation &&
           a->chunk_count == b->chunk_count &&
           memcmp(a->message->chunks, b->message->chunks, a->chunk_count * sizeof(struct chunk)) ==
               0;
}

bool remote_worker_serve(struct remote_worker *worker, GError **error)
{
    struct received_job orders[MAX_JOBS_AT_ONCE];
    const size_t order_count = job_queue_take(worker->queue, orders);
    const uint64_t now = host_nanoseconds();
    g_autofree struct task *tasks = g_new0(struct task, MAX_JOBS_AT_ONCE);
    unsigned count = 0;
    for (size_t i = 0; i < order_count; i++) {
        struct job_message *message = orders[i].bytes;
        if (!is_sound(&orders[i]) || orders[i].age_nanoseconds > message->allowance + STALE_AFTER)
            continue;
        tasks[count].message = message;
        tasks[count].chunk_count = (orders[i].size - sizeof *message) / sizeof(struct chunk);
        tasks[count++].posted_at = now - orders[i].age_nanoseconds;
    }
    bool is_able = true;
    for (unsigned first = 0, end = 0; first < count && is_able; first = end) {
        while (end < count && share_an_image(&tasks[first], &tasks[end]))
            end++;
        is_able = do_together(worker, &tasks[first], end - first, error);
    }
    for (size_t i = 0; i < order_count; i++)
        g_free(orders[i].bytes);
    return is_able;
}
