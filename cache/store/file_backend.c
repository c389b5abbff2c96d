/* cache/store/file_backend.c - a backend in an SQLite file, which several runs may use at once. */
#include "cache/store/backend.h"

#include "state/failure.h"
#include "state/lazy.h"

#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SQLITE(function) LAZY("libsqlite3.so.0", 0, sqlite3_##function)

#define APPLICATION_ID 0x41534343 /* "ASCC" */
#define APPLICATION_ID_TEXT G_STRINGIFY(APPLICATION_ID)
#define FORMAT_TEXT G_STRINGIFY(CACHE_FORMAT)

/* The places are those of SQLite's file format. */
enum { HEADER_BYTES = 100, USER_VERSION_AT = 60, APPLICATION_ID_AT = 68 };
enum { BUSY_MILLISECONDS = 10000, RETRY_MILLISECONDS = 10, ROW_OVERHEAD_BYTES = 8192 };

/* `cards` holds the index records, and `sealed` packed bytes.
 * One transaction, so that nobody finds the file with a header but no application ID. */
static const char schema[] =
    "PRAGMA page_size = 8192; BEGIN; PRAGMA auto_vacuum = FULL;"
    "CREATE TABLE IF NOT EXISTS bound (id INTEGER PRIMARY KEY, bytes INTEGER);"
    "CREATE TABLE IF NOT EXISTS programs (program BLOB PRIMARY KEY, used INTEGER);"
    "CREATE TABLE IF NOT EXISTS entries (program BLOB, name BLOB UNIQUE, sealed BLOB);"
    "CREATE TABLE IF NOT EXISTS cards (program BLOB, name BLOB, sealed BLOB);"
    "CREATE TABLE IF NOT EXISTS loops (program BLOB, head BLOB, sealed BLOB,"
    "                                  PRIMARY KEY (program, head));"
    "CREATE INDEX IF NOT EXISTS entries_of ON entries (program);"
    "CREATE INDEX IF NOT EXISTS cards_of ON cards (program);"
    "CREATE INDEX IF NOT EXISTS cards_for ON cards (name);"
    "PRAGMA application_id = " APPLICATION_ID_TEXT "; PRAGMA user_version = " FORMAT_TEXT
    "; COMMIT";

struct file_backend {
    struct store_backend base;
    char *path;
    sqlite3 *database;
    GHashTable *statements; /* the address of its text -> statement */
    int status;             /* of the first step that failed; later ones are left out */
};

struct blob {
    const void *bytes;
    size_t size;
};

#define BLOBS(...) ((const struct blob[]){__VA_ARGS__, {NULL, 0}})
#define BLOB_OF(value) ((struct blob){&(value), sizeof(value)})

static struct blob blob_in(GBytes *bytes)
{
    return (struct blob){g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)};
}

/* Runs one statement, and returns the number in its first row. With `rows` it collects blobs. */
static uint64_t query(struct file_backend *backend, const char *text, const struct blob *values,
                      GPtrArray *rows)
{
    sqlite3_stmt *statement = g_hash_table_lookup(backend->statements, text);
    uint64_t number = 0;
    if (backend->status == SQLITE_OK && !statement) {
        backend->status = SQLITE(prepare_v2)(backend->database, text, -1, &statement, NULL);
        g_hash_table_insert(backend->statements, (gpointer)text, statement);
    }
    for (int i = 0; values && values[i].bytes && backend->status == SQLITE_OK; i++)
        backend->status =
            SQLITE(bind_blob64)(statement, i + 1, values[i].bytes, values[i].size, NULL);
    if (backend->status != SQLITE_OK)
        return 0;
    while (SQLITE(step)(statement) == SQLITE_ROW) {
        if (!rows) {
            number = (uint64_t)SQLITE(column_int64)(statement, 0);
            break;
        }
        const void *bytes = SQLITE(column_blob)(statement, 0);
        g_ptr_array_add(rows,
                        g_bytes_new(bytes, bytes ? (gsize)SQLITE(column_bytes)(statement, 0) : 0));
        if (rows->len > MAX_INDEX_RECORDS)
            break;
    }
    backend->status = SQLITE(reset)(statement);
    return number;
}

static void execute(struct file_backend *backend, const char *script)
{
    if (backend->status == SQLITE_OK)
        backend->status = SQLITE(exec)(backend->database, script, NULL, NULL, NULL);
}

