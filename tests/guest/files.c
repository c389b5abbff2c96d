/* Descriptors, files and directories, in the current directory. */
#include "guest.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

int main(void)
{
    char text[16] = "";
    struct iovec parts[] = {{"abc", 3}, {"", 0}, {"defg", 4}};
    struct stat first;
    struct stat second;
    int ends[2];

    REQUIRE(mkdir("folder", 0700) == 0 && chdir("folder") == 0);
    int file = open("a", O_RDWR | O_CREAT | O_EXCL, 0600);
    REQUIRE(writev(file, parts, 3) == 7 && lseek(file, 2, SEEK_SET) == 2);
    REQUIRE(dup2(file, 9) == 9 && close(file) == 0 && read(9, text, sizeof text) == 5);
    REQUIRE(close(file) == -1 && errno == EBADF && dup(9) == file);
    REQUIRE(link("a", "b") == 0 && symlink("b", "c") == 0 && rename("a", "d") == 0);
    REQUIRE(stat("c", &first) == 0 && fstat(9, &second) == 0 && first.st_ino == second.st_ino);
    REQUIRE(lstat("c", &second) == 0 && first.st_ino != second.st_ino && first.st_uid == getuid());
    printf("%s %ld %ld\n", text, (long)first.st_size, (long)first.st_nlink);
    REQUIRE(open("a", O_RDONLY) == -1 && errno == ENOENT);
    REQUIRE(pipe(ends) == 0 && write(ends[1], "xy", 2) == 2 &&
            read(ends[0], text, sizeof text) == 2);

    DIR *folder = opendir(".");
    int entries = 0;
    REQUIRE(folder);
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder), entries++)
        REQUIRE(entry->d_name[0] == '.' || unlink(entry->d_name) == 0);
    printf("%d entries\n", entries);
    REQUIRE(closedir(folder) == 0 && chdir("..") == 0 && rmdir("folder") == 0);
    return 0;
}
