/* vm/linux/scratch_names.c - keeps runs from sharing a file that is named after a process.
 *
 * Every run has the same process ids, so `scratch.$$` is not unique among runs at the same time. A
 * run claims each such name that it makes or removes, by a lock on one byte of the directory. Other
 * runs can see that lock, and it ends with the run.
 */
#include "state/failure.h"
#include "vm/linux/changes.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static bool holds_task_id(const struct kernel *kernel, const char *name)
{
    static const char digits[] = "0123456789";
    for (const char *at = name; *(at += strcspn(at, digits)); at += strspn(at, digits)) {
        const uint64_t number = g_ascii_strtoull(at, NULL, 10);
        if (number >= GUEST_PID && number <= (uint64_t)kernel->last_id &&
            (number == GUEST_PID || task_find(kernel, (int)number)))
            return true;
    }
    return false;
}

/* The run's one descriptor for the name's directory, or -1 if the name needs no claim. */
static int find_claim(struct kernel *kernel, const struct path *path, struct flock *byte)
{
    g_autofree char *name = NULL;
    g_autofree char *parent = path_split(path->text, &name);
    struct stat status;
    gpointer known = NULL;
    const int directory = holds_task_id(kernel, name)
                              ? openat(path->directory, parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
                              : -1;
    if (directory < 0 || fstat(directory, &status) != 0)
        return -1;
    *byte = (struct flock){.l_start = (off_t)(XXH3_64bits(name, strlen(name)) >> 2), .l_len = 1};
    const struct file_id id = file_id_of(&status);
    if (g_hash_table_lookup_extended(kernel->claimed_directories, &id, NULL, &known)) {
        close(directory);
        return GPOINTER_TO_INT(known);
    }
    g_hash_table_insert(kernel->claimed_directories, g_memdup2(&id, sizeof id),
                        GINT_TO_POINTER(directory));
    return directory;
}

static bool apply(int directory, int request, struct flock *byte, short type)
{
    byte->l_type = type;
    byte->l_pid = 0;
    return fcntl(directory, request, byte) == 0;
}

/* A directory takes only read locks, so a run takes its own, and then looks for others. */
bool scratch_name_claim(struct kernel *kernel, const struct path *path)
{
    struct flock byte;
    const int directory = find_claim(kernel, path, &byte);
    if (directory < 0 || !apply(directory, F_OFD_SETLK, &byte, F_RDLCK))
        return true;
    struct flock other = byte;
    if (!apply(directory, F_OFD_GETLK, &other, F_WRLCK) || other.l_type == F_UNLCK ||
        other.l_len == 0)
        return true;
    apply(directory, F_OFD_SETLK, &byte, F_UNLCK);
    return false;
}

void scratch_name_release(struct kernel *kernel, const struct path *path)
{
    struct flock byte;
    const int directory = find_claim(kernel, path, &byte);
    if (directory >= 0)
        apply(directory, F_OFD_SETLK, &byte, F_UNLCK);
}

int64_t scratch_name_refuse(struct kernel *kernel, const struct path *path)
{
    if (!kernel->host.failure)
        fail(&kernel->host.failure, STATUS_FAILED,
             "another run is using %s, which is named after a process id that all runs share; use "
             "mktemp, or give each run its own directory",
             path->text);
    return -EBUSY;
}