static bool is_damage(int status)
{
    return status == SQLITE_CORRUPT || status == SQLITE_NOTADB || status == SQLITE_ERROR;
}

/* Ends an operation. One that failed is undone. */
static bool conclude(struct file_backend *backend, GError **error)
{
    const int status = backend->status;
    if (status == SQLITE_OK)
        return true;
    backend->status = SQLITE_OK;
    SQLITE(exec)(backend->database, "ROLLBACK", NULL, NULL, NULL);
    return fail(error, STATUS_FAILED, "cannot use the cache %s: %s; %s", backend->path,
                SQLITE(errstr)(status),
                status == SQLITE_BUSY ? "end the process that holds it"
                : is_damage(status)   ? "it is damaged, so delete it"
                                      : "check that its folder is writable and has room");
}

static uint64_t limit_of(struct file_backend *backend)
{
    const uint64_t limit = query(backend, "SELECT bytes FROM bound", NULL, NULL);
    return limit == 0 ? DEFAULT_FILE_BYTES : MAX(limit, LEAST_FILE_BYTES);
}

static uint64_t bytes_used(struct file_backend *backend)
{
    return (query(backend, "PRAGMA page_count", NULL, NULL) -
            query(backend, "PRAGMA freelist_count", NULL, NULL)) *
           query(backend, "PRAGMA page_size", NULL, NULL);
}

/* Drops the oldest entries of the programs that ran least recently. */
static void make_room(struct file_backend *backend, uint64_t limit)
{
#define STALEST "(SELECT program FROM programs ORDER BY used LIMIT 1)"
#define OLDEST "(SELECT name FROM entries WHERE program = " STALEST " ORDER BY rowid LIMIT 1)"
    for (bool dropped = true; dropped && bytes_used(backend) > limit;) {
        query(backend, "DELETE FROM cards WHERE name = " OLDEST, NULL, NULL);
        query(backend, "DELETE FROM entries WHERE name = " OLDEST, NULL, NULL);
        if (SQLITE(changes)(backend->database) == 0) {
            query(backend, "DELETE FROM loops WHERE program = " STALEST, NULL, NULL);
            query(backend, "DELETE FROM cards WHERE program = " STALEST, NULL, NULL);
            query(backend, "DELETE FROM programs WHERE program = " STALEST, NULL, NULL);
        }
        dropped = SQLITE(changes)(backend->database) > 0;
    }
}

static bool list(struct store_backend *base, XXH128_hash_t program, GPtrArray *records,
                 GPtrArray *notes, GError **error)
{
    struct file_backend *backend = (struct file_backend *)base;
    G_STATIC_ASSERT(MAX_INDEX_RECORDS == 65536 && MAX_NOTES == 256);
    query(backend,
          "SELECT sealed FROM (SELECT rowid AS age, sealed FROM cards WHERE program = ? "
          "ORDER BY rowid DESC LIMIT 65536) ORDER BY age",
          BLOBS(BLOB_OF(program)), records);
    query(backend, "SELECT sealed FROM loops WHERE program = ? LIMIT 256", BLOBS(BLOB_OF(program)),
          notes);
    return conclude(backend, error);
}

static bool get(struct store_backend *base, const XXH128_hash_t *names, size_t count,
                GBytes **bodies, GError **error)
{
    struct file_backend *backend = (struct file_backend *)base;
    for (size_t i = 0; i < count; i++) {
        g_autoptr(GPtrArray) rows = g_ptr_array_new();
        query(backend, "SELECT sealed FROM entries WHERE name = ? LIMIT 1",
              BLOBS(BLOB_OF(names[i])), rows);
        bodies[i] = rows->len > 0 ? rows->pdata[0] : NULL;
    }
    return conclude(backend, error);
}

static void put_one(struct file_backend *backend, XXH128_hash_t program,
                    const struct packed_item *item)
{
    if (!item->record) {
        query(backend, "REPLACE INTO loops VALUES (?, ?, ?)",
              BLOBS(BLOB_OF(program), BLOB_OF(item->head), blob_in(item->body)), NULL);
        return;
    }
    query(backend, "REPLACE INTO entries VALUES (?, ?, ?)",
          BLOBS(BLOB_OF(program), BLOB_OF(item->name), blob_in(item->body)), NULL);
    query(backend, "INSERT INTO cards VALUES (?, ?, ?)",
          BLOBS(BLOB_OF(program), BLOB_OF(item->name), blob_in(item->record)), NULL);
}

