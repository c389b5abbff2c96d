#include "tools/views/source_cache.h"

#include <glib.h>

static bool is_unchanged(const struct stat *before, const struct stat *now)
{
    return before->st_dev == now->st_dev && before->st_ino == now->st_ino &&
           before->st_size == now->st_size && before->st_ctim.tv_sec == now->st_ctim.tv_sec &&
           before->st_ctim.tv_nsec == now->st_ctim.tv_nsec;
}

/* libdw maps the file, so one that has been rewritten must not be read through the old handle. */
struct source *source_cache_get(struct source_cache *cache, const char *path, guest_addr entry)
{
    struct stat file;
    if (stat(path, &file) != 0)
        file = (struct stat){0};
    if (cache->source && cache->entry == entry && is_unchanged(&cache->file, &file))
        return cache->source;
    source_cache_clear(cache);
    *cache = (struct source_cache){source_open_program(path, entry), file, entry};
    return cache->source;
}

void source_cache_clear(struct source_cache *cache)
{
    source_close(g_steal_pointer(&cache->source));
}
