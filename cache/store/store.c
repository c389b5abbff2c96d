#include "cache/store/store.h"

#include "state/threads.h"

#include <stdatomic.h>

enum { BATCH_TASKS = 64, PREFETCHED_ENTRIES = 256 };

#define BATCH_BYTES MIB(2)
#define PREFETCHED_BYTES MIB(24)
#define MOST_HELD_BYTES MIB(128)
#define MOST_QUEUED_BYTES MIB(128)

/* Something to write: an entry, or else a note. */
struct writing {
    struct index_record record;
    bool is_note;
    void *bytes;
};

struct store {
    struct store_backend *backend;
    struct exchange *exchange;
    void (*warn)(const char *message);
    XXH128_hash_t program;
    struct catalog *catalog;
    GPtrArray *notes;
    GThread *thread;
    atomic_bool cannot_write, cannot_read;

    GMutex lock; /* for the rest, and for the items' status */
    GCond changed;
    GQueue wanted; /* items */
    GQueue held;   /* items that are fetched, oldest first */
    GQueue writings;
    uint64_t held_bytes, queued_bytes;
    bool closing;
    struct store_counts counts;
};

struct store *store_create(struct store_backend *backend, void (*warn)(const char *message))
{
    struct store *store = g_new0(struct store, 1);
    store->backend = backend;
    store->warn = warn;
    store->catalog = catalog_create();
    store->notes = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    return store;
}

static void give_up_writing(struct store *store, const GError *error)
{
    if (!atomic_exchange(&store->cannot_write, true))
        store->warn(error->message);
}

static struct entry *release(struct store *store, struct catalog_item *item)
{
    g_queue_unlink(&store->held, &item->held);
    store->held_bytes -= item->record.size_bytes;
    item->status = ITEM_STORED;
    return g_steal_pointer(&item->entry);
}

static void hold(struct store *store, struct catalog_item *item, struct entry *entry)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->lock);
    item->status = entry ? ITEM_FETCHED : ITEM_LOST;
    store->counts.entries_lost += !entry;
    g_cond_broadcast(&store->changed);
    if (!entry)
        return;
    while (store->held_bytes > MOST_HELD_BYTES)
        g_free(release(store, store->held.head->data));
    item->entry = entry;
    item->held.data = item;
    g_queue_push_tail_link(&store->held, &item->held);
    store->held_bytes += item->record.size_bytes;
}

static void fetch(struct store *store, struct catalog_item **items, size_t count)
{
    XXH128_hash_t names[BATCH_TASKS];
    GBytes *bodies[BATCH_TASKS] = {NULL};
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < count; i++)
        names[i] = items[i]->record.name;
    if (!store->cannot_read &&
        !store->backend->methods->get(store->backend, names, count, bodies, &error)) {
        store->cannot_read = true;
        give_up_writing(store, error);
    }
    for (size_t i = 0; i < count; i++) {
        size_t size = 0;
        g_autoptr(GBytes) body = bodies[i];
        g_autofree struct entry *entry = unpack_bytes(body, &names[i], &size);
        const bool sound =
            entry && size == items[i]->record.size_bytes && portable_is_well_formed(entry, size);
        hold(store, items[i], sound ? g_steal_pointer(&entry) : NULL);
    }
}

static void write_out(struct store *store, struct writing **writings, size_t count)
{
    struct packed_item items[BATCH_TASKS];
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct index_record *record = &writings[i]->record;
        items[i] =
            (struct packed_item){record->name, record->rip,
                                 writings[i]->is_note ? NULL : pack_bytes(record, sizeof *record),
                                 pack_bytes(writings[i]->bytes, record->size_bytes)};
    }
    if (!store->cannot_write &&
        !store->backend->methods->put(store->backend, store->program, items, count, &error))
        give_up_writing(store, error);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->lock);
    for (size_t i = 0; i < count; i++) {
        if (items[i].record && !store->cannot_write) {
            store->counts.entries_written++;
            store->counts.bytes_written +=
                g_bytes_get_size(items[i].record) + g_bytes_get_size(items[i].body);
        }
        store->queued_bytes -= writings[i]->record.size_bytes;
        g_bytes_unref(items[i].record);
        g_bytes_unref(items[i].body);
        g_free(writings[i]->bytes);
        g_free(writings[i]);
    }
    g_cond_broadcast(&store->changed);
}

/* Catalog items and writings both begin with an index record. */
static size_t take_batch(GQueue *queue, gpointer *batch)
{
    size_t count = 0;
    for (uint64_t bytes = 0; queue->length > 0 && count < BATCH_TASKS && bytes < BATCH_BYTES;) {
        batch[count] = g_queue_pop_head(queue);
        bytes += ((const struct index_record *)batch[count++])->size_bytes;
    }
    return count;
}

