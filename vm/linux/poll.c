/* vm/linux/poll.c - waiting for descriptors: poll, select and epoll, and every call that may block.
 */
#include "vm/linux/descriptors.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>

enum { MAX_EPOLL_EVENTS = 256 };

/* What comes from outside in good time counts as there already, so that timing does not show. */
static int patience_for(struct call *call)
{
    if (call->deadline == NEVER && kernel_has_one_concern(call->kernel))
        return -1;
    return call->kernel->outside_is_idle
               ? 0
               : (int)MIN(call_time_left(call) / MILLISECOND, IDLE_MILLISECONDS);
}

/* Returns how many are ready, or 0 at the call's deadline, or blocks. */
static int64_t await_any(struct call *call, struct pollfd *asked, size_t count,
                         int64_t if_signalled)
{
    struct kernel *kernel = call->kernel;
    g_autofree struct pollfd *host = g_memdup2(asked, count * sizeof *asked);
    bool outside = false;
    for (size_t i = 0; i < count; i++) {
        const struct descriptor *descriptor = descriptor_at(call->process, WORD(asked[i].fd));
        host[i].fd = descriptor ? descriptor->host : asked[i].fd < 0 ? -1 : INT_MAX;
        outside |= descriptor && descriptor_is_outside(descriptor);
    }
    int64_t ready =
        HOST(kernel, poll, WORD(host), count,
             WORD(outside && task_due_signal(call->task) == 0 ? patience_for(call) : 0));
    kernel->depends_on_timing |= outside && (ready == 0 || count > 1);
    for (size_t i = 0; i < count; i++)
        asked[i].revents = host[i].revents;
    if (ready != 0 || call_time_left(call) == 0)
        return ready;
    kernel->outside_is_idle |= outside;
    return call_block(call,
                      (struct wait){.kind = outside     ? WAIT_OUTSIDE
                                            : count > 0 ? WAIT_STREAM
                                                        : WAIT_SIGNAL},
                      if_signalled);
}

int64_t await_input(struct call *call, uint64_t number, bool may_block)
{
    const struct descriptor *descriptor = descriptor_at(call->process, number);
    struct pollfd input[1] = {{.fd = descriptor->host, .events = POLLIN}};
    const bool outside = descriptor_is_outside(descriptor);
    if (!outside && descriptor->source != SOURCE_GUEST)
        return 0;
    call->kernel->depends_on_timing |= outside && !may_block;
    if (outside && may_block && descriptor->fifo == 0
            ? kernel_has_one_concern(call->kernel) && task_due_signal(call->task) == 0
            : HOST(call->kernel, poll, WORD(input), 1, 0) > 0)
        return 0;
    if (!may_block || (HOST(call->kernel, fcntl, WORD(descriptor->host), F_GETFL) & O_NONBLOCK))
        return may_block ? 0 : -EAGAIN;
    input[0].fd = (int)number;
    int64_t ready = await_any(call, input, 1, CALL_RESTARTS);
    return MIN(ready, 0);
}

static void set_timeout_milliseconds(struct call *call, int timeout)
{
    if (!call->resumed && timeout >= 0)
        call->deadline = kernel_deadline_after(call->kernel, (uint64_t)timeout * MILLISECOND);
}

int64_t sys_poll(struct call *call)
{
    const uint32_t count = (uint32_t)call->argument[1];
    const size_t size = count * sizeof(struct pollfd);
    int64_t result = count > MAX_DESCRIPTORS ? -EINVAL : 0;
    if (call->number == SYS_poll)
        set_timeout_milliseconds(call, (int)call->argument[2]);
    else if (result == 0 && (result = call_set_deadline(call, call->argument[2], RELATIVE)) == 0)
        result = call_borrow_mask(call, call->argument[3], call->argument[4]);
    if (result < 0)
        return result;
    g_autofree struct pollfd *asked = g_malloc(size + 1);
    if (copy_in(call, call->argument[0], asked, size) < 0)
        return -EFAULT;
    result = await_any(call, asked, count, -EINTR);
    return result >= 0 && copy_out(call, call->argument[0], asked, size) < 0 ? -EFAULT : result;
}

static int64_t prepare_select(struct call *call)
{
    struct timeval timeout;
    uint64_t mask[2] = {0};
    uint64_t span = 0;
    if (call->number == SYS_pselect6) {
        if (call->argument[5] != 0 && copy_in(call, call->argument[5], mask, sizeof mask) < 0)
            return -EFAULT;
        int64_t result = call_set_deadline(call, call->argument[4], RELATIVE);
        return result < 0 ? result : call_borrow_mask(call, mask[0], mask[1]);
    }
    if (call->resumed || call->argument[4] == 0)
        return 0;
    if (copy_in(call, call->argument[4], &timeout, sizeof timeout) < 0)
        return -EFAULT;
    if (timeout.tv_usec < 0 ||
        !timespec_to_nanoseconds((struct timespec){timeout.tv_sec, 0}, &span))
        return -EINVAL;
    call->deadline =
        kernel_deadline_after(call->kernel, span + MIN((uint64_t)timeout.tv_usec, BIT(50)) * 1000);
    return 0;
}

