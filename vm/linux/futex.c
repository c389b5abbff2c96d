/* vm/linux/futex.c - futexes. Waiters are woken in the order in which they came.
 *
 * A word in a shared file may also be used by processes outside the run. Wakes go on to the host. A
 * task waits there if it is alone, and otherwise looks at the word as often as at outside input.
 */
#include "state/mapped_files.h"
#include "vm/linux/calls.h"

#include <linux/futex.h>
#include <time.h>

/* Shared memory has no owner. */
static struct wait wait_at(const struct process *process, guest_addr address, uint32_t bits)
{
    bool shared = memory_page_flags(process->memory, address) & PAGE_SHARED;
    return (struct wait){WAIT_FUTEX, shared ? NULL : process->space, address, bits};
}

static bool is_outside(const struct process *process, guest_addr address)
{
    const unsigned flags = memory_page_flags(process->memory, address);
    return (flags & PAGE_SHARED) && !page_is_borrowed(flags) &&
           !process->kernel->options.released &&
           !file_mappings_find(process->memory->files, page_range(address))->file->is_anonymous;
}

/* One that is about to look at an outside word again is still waiting. */
static bool waits_at(const struct task *task, struct wait place)
{
    const struct wait *wait = &task->wait;
    return (task->is_blocked ||
            (task->in_call && !task->call.woken && wait->kind == WAIT_OUTSIDE)) &&
           wait->owner == place.owner && wait->address == place.address &&
           (wait->bits & place.bits);
}

/* Wakes up to `most` waiters, or with `elsewhere` has them wait there. */
static unsigned release_waiters(const GQueue *queue, struct wait place, unsigned most,
                                const struct wait *elsewhere)
{
    unsigned count = 0;
    for (GList *link = queue->head, *next = NULL; link && count < most; link = next) {
        struct task *task = link->data;
        next = link->next;
        if (!waits_at(task, place))
            continue;
        count++;
        if (elsewhere) {
            task->wait.owner = elsewhere->owner;
            task->wait.address = elsewhere->address;
        } else {
            task->call.woken = true;
            task_wake(task);
        }
    }
    return count;
}

static unsigned wake_outside(struct process *process, struct wait place, unsigned most)
{
    struct kernel *kernel = process->kernel;
    unsigned count = release_waiters(&kernel->runnable, place, most, NULL);
    count += release_waiters(&kernel->blocked[WAIT_OUTSIDE], place, most - count, NULL);
    const int64_t woken =
        count < most ? HOST(kernel, futex, WORD(memory_host(process->memory, place.address)),
                            FUTEX_WAKE_BITSET, MIN(most - count, INT_MAX), 0, 0, place.bits)
                     : 0;
    kernel->depends_on_timing |= woken > 0;
    return count + (unsigned)MAX(woken, 0);
}

/* Another mapping may show the same word at another address. So whoever waits at that place of any
 * shared page looks at its word again, and goes on waiting if that is unchanged. */
static void rouse_aliases(const GQueue *queue, guest_addr address)
{
    for (GList *link = queue->head, *next = NULL; link; link = next) {
        struct task *task = link->data;
        next = link->next;
        if (!task->wait.owner && task->wait.bits != 0 &&
            (task->wait.address - address) % PAGE_BYTES == 0)
            task_wake(task);
    }
}

unsigned futex_wake(struct process *process, guest_addr address, unsigned most, uint32_t bits)
{
    const struct wait place = wait_at(process, address, bits);
    unsigned count = release_waiters(&process->kernel->blocked[WAIT_FUTEX], place, most, NULL);
    if (is_outside(process, address)) {
        count += wake_outside(process, place, most - count);
        rouse_aliases(&process->kernel->blocked[WAIT_OUTSIDE], address);
    }
    if (!place.owner)
        rouse_aliases(&process->kernel->blocked[WAIT_FUTEX], address);
    return count;
}

