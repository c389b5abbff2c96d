#include "cache/store/server.h"

#include "state/failure.h"
#include "state/lazy.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

/* Before 1.0 the library's name has the minor version too, and since 1.0 the header gives it. */
#define HIREDIS(function) LAZY("libhiredis.so." G_STRINGIFY(HIREDIS_SONAME), 0, function)

enum { DEFAULT_PORT = 6379, TIMEOUT_SECONDS = 3 };

bool is_url(const char *target)
{
    return g_uri_peek_scheme(target) && strstr(target, "://");
}

static bool parse_database(const char *path, unsigned *database)
{
    guint64 number = 0;
    const bool parsed =
        strlen(path) <= 1 || g_ascii_string_to_unsigned(path + 1, 10, 0, INT_MAX, &number, NULL);
    *database = (unsigned)number;
    return parsed;
}

bool server_parse(struct server *server, const char *url, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_NONE, NULL);
    if (strchr(url, '@'))
        return fail(error, STATUS_FAILED,
                    "other users could read a password in the cache's URL; leave it out, and set "
                    "%s",
                    PASSWORD_VARIABLE);
    const char *host = uri ? g_uri_get_host(uri) : NULL;
    if (!host || !*host || strcmp(g_uri_get_scheme(uri), "redis") != 0 ||
        !parse_database(g_uri_get_path(uri), &server->database) || g_uri_get_query(uri) ||
        g_uri_get_fragment(uri) || g_uri_get_port(uri) == 0 ||
        g_strlcpy(server->host, host, sizeof server->host) >= sizeof server->host)
        return fail(
            error, STATUS_FAILED,
            "cannot read the cache's URL; write it as redis://HOST:PORT or redis://HOST:PORT/DB");
    server->port = g_uri_get_port(uri) < 0 ? DEFAULT_PORT : g_uri_get_port(uri);
    return true;
}

static void note_failure(struct connection *connection, const char *what, const char *cause,
                         const char *remedy)
{
    const struct server *server = connection->server;
    g_autoptr(GString) text = g_string_new(cause);
    /* A server that does not know a command repeats its arguments. */
    if (server->password && *server->password)
        g_string_replace(text, server->password, "...", 0);
    if (!connection->failure)
        fail(&connection->failure, STATUS_FAILED, "the cache server at %s:%d %s: %.200s; %s",
             server->host, server->port, what, text->str, remedy);
}

static void note_refusal(struct connection *connection, const char *text)
{
    if (g_str_has_prefix(text, "OOM"))
        note_failure(connection, "is full", text,
                     "raise its maxmemory, or run `ascvm cache clear`");
    else if (g_str_has_prefix(text, "NOAUTH") || g_str_has_prefix(text, "WRONGPASS"))
        note_failure(connection, "refuses access", text,
                     "set " PASSWORD_VARIABLE " to its password");
    else if (g_str_has_prefix(text, "ERR DB index"))
        note_failure(connection, "has no such database", text, "correct the URL");
    else
        note_failure(connection, "refuses a command", text, "check its version and settings");
}

struct connection *connection_open(const struct server *server, GError **error)
{
    const struct timeval timeout = {TIMEOUT_SECONDS, 0};
    struct connection *connection = g_new(struct connection, 1);
    *connection = (struct connection){
        .server = server,
        .is_opening = true,
        .unanswered = g_string_new(NULL),
        .context = HIREDIS(redisConnectWithTimeout)(server->host, server->port, timeout)};
    if (!connection->context)
        g_error("out of memory");
    if (connection_is_lost(connection) ||
        HIREDIS(redisSetTimeout)(connection->context, timeout) != REDIS_OK)
        note_failure(connection, "cannot be reached", connection->context->errstr,
                     "start it, or correct the URL");
    else
        fcntl(connection->context->fd, F_SETFD, FD_CLOEXEC);
    if (server->password && server->user)
        connection_send(connection, "AUTH %s %s", server->user, server->password);
    else if (server->password)
        connection_send(connection, "AUTH %s", server->password);
    if (server->database != 0)
        connection_send(connection, "SELECT %u", server->database);
    connection_send(connection, "PING");
    const bool is_open = connection_finish(connection, error);
    connection->is_opening = false;
    if (is_open)
        return connection;
    connection_close(connection);
    return NULL;
}

