#include "vm/linux/unlisted.h"

#include <dirent.h>
#include <errno.h>
#include <glib.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

static bool is_among(char *const *paths, int directory, const char *name)
{
    for (; *paths; paths++) {
        if (strcmp(strrchr(*paths, '/') + 1, name) != 0)
            continue;
        g_autofree char *folder = g_path_get_dirname(*paths);
        struct stat listed;
        struct stat own;
        if (fstat(directory, &listed) == 0 && stat(folder, &own) == 0 &&
            listed.st_dev == own.st_dev && listed.st_ino == own.st_ino)
            return true;
    }
    return false;
}

int64_t list_without(char *const *paths, int directory, uint8_t *entries, size_t room)
{
    int64_t kept = 0;
    ssize_t size = 0;
    while (kept == 0 && (size = getdents64(directory, entries, room)) > 0) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            const uint16_t length = entry->d_reclen;
            at += length;
            if (is_among(paths, directory, entry->d_name))
                continue;
            memmove(entries + kept, entry, length);
            kept += length;
        }
    }
    return size < 0 ? -errno : kept;
}