static gpointer serve(gpointer context)
{
    struct store *store = context;
    for (size_t count = 1; count > 0;) {
        gpointer batch[BATCH_TASKS];
        g_mutex_lock(&store->lock);
        while (store->wanted.length + store->writings.length == 0 && !store->closing)
            g_cond_wait(&store->changed, &store->lock);
        const bool reads = store->wanted.length > 0 && !store->closing;
        count = take_batch(reads ? &store->wanted : &store->writings, batch);
        g_mutex_unlock(&store->lock);
        if (reads)
            fetch(store, (struct catalog_item **)batch, count);
        else if (count > 0)
            write_out(store, (struct writing **)batch, count);
    }
    /* A run that only read still counts as a use, for the choice of what to evict. */
    if (store->counts.entries_recalled > 0 && !store->cannot_write)
        store->backend->methods->put(store->backend, store->program, NULL, 0, NULL);
    return NULL;
}

void store_begin(struct store *store, XXH128_hash_t program)
{
    g_autoptr(GPtrArray) records = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    store->program = program;
    g_autoptr(GError) failure = NULL;
    if (!store->backend->methods->list(store->backend, program, records, store->notes, &failure))
        give_up_writing(store, failure);
    for (guint i = 0; i < records->len; i++) {
        struct index_record record;
        store->counts.entries_lost +=
            !unpack_into(records->pdata[i], NULL, &record, sizeof record) ||
            !catalog_add(store->catalog, &record);
    }
    store->counts.entries_listed = catalog_all(store->catalog)->len;
    store->counts.loops_listed = store->notes->len;
    store->thread = thread_start("store", serve, store);
}

struct store_counts store_close(struct store *store)
{
    g_mutex_lock(&store->lock);
    store->closing = true;
    g_cond_broadcast(&store->changed);
    g_mutex_unlock(&store->lock);
    if (store->thread)
        g_thread_join(store->thread);
    store->backend->methods->close(store->backend);

    const struct store_counts counts = store->counts;
    while (store->held.head)
        g_free(release(store, store->held.head->data));
    g_queue_clear(&store->wanted);
    catalog_destroy(store->catalog);
    g_ptr_array_unref(store->notes);
    g_free(store);
    return counts;
}

struct catalog *store_catalog(const struct store *store)
{
    return store->catalog;
}

void store_prefetch(struct store *store, struct catalog_item *item)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->lock);
    for (uint64_t count = 0, bytes = 0;
         item && count < PREFETCHED_ENTRIES && bytes < PREFETCHED_BYTES; count++) {
        if (item->status == ITEM_STORED) {
            item->status = ITEM_WANTED;
            g_queue_push_tail(&store->wanted, item);
        }
        bytes += item->record.size_bytes;
        const GPtrArray *next = catalog_after(store->catalog, item->record.name);
        item = next ? next->pdata[next->len - 1] : NULL;
    }
    if (store->wanted.length > 0)
        g_cond_broadcast(&store->changed);
}

struct entry *store_take(struct store *store, struct catalog_item *item, bool is_patient)
{
    store_prefetch(store, item);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->lock);
    while (item->status == ITEM_WANTED && (is_patient || !store->backend->is_remote))
        g_cond_wait(&store->changed, &store->lock);
    return item->status == ITEM_FETCHED ? release(store, item) : NULL;
}

void store_count_recall(struct store *store, const struct entry *entry)
{
    store->counts.entries_recalled++;
    store->counts.instructions_recalled += entry->header.instructions;
}

static void enqueue(struct store *store, struct writing writing)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->lock);
    while (store->queued_bytes > MOST_QUEUED_BYTES && !store->backend->is_remote)
        g_cond_wait(&store->changed, &store->lock);
    if (store->queued_bytes > MOST_QUEUED_BYTES || writing.record.size_bytes > LARGEST_PACKED) {
        g_free(writing.bytes);
        return;
    }
    store->queued_bytes += writing.record.size_bytes;
    g_queue_push_tail(&store->writings, g_memdup2(&writing, sizeof writing));
    g_cond_broadcast(&store->changed);
}

void store_put(struct store *store, const struct index_record *record, struct entry *portable)
{
    enqueue(store, (struct writing){*record, false, portable});
}

bool store_is_writable(const struct store *store)
{
    return !store->cannot_write;
}

const GPtrArray *store_notes(const struct store *store)
{
    return store->notes;
}

void store_put_note(struct store *store, guest_addr head, const void *note, size_t size)
{
    enqueue(store,
            (struct writing){{.rip = head, .size_bytes = size}, true, g_memdup2(note, size)});
}

struct exchange *store_exchange(const struct store *store)
{
    return store->exchange;
}

void store_set_exchange(struct store *store, struct exchange *exchange)
{
    store->exchange = exchange;
}
