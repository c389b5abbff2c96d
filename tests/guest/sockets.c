/* Socket pairs: messages stay whole, and streams can be peeked at and waited for.
 * flags: -D_GNU_SOURCE */
#include "guest.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

static void messages(void)
{
    char text[8] = "";
    struct iovec sent[] = {{"ab", 2}, {"cde", 3}};
    struct iovec received[] = {{text, 1}, {text + 1, 6}};
    struct msghdr message = {.msg_iov = received, .msg_iovlen = 2, .msg_flags = -1};
    struct sockaddr name = {0};
    socklen_t size = sizeof name;
    int type = 0;
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    REQUIRE(getsockname(ends[0], &name, &size) == 0 && name.sa_family == AF_UNIX && size == 2);
    size = sizeof type;
    REQUIRE(getsockopt(ends[0], SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET);
    REQUIRE(writev(ends[0], sent, 2) == 5 &&
            sendmsg(ends[0], &(struct msghdr){.msg_iov = sent, .msg_iovlen = 2}, 0) == 5);
    REQUIRE(recv(ends[1], text, sizeof text, MSG_PEEK) == 5 && readv(ends[1], received, 2) == 5);
    REQUIRE(recvmsg(ends[1], &message, MSG_WAITALL) == 5 && message.msg_flags == 0);
    puts(text);
    REQUIRE(pipe(ends) == 0 && send(ends[1], text, 1, 0) == -1 && errno == ENOTSOCK);
}

int main(void)
{
    static uint32_t words[1 << 18];
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    if (fork() == 0) {
        for (uint32_t i = 0; i < sizeof words / sizeof *words; i += 999)
            words[i] = i;
        _exit(write(ends[0], words, sizeof words) != sizeof words);
    }
    REQUIRE(recv(ends[1], words, sizeof words, MSG_WAITALL) == sizeof words);
    print_digest(words, sizeof words);
    messages();
}
