/* tools/views/source_cache.h - keeps the latest program's debug information open, since opening it
 * may mean inflating many megabytes. */
#ifndef ASCVM_TOOLS_VIEWS_SOURCE_CACHE_H
#define ASCVM_TOOLS_VIEWS_SOURCE_CACHE_H

#include "loader/source.h"

#include <sys/stat.h>

/* Starts as zeros. */
struct source_cache {
    struct source *source;
    struct stat file; /* when it was opened */
    guest_addr entry;
};

/* As `source_open_program`, but the result is borrowed until the next call. */
struct source *source_cache_get(struct source_cache *cache, const char *path, guest_addr entry);
void source_cache_clear(struct source_cache *cache);

#endif