static bool put(struct store_backend *base, XXH128_hash_t program, const struct packed_item *items,
                size_t count, GError **error)
{
    struct file_backend *backend = (struct file_backend *)base;
    execute(backend, "BEGIN IMMEDIATE");
    const uint64_t limit = limit_of(backend);
    query(backend,
          "REPLACE INTO programs VALUES (?, (SELECT coalesce(max(used), 0) + 1 FROM programs))",
          BLOBS(BLOB_OF(program)), NULL);
    for (size_t i = 0; i < count; i++)
        if (g_bytes_get_size(items[i].body) + ROW_OVERHEAD_BYTES < limit / 2)
            put_one(backend, program, &items[i]);
    make_room(backend, limit);
    execute(backend, "COMMIT");
    return conclude(backend, error);
}

static bool count_all(struct store_backend *base, struct store_totals *totals, GError **error)
{
    struct file_backend *backend = (struct file_backend *)base;
    totals->programs = query(backend, "SELECT count(DISTINCT program) FROM entries", NULL, NULL);
    totals->entries = query(backend, "SELECT count(*) FROM entries", NULL, NULL);
    totals->loops = query(backend, "SELECT count(*) FROM loops", NULL, NULL);
    totals->bytes = bytes_used(backend);
    totals->limit_bytes = limit_of(backend);
    return conclude(backend, error);
}

static bool clear(struct store_backend *base, GError **error)
{
    struct file_backend *backend = (struct file_backend *)base;
    execute(backend, "BEGIN IMMEDIATE; DELETE FROM entries; DELETE FROM cards; DELETE FROM loops;"
                     "DELETE FROM programs; COMMIT; VACUUM");
    return conclude(backend, error);
}

static void finalize(gpointer statement)
{
    SQLITE(finalize)(statement);
}

static void close_backend(struct store_backend *base)
{
    struct file_backend *backend = (struct file_backend *)base;
    g_hash_table_unref(backend->statements);
    SQLITE(close)(backend->database);
    g_free(backend->path);
    g_free(backend);
}

static uint32_t header_field(const uint8_t *header, size_t offset)
{
    uint32_t value = 0;
    memcpy(&value, header + offset, sizeof value);
    return GUINT32_FROM_BE(value);
}

/* SQLite may change a database just by opening it, so the header is read without it. */
static bool vet(int file, const char *path, bool may_create, bool *is_new, GError **error)
{
    static const char magic[] = "SQLite format 3";
    uint8_t header[HEADER_BYTES];
    struct stat status;
    const bool is_regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
    *is_new = is_regular && status.st_size == 0 && may_create;
    if (!*is_new && (!is_regular || read(file, header, sizeof header) != sizeof header ||
                     memcmp(header, magic, sizeof magic) != 0 ||
                     header_field(header, APPLICATION_ID_AT) != APPLICATION_ID))
        return fail(error, STATUS_FAILED,
                    "%s is not an ascvm cache, and was left as it is; name another file", path);
    if (!*is_new && header_field(header, USER_VERSION_AT) != CACHE_FORMAT)
        return fail(error, STATUS_FAILED,
                    "the cache %s has format %u, and this ascvm reads format %d; name another file",
                    path, header_field(header, USER_VERSION_AT), CACHE_FORMAT);
    if (status.st_uid != geteuid() ||
        (*is_new ? fchmod(file, S_IRUSR | S_IWUSR) != 0 : status.st_mode & (S_IRWXG | S_IRWXO)))
        return fail(error, STATUS_FAILED,
                    "the cache %s is not private to you, and its entries decide what programs "
                    "compute; if you trust it, make it yours with mode 600",
                    path);
    return true;
}

/* Two runs that both turn the log on get SQLITE_BUSY at once, with no wait. */
static void use_write_ahead_log(struct file_backend *backend)
{
    for (int waited = 0; backend->status == SQLITE_OK; waited += RETRY_MILLISECONDS) {
        execute(backend, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                         "PRAGMA journal_size_limit = 0");
        if (backend->status != SQLITE_BUSY || waited >= BUSY_MILLISECONDS)
            return;
        backend->status = SQLITE_OK;
        g_usleep(RETRY_MILLISECONDS * G_TIME_SPAN_MILLISECOND);
    }
}

