/* vm/linux/sockets.c - the calls that set up or ask about a socket. Guests have only pairs. */
#include "vm/linux/descriptors.h"

#include <sys/socket.h>

/* The C library tries a local socket for every user's name, so those are refused in silence. */
int64_t sys_socket(struct call *call)
{
    const int family = (int)call->argument[0];
    if (family == AF_UNIX || family == AF_NETLINK)
        return -EAFNOSUPPORT;
    if (!call->kernel->has_refused_network)
        kernel_say(call->kernel, "the program asked for a network socket, and got EACCES; give it "
                                 "its data as files or input");
    call->kernel->has_refused_network = true;
    return -EACCES;
}

int64_t sys_shutdown(struct call *call)
{
    kernel_wake(call->kernel, WAIT_STREAM);
    return sys_forward(call);
}

int64_t socket_option(struct kernel *kernel, const struct descriptor *socket, int name)
{
    int value = 0;
    socklen_t size = sizeof value;
    const int64_t result = socket ? HOST(kernel, getsockopt, WORD(socket->host), SOL_SOCKET,
                                         WORD(name), WORD(&value), WORD(&size))
                                  : -EBADF;
    return result < 0 ? result : value;
}

/* The argument after `index` points to the room there is, and gets the size. */
static int64_t copy_out_sized(const struct call *call, size_t index, const void *bytes,
                              socklen_t size)
{
    socklen_t room = 0;
    return copy_in(call, call->argument[index + 1], &room, sizeof room) |
           copy_out(call, call->argument[index], bytes, MIN(room, size)) |
           copy_out(call, call->argument[index + 1], &size, sizeof size);
}

/* Also getpeername. Neither end of a pair has a name. */
int64_t sys_getsockname(struct call *call)
{
    const sa_family_t family = AF_UNIX;
    const int64_t type =
        socket_option(call->kernel, descriptor_at(call->process, call->argument[0]), SO_TYPE);
    return type < 0 ? type : copy_out_sized(call, 1, &family, sizeof family);
}

/* getsockopt and setsockopt, for the options that are one number and involve no clock. */
int64_t sys_sockopt(struct call *call)
{
    const struct descriptor *socket = descriptor_at(call->process, call->argument[0]);
    const int name = (int)call->argument[2];
    const bool is_known =
        (int)call->argument[1] == SOL_SOCKET &&
        (name == SO_TYPE || name == SO_DOMAIN || name == SO_PROTOCOL || name == SO_ERROR ||
         name == SO_SNDBUF || name == SO_RCVBUF || name == SO_KEEPALIVE || name == SO_REUSEADDR);
    const int64_t result = socket_option(call->kernel, socket, is_known ? name : SO_TYPE);
    int value = (int)result;
    if (result < 0 || !is_known)
        return result < 0 ? result : -ENOPROTOOPT;
    if (call->number == SYS_getsockopt)
        return copy_out_sized(call, 3, &value, sizeof value);
    if (copy_in(call, call->argument[3], &value, sizeof value) < 0)
        return -EFAULT;
    kernel_wake(call->kernel, WAIT_STREAM);
    return HOST(call->kernel, setsockopt, WORD(socket->host), SOL_SOCKET, WORD(name), WORD(&value),
                MIN((uint32_t)call->argument[4], sizeof value));
}
