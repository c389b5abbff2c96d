#include "tools/gdb/wire.h"

#include "state/failure.h"

#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { INTERRUPT = 3, ESCAPE = '}', ESCAPE_MASK = 0x20, PATIENCE_MILLISECONDS = 5000 };

struct wire {
    char *path; /* absolute, since the guest may change the directory; NULL once it is removed */
    int socket;
    uint8_t bytes[4096];
    size_t next, count;
    bool awaits_answer;
};

struct wire *wire_listen(const char *path, GError **error)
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
        struct wire *wire = g_new0(struct wire, 1);
        wire->path = g_canonicalize_filename(path, NULL);
        wire->socket = listener;
        return wire;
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

static void remove_name(struct wire *wire)
{
    g_autofree char *path = g_steal_pointer(&wire->path);
    if (path)
        unlink(path);
}

void wire_close(struct wire *wire)
{
    remove_name(wire);
    /* gdb loses the last packet if it cannot acknowledge it. */
    if (wire->awaits_answer)
        poll(&(struct pollfd){wire->socket, POLLIN, 0}, 1, PATIENCE_MILLISECONDS);
    if (wire->socket >= 0)
        close(wire->socket);
    g_free(wire);
}

bool wire_accept(struct wire *wire)
{
    const int listener = wire->socket;
    wire->socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    close(listener);
    remove_name(wire);
    return wire->socket >= 0;
}

/* The next byte; -1 at the end, with errno zero, or on an error. */
static int next_byte(struct wire *wire, int flags)
{
    if (wire->next == wire->count) {
        errno = 0;
        const ssize_t count = recv(wire->socket, wire->bytes, sizeof wire->bytes, flags);
        if (count <= 0)
            return -1;
        wire->awaits_answer = false;
        wire->next = 0;
        wire->count = (size_t)count;
    }
    return wire->bytes[wire->next++];
}

static uint8_t checksum(const char *bytes, size_t size)
{
    uint8_t sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += (uint8_t)bytes[i];
    return sum;
}

/* False if it was damaged or too long. */
static bool read_body(struct wire *wire, GString *packet)
{
    int byte = 0;
    g_string_truncate(packet, 0);
    while ((byte = next_byte(wire, 0)) >= 0 && byte != '#' && packet->len < PACKET_BYTES)
        g_string_append_c(packet, (char)byte);
    if (byte != '#')
        return false;
    const int high = g_ascii_xdigit_value((char)next_byte(wire, 0));
    const int low = g_ascii_xdigit_value((char)next_byte(wire, 0));
    return high >= 0 && low >= 0 && high * 16 + low == checksum(packet->str, packet->len);
}

/* A socket loses nothing, so gdb's own acknowledgements are passed over. */
bool wire_receive(struct wire *wire, GString *packet)
{
    for (int byte = 0; (byte = next_byte(wire, 0)) >= 0;) {
        if (byte != '$')
            continue;
        const bool is_whole = read_body(wire, packet);
        if (errno == EINTR || send(wire->socket, is_whole ? "+" : "-", 1, MSG_NOSIGNAL) != 1)
            return false;
        if (is_whole)
            return true;
    }
    return false;
}

void wire_send(struct wire *wire, const GString *packet)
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
    wire->awaits_answer = true;
    /* Half a packet would leave gdb waiting for ever. */
    if (send(wire->socket, framed->str, framed->len, MSG_NOSIGNAL) != (ssize_t)framed->len)
        shutdown(wire->socket, SHUT_RDWR);
}

bool wire_is_interrupted(struct wire *wire)
{
    int byte = 0;
    while ((byte = next_byte(wire, MSG_DONTWAIT)) >= 0 && byte != INTERRUPT) {
    }
    return byte == INTERRUPT || (errno != EAGAIN && errno != EINTR);
}
