/* A child that is told, on standard input, where the host keeps its parent's memory. */
#include "../guest/guest.h"

#include <sys/wait.h>
#include <unistd.h>

static volatile int value = 1;

int main(void)
{
    char line[32];
    int status = 0;
    if (fork() == 0) {
        puts("ready");
        (void)fflush(stdout);
        REQUIRE(fgets(line, sizeof line, stdin) != NULL);
        *(volatile int *)(strtoull(line, NULL, 16) + (uintptr_t)&value) = 2;
        _exit(0);
    }
    wait(&status);
    printf("signal %d, value %d\n", WTERMSIG(status), value);
}
