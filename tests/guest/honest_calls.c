/* Calls and flags that a kernel could answer with success, and not carry out.
 * flags: -pthread -D_GNU_SOURCE */
#include "guest.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void cut_messages(void)
{
    char bytes[64] = {0};
    int ends[2];
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, 8}, .msg_iovlen = 1};
    REQUIRE(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    REQUIRE(write(ends[0], bytes, 40) == 40 && write(ends[0], bytes, 8) == 8);
    REQUIRE(recv(ends[1], bytes, 0, MSG_PEEK | MSG_TRUNC) == 40);
    REQUIRE(recvmsg(ends[1], &message, 0) == 8 && message.msg_flags == MSG_TRUNC);
    REQUIRE(recvmsg(ends[1], &message, 0) == 8 && message.msg_flags == 0);
}

static void stop_and_continue(void)
{
    siginfo_t info;
    int status = 0;
    const pid_t child = fork();
    if (child == 0)
        for (;;)
            pause();
    REQUIRE(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
    REQUIRE(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    REQUIRE(kill(child, SIGCONT) == 0 && waitpid(child, &status, WCONTINUED) == child);
    REQUIRE(WIFCONTINUED(status) && kill(child, SIGSTOP) == 0 && kill(child, SIGKILL) == 0);
    REQUIRE(waitid(P_PID, (id_t)child, &info, WEXITED | WNOWAIT) == 0);
    REQUIRE(waitid(P_PID, (id_t)child, &info, WNOHANG) == -1 && errno == EINVAL);
    REQUIRE(waitid(P_PID, (id_t)child, &info, WSTOPPED | WNOHANG) == -1 && errno == ECHILD);
    REQUIRE(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
}

static void exceed_limit(int resource, int signal)
{
    int status = 0;
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(resource, &(struct rlimit){0, 5});
        if (resource == RLIMIT_FSIZE)
            _exit((int)write(memfd_create("limited", 0), "x", 1));
        while (clock() < 3 * CLOCKS_PER_SEC) {
        }
        _exit(0);
    }
    REQUIRE(waitpid(child, &status, 0) == child && WTERMSIG(status) == signal);
}

static void *die_holding(void *mutex)
{
    REQUIRE(pthread_mutex_lock(mutex) == 0);
    return NULL;
}

static void inherit_mutex(void)
{
    pthread_mutexattr_t attributes;
    pthread_mutex_t mutex;
    pthread_t thread;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &attributes);
    REQUIRE(pthread_create(&thread, NULL, die_holding, &mutex) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0 && pthread_mutex_lock(&mutex) == EOWNERDEAD);
    REQUIRE(pthread_mutex_consistent(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0);
}

int main(int argc, char **argv)
{
    char title[4] = "";
    cpu_set_t none;
    CPU_ZERO(&none);
    cut_messages();
    stop_and_continue();
    exceed_limit(RLIMIT_FSIZE, SIGXFSZ);
    exceed_limit(RLIMIT_CPU, SIGXCPU);
    inherit_mutex();
    REQUIRE(syncfs(-1) == -1 && mlock((void *)4096, 1) == -1 && mlock(title, 1) == 0);
    REQUIRE(sched_setaffinity(0, sizeof none, &none) == -1 && sched_get_priority_max(SCHED_RR) > 0);
    REQUIRE(setpriority(PRIO_PROCESS, 0, 19) == 0 && getpriority(PRIO_PROCESS, 0) == 19);
    memcpy(argv[argc - 1], "new", 3);
    REQUIRE(read(open("/proc/self/cmdline", O_RDONLY), title, 3) == 3);
    puts(title);
}
