#include "tools/gdb/connection.h"

#include "state/failure.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { INTERRUPT = 3, ESCAPE = '}', ESCAPE_MASK = 0x20 };

struct connection {
    char *path; /* absolute, since the guest may change the directory; NULL once it is removed */
    int socket;
    uint8_t bytes[4096];
    size_t next, count;
};

struct connection *connection_listen(const char *path, GError **error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!*path ||
        g_strlcpy(address.sun_path, path, sizeof address.sun_path) >= sizeof address.sun_path) {
        fail(error, STATUS_FAILED,
             "--gdb: a socket's path must have 1 to %zu bytes; choose another",
             sizeof address.sun_path - 1);
        return NULL;
    }
    const int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const mode_t usual = umask(S_IRWXG | S_IRWXO);
    const bool bound =
        listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof address) == 0;
    umask(usual);
    if (bound && listen(listener, 1) == 0) {
        struct connection *connection = g_new0(struct connection, 1);
        connection->path = g_canonicalize_filename(path, NULL);
        connection->socket = listener;
        return connection;
    }
    if (errno == EADDRINUSE)
        fail(error, STATUS_FAILED, "--gdb: %s exists already; remove it, or choose another name",
             path);
    else
        fail(error, STATUS_FAILED, "--gdb: cannot make the socket %s: %s; choose another place",
             path, g_strerror(errno));
    if (listener >= 0)
        close(listener);
    return NULL;
}

static void remove_name(struct connection *connection)
{
    g_autofree char *path = g_steal_pointer(&connection->path);
    if (path)
        unlink(path);
}

void connection_close(struct connection *connection)
{
    remove_name(connection);
    if (connection->socket >= 0)
        close(connection->socket);
    g_free(connection);
}

bool connection_accept(struct connection *connection)
{
    const int listener = connection->socket;
    connection->socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    close(listener);
    remove_name(connection);
    return connection->socket >= 0;
}

/* The next byte; -1 at the end, with errno zero, or on an error. */
static int next_byte(struct connection *connection, int flags)
{
    if (connection->next == connection->count) {
        errno = 0;
        const ssize_t count =
            recv(connection->socket, connection->bytes, sizeof connection->bytes, flags);
        if (count <= 0)
            return -1;
        connection->next = 0;
        connection->count = (size_t)count;
    }
    return connection->bytes[connection->next++];
}

static uint8_t checksum(const char *bytes, size_t size)
{
    uint8_t sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += (uint8_t)bytes[i];
    return sum;
}

/* False if it was damaged or too long. */
static bool read_body(struct connection *connection, GString *packet)
{
    int byte = 0;
    g_string_truncate(packet, 0);
    while ((byte = next_byte(connection, 0)) >= 0 && byte != '#' && packet->len < PACKET_BYTES)
        g_string_append_c(packet, (char)byte);
    if (byte != '#')
        return false;
    const int high = g_ascii_xdigit_value((char)next_byte(connection, 0));
    const int low = g_ascii_xdigit_value((char)next_byte(connection, 0));
    return high >= 0 && low >= 0 && high * 16 + low == checksum(packet->str, packet->len);
}

/* A socket loses nothing, so gdb's own acknowledgements are passed over. */
bool connection_receive(struct connection *connection, GString *packet)
{
    for (int byte = 0; (byte = next_byte(connection, 0)) >= 0;) {
        if (byte != '$')
            continue;
        const bool is_whole = read_body(connection, packet);
        if (errno == EINTR || send(connection->socket, is_whole ? "+" : "-", 1, MSG_NOSIGNAL) != 1)
            return false;
        if (is_whole)
            return true;
    }
    return false;
}

void connection_send(struct connection *connection, const GString *packet)
{
    g_autoptr(GString) framed = g_string_new("$");
    for (size_t i = 0; i < packet->len; i++) {
        const char byte = packet->str[i];
        const bool is_special = byte == '$' || byte == '#' || byte == '*' || byte == ESCAPE;
        if (is_special)
            g_string_append_c(framed, ESCAPE);
        g_string_append_c(framed, (char)(is_special ? byte ^ ESCAPE_MASK : byte));
    }
    g_string_append_printf(framed, "#%02x", checksum(framed->str + 1, framed->len - 1));
    /* Half a packet would leave gdb waiting for ever. */
    if (send(connection->socket, framed->str, framed->len, MSG_NOSIGNAL) != (ssize_t)framed->len)
        shutdown(connection->socket, SHUT_RDWR);
}

bool connection_is_interrupted(struct connection *connection)
{
    int byte = 0;
    while ((byte = next_byte(connection, MSG_DONTWAIT)) >= 0 && byte != INTERRUPT) {
    }
    return byte == INTERRUPT || (errno != EAGAIN && errno != EINTR);
}
