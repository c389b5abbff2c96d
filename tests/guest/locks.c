/* Record locks belong to a process, and conflict between processes.
 * flags: -D_GNU_SOURCE */
#include "guest.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

static int lock(int file, int request, short type, off_t byte)
{
    return fcntl(file, request, &(struct flock){type, SEEK_SET, byte, 1, 0});
}

static void child_locks(int request, off_t byte)
{
    if (fork() == 0)
        _exit(lock(open("locked", O_RDWR), request, F_WRLCK, byte) == 0 ? 0 : errno);
}

static int result_of_child(void)
{
    int status = 0;
    REQUIRE(wait(&status) > 0);
    return WEXITSTATUS(status);
}

int main(void)
{
    const int file = open("locked", O_RDWR | O_CREAT, 0600);
    const int other = open("locked", O_RDONLY);
    REQUIRE(lseek(file, 5, SEEK_SET) == 5 && lockf(file, F_LOCK, 1) == 0);
    REQUIRE(lock(other, F_SETLK, F_RDLCK, 5) == 0);
    REQUIRE(lock(other, F_SETLK, F_WRLCK, 5) == -1 && errno == EBADF);
    child_locks(F_SETLK, 4);
    REQUIRE(result_of_child() == 0);
    child_locks(F_SETLK, 5);
    REQUIRE(result_of_child() == EAGAIN);
    if (fork() == 0) {
        struct flock asked = {.l_type = F_WRLCK};
        _exit(fcntl(file, F_GETLK, &asked) != 0 || asked.l_start != 5 || asked.l_pid != getppid());
    }
    REQUIRE(result_of_child() == 0);

    child_locks(F_SETLKW, 5);
    child_locks(F_OFD_SETLKW, 5);
    usleep(20000);
    REQUIRE(waitpid(-1, NULL, WNOHANG) == 0 && close(other) == 0);
    REQUIRE(result_of_child() == 0 && result_of_child() == 0);
    return unlink("locked");
}
