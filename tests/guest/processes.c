/* fork, exec, wait and shared memory, with more through a pipe than it holds.
 * expect: hits
 * status: 15 */
#include "guest.h"

#include <errno.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static uint64_t results[4 * ITERATIONS];

static int status_of(pid_t child)
{
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    return status;
}

static void work_in_a_child(void)
{
    volatile int *shared =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        for (uint64_t i = 0; i < ITERATIONS; i++)
            results[4 * i] = churn(i);
        *shared = chdir("/") + 7;
        _exit(write(ends[1], results, sizeof results) == sizeof results ? 5 : 1);
    }
    close(ends[1]);
    while (*shared == 0)
        usleep(100);
    REQUIRE(results[4] == 0 && access("guest", X_OK) == 0);
    FILE *input = fdopen(ends[0], "r");
    REQUIRE(fread(results, sizeof results, 1, input) == 1 && getc(input) == EOF);
    printf("%d %x\n", *shared, status_of(child));
}

int main(int argc, char **argv)
{
    char *again[] = {argv[0], "again", NULL};
    pid_t child = 0;
    if (argc > 1)
        return printf("%s %s\n", argv[1], getenv("WORD"));
    work_in_a_child();
    print_digest(results, sizeof results);
    REQUIRE(fflush(stdout) == 0);
    if ((child = fork()) == 0)
        pause();
    REQUIRE(waitpid(child, NULL, WNOHANG) == 0 && kill(child, SIGKILL) == 0 &&
            status_of(child) == SIGKILL);
    REQUIRE(posix_spawn(&child, "/no/such/file", NULL, NULL, again, NULL) == ENOENT);
    REQUIRE(posix_spawn(&child, argv[0], NULL, NULL, again, (char *[]){"WORD=spawned", NULL}) == 0);
    REQUIRE(WEXITSTATUS(status_of(child)) == 14 && wait(NULL) == -1 && errno == ECHILD);
    execve("/proc/self/exe", again, (char *[]){"WORD=replaced", NULL});
}
