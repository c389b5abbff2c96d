/* tools/gdb/wire.h - packets of gdb's remote protocol, over a Unix socket. */
#ifndef ASCVM_TOOLS_GDB_WIRE_H
#define ASCVM_TOOLS_GDB_WIRE_H

#include <glib.h>
#include <stdbool.h>

enum { PACKET_BYTES = 0x4000 };

struct wire;

/* Only this user can connect. It never replaces a file. */
struct wire *wire_listen(const char *path, GError **error);
void wire_close(struct wire *wire);

/* These two wait, and fail if a signal comes. The socket's name goes once gdb is there. */
bool wire_accept(struct wire *wire);
/* Also false if gdb has gone. */
bool wire_receive(struct wire *wire, GString *packet);

void wire_send(struct wire *wire, const GString *packet);
/* True if gdb has sent its interrupt, or has gone. Does not wait. */
bool wire_is_interrupted(struct wire *wire);

#endif
