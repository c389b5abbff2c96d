/* poll and its kin, on streams between guests.
 * flags: -D_GNU_SOURCE */
#include "guest.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

int main(void)
{
    int ends[2];
    fd_set set;
    char byte = 0;
    const int counter = eventfd(0, EFD_NONBLOCK);
    const int events = epoll_create1(0);
    struct epoll_event event = {EPOLLIN, {.u32 = 42}};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 &&
            epoll_ctl(events, EPOLL_CTL_ADD, counter, &event) == 0);
    struct pollfd input = {ends[0], POLLIN, 0};
    REQUIRE(poll(&input, 1, 5) == 0 && epoll_wait(events, &event, 1, 0) == 0);
    REQUIRE(recv(ends[0], &byte, 1, MSG_DONTWAIT) == -1 && errno == EAGAIN);
    if (fork() == 0) {
        REQUIRE(epoll_ctl(events, EPOLL_CTL_MOD, counter, &event) == 0);
        usleep(2000);
        _exit(send(ends[1], "x", 1, 0) + read(ends[1], &byte, 1) + eventfd_write(counter, 3) != 2);
    }
    close(ends[1]);
    FD_ZERO(&set);
    FD_SET(ends[0], &set);
    REQUIRE(select(ends[0] + 1, &set, NULL, NULL, &(struct timeval){60, 0}) == 1 &&
            FD_ISSET(ends[0], &set));
    REQUIRE(read(ends[0], &byte, 1) == 1 && write(ends[0], &byte, 1) == 1);
    REQUIRE(epoll_wait(events, &event, 1, -1) == 1 && ppoll(&input, 1, NULL, NULL) == 1);
    printf("%c %u %zd\n", byte, event.data.u32, read(ends[0], &byte, 1));
}