enum { SETS = 3, SET_WORDS = MAX_DESCRIPTORS / 64 };
static const short set_events[SETS] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};

static int64_t list_sets(const struct call *call, size_t words, GArray *asked)
{
    uint64_t set[SET_WORDS];
    for (size_t which = 0; which < SETS; which++) {
        if (call->argument[1 + which] == 0)
            continue;
        if (copy_in(call, call->argument[1 + which], set, words * sizeof *set) < 0)
            return -EFAULT;
        for (uint32_t number = 0; number < MIN((uint32_t)call->argument[0], 64 * words); number++) {
            if (!(set[number / 64] & BIT(number % 64)))
                continue;
            if (!descriptor_at(call->process, number))
                return -EBADF;
            g_array_append_vals(asked, &(struct pollfd){(int)number, set_events[which], 0}, 1);
        }
    }
    return 0;
}

static int64_t answer_sets(const struct call *call, size_t words, const GArray *asked)
{
    int64_t ready = 0;
    for (size_t which = 0; which < SETS; which++) {
        uint64_t set[SET_WORDS] = {0};
        for (guint i = 0; i < asked->len; i++) {
            const struct pollfd *one = &g_array_index(asked, struct pollfd, i);
            bool is_ready = one->events == set_events[which] && (one->revents & one->events);
            set[one->fd / 64] |= (uint64_t)is_ready << one->fd % 64;
            ready += is_ready;
        }
        if (copy_out_if_asked(call, call->argument[1 + which], set, words * sizeof *set) < 0)
            return -EFAULT;
    }
    return ready;
}

int64_t sys_select(struct call *call)
{
    const size_t words = MIN(((uint64_t)(uint32_t)call->argument[0] + 63) / 64, SET_WORDS);
    g_autoptr(GArray) asked = g_array_sized_new(true, false, sizeof(struct pollfd), 1);
    int64_t result = (int)call->argument[0] < 0 ? -EINVAL : prepare_select(call);
    if (result < 0 || (result = list_sets(call, words, asked)) < 0)
        return result;
    result = await_any(call, (struct pollfd *)(void *)asked->data, asked->len, -EINTR);
    if (result == CALL_BLOCKS)
        return result;
    struct timespec left = timespec_of(call_time_left(call));
    left.tv_nsec /= call->number == SYS_select ? 1000 : 1;
    copy_out_if_asked(call, call->argument[4], &left, sizeof left);
    return result < 0 ? result : answer_sets(call, words, asked);
}

int64_t sys_epoll_create(struct call *call)
{
    return descriptor_adopt_own(call->process, HOST(call->kernel, epoll_create1, EPOLL_CLOEXEC),
                                call->number == SYS_epoll_create1 &&
                                    (call->argument[0] & EPOLL_CLOEXEC));
}

int64_t sys_epoll_ctl(struct call *call)
{
    struct descriptor *set = descriptor_at(call->process, call->argument[0]);
    const struct descriptor *member = descriptor_at(call->process, call->argument[2]);
    struct epoll_event event = {0};
    if (!set || !member)
        return -EBADF;
    if ((int)call->argument[1] != EPOLL_CTL_DEL &&
        copy_in(call, call->argument[3], &event, sizeof event) < 0)
        return -EFAULT;
    int64_t result = HOST(call->kernel, epoll_ctl, WORD(set->host), call->argument[1],
                          WORD(member->host), WORD(&event));
    if (result == 0 && descriptor_is_outside(member))
        set->source = SOURCE_PIPE;
    kernel_wake(call->kernel, WAIT_STREAM);
    return result;
}

int64_t sys_epoll_wait(struct call *call)
{
    const struct descriptor *set = descriptor_at(call->process, call->argument[0]);
    struct pollfd input[1] = {{.fd = (int)call->argument[0], .events = POLLIN}};
    struct epoll_event events[MAX_EPOLL_EVENTS] = {0};
    int64_t result = !set                          ? -EBADF
                     : (int)call->argument[2] <= 0 ? -EINVAL
                     : call->number == SYS_epoll_pwait
                         ? call_borrow_mask(call, call->argument[4], call->argument[5])
                         : 0;
    set_timeout_milliseconds(call, (int)call->argument[3]);
    if (result < 0 || (result = await_any(call, input, 1, -EINTR)) <= 0)
        return result;
    result = HOST(call->kernel, epoll_wait, WORD(set->host), WORD(events),
                  MIN((uint32_t)call->argument[2], MAX_EPOLL_EVENTS), 0);
    return result > 0 && copy_out(call, call->argument[1], events,
                                  MIN((size_t)result, MAX_EPOLL_EVENTS) * sizeof *events) < 0
               ? -EFAULT
               : result;
}
