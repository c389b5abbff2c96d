/* cache/store/server.h - a connection to Redis or Valkey. Commands are queued, and go out together
 * when the first reply is asked for. One thread uses a connection at a time. One that the server
 * closed while it was idle is opened again. */
#ifndef ASCVM_CACHE_STORE_SERVER_H
#define ASCVM_CACHE_STORE_SERVER_H

#include "cache/store/packing.h"
#include "state/state.h"

#include <hiredis/hiredis.h>

#define PASSWORD_VARIABLE "ASCVM_REDIS_PASSWORD"
#define USER_VARIABLE "ASCVM_REDIS_USER"

/* Every key starts with this. */
#define KEY_PREFIX "ascvm:" G_STRINGIFY(CACHE_FORMAT) ":"

struct server {
    char host[256];
    int port;
    unsigned database;
    const char *user, *password; /* each may be NULL */
};

bool is_url(const char *target);
/* Fills in the host, the port and the database. No message repeats the URL, which might hold a
 * password. */
bool server_parse(struct server *server, const char *url, GError **error);

struct connection {
    const struct server *server;
    redisContext *context;
    GString *unanswered; /* all that was queued since no reply was due, until the first comes */
    GMutex lock;         /* for interrupting, and for replacing the context */
    _Atomic bool is_interrupted;
    bool is_opening;
    unsigned replies_due;
    bool is_answering; /* nothing was queued since the last reply */
    uint64_t round_trips;
    GError *failure; /* the first since `connection_finish` */
};

struct connection *connection_open(const struct server *server, GError **error);
/* Accepts NULL. */
void connection_close(struct connection *connection);
bool connection_is_lost(const struct connection *connection);
/* Ends any wait for the server, now or later. Any thread may call it. */
void connection_interrupt(struct connection *connection);

/* The format is hiredis's: %s and %b each stay within one argument. */
void connection_send(struct connection *connection, const char *format, ...);
/* The next reply, for the caller to free. NULL if it is an error, or the server is lost. */
redisReply *connection_receive(struct connection *connection);
/* Reads the replies that are left. False if any since the last call was a failure. */
bool connection_finish(struct connection *connection, GError **error);

void reply_free(redisReply *reply);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(redisReply, reply_free)

/* These accept NULL and replies of the wrong type, and then give NULL or 0. */
size_t reply_length(const redisReply *reply);
const redisReply *reply_item(const redisReply *reply, size_t index);
const char *reply_text(const redisReply *reply);
uint64_t reply_number(const redisReply *reply);
GBytes *reply_bytes(const redisReply *reply);

/* For a %b. */
#define BYTES_ARGUMENT(bytes) g_bytes_get_data(bytes, NULL), (size_t)g_bytes_get_size(bytes)

struct hash_text {
    char text[STATE_HASH_DIGITS + 1];
};

static inline struct hash_text text_of_hash(XXH128_hash_t hash)
{
    struct hash_text result;
    hash_to_text(hash, result.text);
    return result;
}

#endif
