/* tools/commands/cache_target.h - what `--cache` names, for runs, workers and `ascvm cache` alike.
 */
#ifndef ASCVM_TOOLS_COMMANDS_CACHE_TARGET_H
#define ASCVM_TOOLS_COMMANDS_CACHE_TARGET_H

#include "cache/store/server.h"

/* With the user and the password that the environment gave. */
bool cache_target_server(const char *url, struct server *server, GError **error);

/* Names this ascvm's sources and this kind of processor. Those who share entries or jobs must agree
 * on both: a few instructions give other results on another vendor's. */
XXH128_hash_t cache_build_id(void);

#endif