/* SQLite's locks would belong to the process, which loses them when it closes any descriptor of the
 * file, as it does for a guest that has read it. These belong to SQLite's own descriptor, and
 * conflict with the usual kind all the same. */
static int fcntl_with_own_locks(int file, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (command != F_GETLK && command != F_SETLK && command != F_SETLKW)
        return fcntl(file, command, argument);
    ((struct flock *)argument)->l_pid = 0;
    return fcntl(file, command - F_GETLK + F_OFD_GETLK, argument);
}

static void set_up(struct file_backend *backend, bool is_new, uint64_t limit_bytes)
{
    /* A relative name might be read as ":memory:" or as a URI. */
    g_autofree char *name = g_path_is_absolute(backend->path)
                                ? g_strdup(backend->path)
                                : g_strconcat("./", backend->path, NULL);
    sqlite3_vfs *files = SQLITE(vfs_find)(NULL);
    files->xSetSystemCall(files, "fcntl", (sqlite3_syscall_ptr)fcntl_with_own_locks);
    backend->status = SQLITE(open_v2)(name, &backend->database, SQLITE_OPEN_READWRITE, NULL);
    if (backend->status != SQLITE_OK)
        return;
    SQLITE(db_config)(backend->database, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    SQLITE(db_config)(backend->database, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    SQLITE(limit)(backend->database, SQLITE_LIMIT_LENGTH, (int)(2 * LARGEST_PACKED));
    SQLITE(busy_timeout)(backend->database, BUSY_MILLISECONDS);
    /* Reading undoes a creation that was cut short, which leaves the file empty. */
    if (is_new || query(backend, "PRAGMA application_id", NULL, NULL) == 0)
        execute(backend, schema);
    SQLITE(busy_timeout)(backend->database, RETRY_MILLISECONDS);
    use_write_ahead_log(backend);
    SQLITE(busy_timeout)(backend->database, BUSY_MILLISECONDS);
    /* The first read makes the log, which must not change its folder once the guest runs. */
    const uint64_t old_limit = limit_of(backend);
    if (limit_bytes == 0 || limit_bytes == old_limit)
        return;
    g_autofree char *script =
        g_strdup_printf("BEGIN IMMEDIATE; REPLACE INTO bound VALUES (0, %" G_GUINT64_FORMAT ")",
                        MIN(limit_bytes, INT64_MAX));
    execute(backend, script);
    make_room(backend, limit_bytes);
    execute(backend, "COMMIT");
}

GStrv file_backend_paths(const char *path)
{
    static const char *const suffixes[] = {"", "-wal", "-shm", "-journal"};
    g_autofree char *real = realpath(path, NULL);
    GStrv paths = g_new0(char *, G_N_ELEMENTS(suffixes) + 1);
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes) && real; i++)
        paths[i] = g_strconcat(real, suffixes[i], NULL);
    return paths;
}

struct store_backend *file_backend_open(const char *path, bool may_create, uint64_t limit_bytes,
                                        GError **error)
{
    static const struct store_backend_methods methods = {list,      get,   put,
                                                         count_all, clear, close_backend};
    const int file =
        open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | (may_create ? O_CREAT : 0),
             S_IRUSR | S_IWUSR);
    bool is_new = false;
    if (file < 0) {
        fail(error, STATUS_FAILED, "cannot open the cache %s: %s; check the path", path,
             g_strerror(errno));
        return NULL;
    }
    const bool is_cache = vet(file, path, may_create, &is_new, error);
    close(file);
    if (!is_cache)
        return NULL;

    struct file_backend *backend = g_new(struct file_backend, 1);
    *backend =
        (struct file_backend){.base = {&methods, false},
                              .path = g_strdup(path),
                              .statements = g_hash_table_new_full(NULL, NULL, NULL, finalize)};
    set_up(backend, is_new, limit_bytes);
    /* Damage must not keep a program from running, so it is left to the first call to report. */
    if (is_damage(backend->status) || conclude(backend, error))
        return &backend->base;
    close_backend(&backend->base);
    return NULL;
}
