/* tools/commands/cache.c - `--cache`, and `ascvm cache info|clear`. */
#include "cache/remote/exchange.h"
#include "cache/store/store.h"
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/commands/cache_target.h"
#include "tools/extension.h"
#include "tools/message.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

struct attachment {
    struct server server;
    struct store *store;
    GStrv paths; /* NULL for a server */
};

static struct store_backend *open_backend(const char *target, struct server *server,
                                          bool may_create, uint64_t limit_bytes, GError **error)
{
    if (is_url(target) && limit_bytes != 0)
        fail(error, STATUS_FAILED, "--cache-size bounds a file; bound a server with its maxmemory");
    else if (limit_bytes != 0 && limit_bytes < LEAST_FILE_BYTES)
        fail(error, STATUS_FAILED, "--cache-size is too small to hold anything; give 1M or more");
    else if (!is_url(target))
        return file_backend_open(target, may_create, limit_bytes, error);
    else if (cache_target_server(target, server, error))
        return redis_backend_open(server, error);
    return NULL;
}

/* A lost server is noticed on each of its connections. */
static void warn_once(const char *message)
{
    static atomic_bool has_warned;
    if (!atomic_exchange(&has_warned, true))
        say("warning: %s. The run goes on, and its result is the same.", message);
}

static void *attach(struct options *options, GError **error)
{
    if (!options->cache && options->cache_size_bytes != 0)
        fail(error, STATUS_FAILED, "--cache-size bounds a file; name one with --cache");
    if (!options->cache)
        return NULL;
    g_autofree struct attachment *attachment = g_new0(struct attachment, 1);
    struct store_backend *backend =
        open_backend(options->cache, &attachment->server, true, options->cache_size_bytes, error);
    if (!backend)
        return NULL;
    options->vm.speculation.store = attachment->store = store_create(backend, warn_once);
    if (!is_url(options->cache))
        options->vm.kernel.unlisted = attachment->paths = file_backend_paths(options->cache);
    return g_steal_pointer(&attachment);
}

static bool start(void *self, struct vm *vm, GError **error)
{
    const struct attachment *attachment = self;
    const struct engine_config *engine = &vm->options.speculation.engine;
    g_autofree char *binding = g_strdup_printf("%s %d %d %s", text_of_hash(cache_build_id()).text,
                                               engine->kind, engine->model, vm->program_hash);
    store_begin(attachment->store, XXH3_128bits(binding, strlen(binding)));
    if (attachment->server.port == 0)
        return true;
    store_set_exchange(attachment->store,
                       exchange_open(&attachment->server, cache_build_id(), warn_once, error));
    return store_exchange(attachment->store) != NULL;
}

static bool detach(void *self, struct vm *vm, json_t *stats, GError **error)
{
    g_autofree struct attachment *attachment = self;
    struct exchange *exchange = store_exchange(attachment->store);
    json_t *cluster = exchange ? exchange_close(exchange) : NULL;
    const struct store_counts counts = store_close(attachment->store);
    g_strfreev(attachment->paths);
    (void)vm;
    (void)error;
    json_t *figures = json_pack(
        "{sI sI sI sI sI sI sI so*}", "entries_listed", (json_int_t)counts.entries_listed,
        "loops_listed", (json_int_t)counts.loops_listed, "entries_recalled",
        (json_int_t)counts.entries_recalled, "instructions_recalled",
        (json_int_t)counts.instructions_recalled, "entries_lost", (json_int_t)counts.entries_lost,
        "entries_written", (json_int_t)counts.entries_written, "bytes_written",
        (json_int_t)counts.bytes_written, "cluster", cluster);
    json_object_set_new(stats, "cache", figures);
    return true;
}

EXTENSION(attach, start, detach);

static bool print_totals(struct store_backend *backend, GError **error)
{
    struct store_totals totals;
    if (!backend->methods->count(backend, &totals, error))
        return false;
    printf("format    %d\nprograms  %" PRIu64 "\nentries   %" PRIu64 "\nloops     %" PRIu64
           "\nbytes     %" PRIu64 "\n",
           CACHE_FORMAT, totals.programs, totals.entries, totals.loops, totals.bytes);
    if (totals.limit_bytes == 0)
        puts("bound     none");
    else if (totals.limit_bytes == UNKNOWN_LIMIT)
        puts("bound     unknown");
    else
        printf("bound     %" PRIu64 "\n", totals.limit_bytes);
    return fflush(stdout) == 0 ||
           fail(error, STATUS_FAILED, "cannot write the output: %s", g_strerror(errno));
}

static int cache_command(int argc, char **argv)
{
    static const struct command_line line = {"cache",
                                             "info|clear PATH|URL",
                                             "`info` says what a cache holds. `clear` removes all "
                                             "of it, and nothing else from a server.",
                                             NULL,
                                             2,
                                             2};
    g_autoptr(GError) error = NULL;
    struct server server;
    if (!command_line_parse(&line, &argc, &argv, &error))
        return report_error(error);
    const bool clears = strcmp(argv[1], "clear") == 0;
    if (!clears && strcmp(argv[1], "info") != 0) {
        fail(&error, STATUS_FAILED, "usage: ascvm cache %s; see `ascvm cache --help`",
             line.operands);
        return report_error(error);
    }
    struct store_backend *backend = open_backend(argv[2], &server, false, 0, &error);
    if (!backend)
        return report_error(error);
    const bool done =
        clears ? backend->methods->clear(backend, &error) : print_totals(backend, &error);
    backend->methods->close(backend);
    return done ? 0 : report_error(error);
}

COMMAND("cache", cache_command);
