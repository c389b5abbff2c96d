/* vm/linux/robust_futex.c - tells the waiters for a robust mutex that its owner has died. */
#include "vm/linux/calls.h"

#include <linux/futex.h>

struct robust_head {
    guest_addr first;
    uint64_t word_offset;
    guest_addr pending; /* one that the task was taking or leaving */
};

int64_t sys_set_robust_list(struct call *call)
{
    if (call->argument[1] != sizeof(struct robust_head))
        return -EINVAL;
    call->task->robust_list = call->argument[0];
    return 0;
}

static void abandon(const struct task *task, guest_addr address)
{
    struct memory *memory = task->process->memory;
    uint32_t word = 0;
    if (address % sizeof word != 0 || !memory_read(memory, address, &word, sizeof word) ||
        (word & FUTEX_TID_MASK) != (uint32_t)task->id)
        return;
    /* A process outside may be adding itself as a waiter. */
    _Atomic uint32_t *shared = (void *)memory_writable(memory, address, sizeof word);
    if (shared && (atomic_fetch_xor(shared, (uint32_t)task->id | FUTEX_OWNER_DIED) & FUTEX_WAITERS))
        futex_wake(task->process, address, 1, UINT32_MAX);
}

void task_abandon_mutexes(struct task *task)
{
    const guest_addr without_mark = ~UINT64_C(1);
    const guest_addr list = task->robust_list;
    const struct memory *memory = task->process->memory;
    struct robust_head head;
    task->robust_list = 0;
    if (list == 0 || !memory_read(memory, list, &head, sizeof head))
        return;
    guest_addr entry = head.first & without_mark;
    for (int count = 0; entry != list && count < ROBUST_LIST_LIMIT; count++) {
        guest_addr next = list;
        memory_read(memory, entry, &next, sizeof next);
        abandon(task, entry + head.word_offset);
        entry = next & without_mark;
    }
    if (head.pending != 0)
        abandon(task, (head.pending & without_mark) + head.word_offset);
}
