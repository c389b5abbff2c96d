/* vm/linux/host.c - the one door to the host's kernel. */
#include "vm/linux/calls.h"

#include <unistd.h>

int64_t host_call(struct kernel *kernel, uint64_t number, const uint64_t arguments[6])
{
    for (;;) {
        if (kernel->host_signal != 0 && number != SYS_close)
            return -EINTR;
        long result = syscall((long)number, arguments[0], arguments[1], arguments[2], arguments[3],
                              arguments[4], arguments[5]);
        if (result != -1)
            return result;
        /* The guest has no part in the host's signals. */
        if (errno != EINTR || number == SYS_close)
            return -errno;
    }
}
