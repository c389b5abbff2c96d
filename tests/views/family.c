/* Calls `visit` in a child, in two threads and in itself, then runs itself again and faults. */
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void *visit(void *name)
{
    puts(name);
    (void)fflush(stdout);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[2];
    int status = 0;
    if (argc > 1)
        __builtin_trap();
    if (fork() == 0)
        _exit(visit("child") == NULL ? 7 : 0);
    wait(&status);
    printf("child status %d\n", WEXITSTATUS(status));
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, visit, "thread");
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    visit("main");
    execv(argv[0], (char *[]){argv[0], "again", NULL});
}