void connection_close(struct connection *connection)
{
    if (!connection)
        return;
    HIREDIS(redisFree)(connection->context);
    g_string_free(connection->unanswered, true);
    g_mutex_clear(&connection->lock);
    g_clear_error(&connection->failure);
    g_free(connection);
}

bool connection_is_lost(const struct connection *connection)
{
    return connection->context->err != 0;
}

void connection_interrupt(struct connection *connection)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&connection->lock);
    connection->is_interrupted = true;
    shutdown(connection->context->fd, SHUT_RDWR);
}

/* A server with a `timeout`, or a proxy, closes an idle connection, and that shows only at its next
 * use. Commands that got no reply at all then go out again; doing one twice would be harmless. */
static bool reconnect(struct connection *connection)
{
    const int cause = connection->context->err;
    const bool was_closed = cause == REDIS_ERR_EOF ||
                            (cause == REDIS_ERR_IO && (errno == ECONNRESET || errno == EPIPE));
    struct connection *fresh =
        was_closed && connection->unanswered->len > 0 && !connection->is_interrupted
            ? connection_open(connection->server, NULL)
            : NULL;
    if (!fresh)
        return false;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&connection->lock);
    const bool goes_on = !connection->is_interrupted;
    if (goes_on) {
        redisContext *closed = connection->context;
        connection->context = fresh->context;
        fresh->context = closed;
        HIREDIS(redisAppendFormattedCommand)
        (connection->context, connection->unanswered->str, connection->unanswered->len);
    }
    connection_close(fresh);
    return goes_on;
}

static bool get_reply(struct connection *connection, redisReply **reply)
{
    return HIREDIS(redisGetReply)(connection->context, (void **)reply) == REDIS_OK;
}

void connection_send(struct connection *connection, const char *format, ...)
{
    char *command = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int size = HIREDIS(redisvFormatCommand)(&command, format, arguments);
    va_end(arguments);
    g_assert(size > 0);
    if (!connection_is_lost(connection))
        HIREDIS(redisAppendFormattedCommand)(connection->context, command, (size_t)size);
    if (!connection->is_opening &&
        (connection->replies_due == 0 || connection->unanswered->len > 0))
        g_string_append_len(connection->unanswered, command, size);
    HIREDIS(redisFreeCommand)(command);
    connection->replies_due++;
    connection->is_answering = false;
}

redisReply *connection_receive(struct connection *connection)
{
    g_autoptr(redisReply) reply = NULL;
    connection->replies_due--;
    connection->round_trips += !connection->is_answering;
    connection->is_answering = true;
    const bool is_answered =
        !connection_is_lost(connection) &&
        (get_reply(connection, &reply) || (reconnect(connection) && get_reply(connection, &reply)));
    g_string_truncate(connection->unanswered, 0);
    if (!is_answered) {
        const char *cause = connection->context->errstr;
        note_failure(connection, "does not answer",
                     strcmp(cause, g_strerror(EAGAIN)) == 0 ? "timed out" : cause,
                     "check that it is running");
        return NULL;
    }
    if (reply->type != REDIS_REPLY_ERROR)
        return g_steal_pointer(&reply);
    note_refusal(connection, reply->str);
    return NULL;
}

bool connection_finish(struct connection *connection, GError **error)
{
    while (connection->replies_due > 0)
        reply_free(connection_receive(connection));
    if (!connection->failure)
        return true;
    g_propagate_error(error, g_steal_pointer(&connection->failure));
    return false;
}

void reply_free(redisReply *reply)
{
    if (reply)
        HIREDIS(freeReplyObject)(reply);
}

size_t reply_length(const redisReply *reply)
{
    return reply && reply->type == REDIS_REPLY_ARRAY ? reply->elements : 0;
}

const redisReply *reply_item(const redisReply *reply, size_t index)
{
    return index < reply_length(reply) ? reply->element[index] : NULL;
}

const char *reply_text(const redisReply *reply)
{
    return reply && reply->type == REDIS_REPLY_STRING ? reply->str : NULL;
}

uint64_t reply_number(const redisReply *reply)
{
    return reply_text(reply)                             ? g_ascii_strtoull(reply->str, NULL, 10)
           : reply && reply->type == REDIS_REPLY_INTEGER ? (uint64_t)reply->integer
                                                         : 0;
}

GBytes *reply_bytes(const redisReply *reply)
{
    return reply_text(reply) ? g_bytes_new(reply->str, reply->len) : NULL;
}
