/* vm/linux/futex.c - futexes. Waiters are woken in the order in which they came. */
#include "vm/linux/calls.h"

#include <linux/futex.h>
#include <time.h>

/* Shared memory has no owner. */
static struct wait wait_at(const struct process *process, guest_addr address, uint32_t bits)
{
    bool shared = memory_page_flags(process->memory, address) & PAGE_SHARED;
    return (struct wait){WAIT_FUTEX, shared ? NULL : process->space, address, bits};
}

/* Wakes up to `most` waiters, or with `elsewhere` has them wait there. */
static unsigned release_waiters(struct kernel *kernel, struct wait place, unsigned most,
                                const struct wait *elsewhere)
{
    unsigned count = 0;
    for (GList *link = kernel->blocked[WAIT_FUTEX].head, *next = NULL; link && count < most;
         link = next) {
        struct task *task = link->data;
        struct wait *wait = &task->wait;
        next = link->next;
        if (wait->owner != place.owner || wait->address != place.address ||
            !(wait->bits & place.bits))
            continue;
        count++;
        if (elsewhere) {
            wait->owner = elsewhere->owner;
            wait->address = elsewhere->address;
        } else {
            task->call.woken = true;
            task_wake(task);
        }
    }
    return count;
}

/* Another mapping may show the same word at another address. So whoever waits at that place of any
 * shared page looks at its word again, and goes on waiting if that is unchanged. */
static void rouse_aliases(struct kernel *kernel, guest_addr address)
{
    for (GList *link = kernel->blocked[WAIT_FUTEX].head, *next = NULL; link; link = next) {
        struct task *task = link->data;
        next = link->next;
        if (!task->wait.owner && (task->wait.address - address) % PAGE_BYTES == 0)
            task_wake(task);
    }
}

unsigned futex_wake(struct process *process, guest_addr address, unsigned most, uint32_t bits)
{
    const struct wait place = wait_at(process, address, bits);
    const unsigned count = release_waiters(process->kernel, place, most, NULL);
    if (!place.owner)
        rouse_aliases(process->kernel, address);
    return count;
}

static int64_t expect_value(const struct call *call, uint64_t expected)
{
    uint32_t value = 0;
    if (copy_in(call, call->argument[0], &value, sizeof value) < 0)
        return -EFAULT;
    return value == (uint32_t)expected ? 0 : -EAGAIN;
}

static int64_t futex_wait(struct call *call, uint32_t bits, int clock)
{
    if (call->woken)
        return 0;
    int64_t result = call_set_deadline(call, call->argument[3], clock);
    if (result < 0 || (result = expect_value(call, call->argument[2])) < 0)
        return result;
    if (call_time_left(call) == 0)
        return -ETIMEDOUT;
    return call_block(call, wait_at(call->process, call->argument[0], bits),
                      call->deadline == NEVER ? CALL_RESTARTS : -EINTR);
}

static int64_t requeue(struct call *call, bool compares)
{
    const struct wait from = wait_at(call->process, call->argument[0], UINT32_MAX);
    const struct wait to = wait_at(call->process, call->argument[4], UINT32_MAX);
    int64_t result = compares ? expect_value(call, call->argument[5]) : 0;
    if (result < 0)
        return result;
    result = release_waiters(call->kernel, from, (unsigned)call->argument[2], NULL);
    return result + release_waiters(call->kernel, from, (unsigned)call->argument[3], &to);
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
