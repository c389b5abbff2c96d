/* tests/no_tmpfile.c - preloaded, it makes $NO_TMPFILE_UNDER act like a file system that has no
 * O_TMPFILE. */
#include <errno.h>
#include <linux/fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int open(const char *path, int flags, unsigned mode)
{
    const char *folder = getenv("NO_TMPFILE_UNDER");
    if ((flags & O_TMPFILE) != O_TMPFILE || !folder || strncmp(path, folder, strlen(folder)) != 0)
        return (int)syscall(SYS_open, path, flags, mode);
    errno = EOPNOTSUPP;
    return -1;
}