static int64_t expect_value(const struct call *call, uint64_t expected)
{
    uint32_t value = 0;
    if (copy_in(call, call->argument[0], &value, sizeof value) < 0)
        return -EFAULT;
    return value == (uint32_t)expected ? 0 : -EAGAIN;
}

/* Returns -ETIMEDOUT once as much real time has passed as the call has left. */
static int64_t wait_on_host(struct call *call)
{
    const struct timespec span = timespec_of(call_time_left(call));
    if (call->kernel->host.signal != 0)
        return HOST_INTERRUPTED;
    const int64_t result =
        HOST(call->kernel, futex, WORD(memory_host(call->process->memory, call->argument[0])),
             FUTEX_WAIT, call->argument[2], WORD(call->deadline == NEVER ? NULL : &span));
    call->kernel->depends_on_timing |= result != -ETIMEDOUT;
    return result;
}

static int64_t futex_wait(struct call *call, uint32_t bits, int clock)
{
    struct wait wait = wait_at(call->process, call->argument[0], bits);
    const bool outside =
        !(call->argument[1] & FUTEX_PRIVATE_FLAG) && is_outside(call->process, wait.address);
    if (call->woken)
        return 0;
    int64_t result = call_set_deadline(call, call->argument[3], clock);
    if (result < 0 || (result = expect_value(call, call->argument[2])) < 0)
        return result == -EAGAIN && outside && call->resumed ? 0 : result;
    if (call_time_left(call) == 0)
        return -ETIMEDOUT;
    if (outside && kernel_has_one_concern(call->kernel) && task_due_signal(call->task) == 0) {
        if ((result = wait_on_host(call)) != -ETIMEDOUT)
            return result;
    } else if (outside) {
        wait.kind = WAIT_OUTSIDE;
        call->kernel->awaits_outside_futex = true;
    }
    return call_block(call, wait, call->deadline == NEVER ? CALL_RESTARTS : -EINTR);
}

/* Those who wait outside are woken instead of moved, which a waiter must always expect. */
static int64_t requeue(struct call *call, bool compares)
{
    const GQueue *queue = &call->kernel->blocked[WAIT_FUTEX];
    const struct wait from = wait_at(call->process, call->argument[0], UINT32_MAX);
    const struct wait to = wait_at(call->process, call->argument[4], UINT32_MAX);
    const unsigned woken = (unsigned)call->argument[2];
    const unsigned moved = (unsigned)call->argument[3];
    int64_t result = compares ? expect_value(call, call->argument[5]) : 0;
    if (result < 0)
        return result;
    if (is_outside(call->process, from.address) || is_outside(call->process, to.address))
        return futex_wake(call->process, from.address, woken + moved, UINT32_MAX);
    result = release_waiters(queue, from, woken, NULL);
    return result + release_waiters(queue, from, moved, &to);
}

int64_t sys_futex(struct call *call)
{
    const int operation = (int)call->argument[1] & FUTEX_CMD_MASK;
    const bool has_bits = operation == FUTEX_WAIT_BITSET || operation == FUTEX_WAKE_BITSET;
    const uint32_t bits = has_bits ? (uint32_t)call->argument[5] : UINT32_MAX;
    if (call->argument[0] % sizeof(uint32_t) != 0 || bits == 0)
        return -EINVAL;
    switch (operation) {
    case FUTEX_WAIT:
        return futex_wait(call, bits, RELATIVE);
    case FUTEX_WAIT_BITSET:
        return futex_wait(call, bits,
                          call->argument[1] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME
                                                                   : CLOCK_MONOTONIC);
    case FUTEX_WAKE:
    case FUTEX_WAKE_BITSET:
        return futex_wake(call->process, call->argument[0], MAX((unsigned)call->argument[2], 1),
                          bits);
    case FUTEX_REQUEUE:
    case FUTEX_CMP_REQUEUE:
        return requeue(call, operation == FUTEX_CMP_REQUEUE);
    default:
        return -ENOSYS;
    }
}
