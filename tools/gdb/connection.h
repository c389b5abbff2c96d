/* tools/gdb/connection.h - packets of gdb's remote protocol, over a Unix socket. */
#ifndef ASCVM_TOOLS_GDB_CONNECTION_H
#define ASCVM_TOOLS_GDB_CONNECTION_H

#include <glib.h>
#include <stdbool.h>

enum { PACKET_BYTES = 0x4000 };

struct connection;

/* Only this user can connect. It never replaces a file. */
struct connection *connection_listen(const char *path, GError **error);
void connection_close(struct connection *connection);

/* These two wait, and fail if a signal comes. The socket's name goes once gdb is there. */
bool connection_accept(struct connection *connection);
/* Also false if gdb has gone. */
bool connection_receive(struct connection *connection, GString *packet);

void connection_send(struct connection *connection, const GString *packet);
/* True if gdb has sent its interrupt, or has gone. Does not wait. */
bool connection_is_interrupted(struct connection *connection);

#endif
