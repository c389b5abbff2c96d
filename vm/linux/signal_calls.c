/* vm/linux/signal_calls.c - the calls that set dispositions and masks, and send or await signals.
 */
#include "vm/linux/calls.h"

#include <string.h>

enum { SMALLEST_SIGNAL_STACK = 2048 };

int64_t sys_sigaction(struct call *call)
{
    uint32_t index = (uint32_t)call->argument[0] - 1;
    bool setting = call->argument[1] != 0;
    if (index >= SIGNAL_COUNT || call->argument[3] != sizeof(uint64_t) ||
        (setting && (BIT(index) & UNBLOCKABLE)))
        return -EINVAL;
    struct signal_action *action = &call->process->actions[index];
    struct signal_action old = *action;
    if (setting && copy_in(call, call->argument[1], action, sizeof *action) < 0)
        return -EFAULT;
    for (guint i = 0; setting && i < call->process->tasks->len; i++)
        task_discard_ignored(call->process->tasks->pdata[i], BIT(index));
    return copy_out_if_asked(call, call->argument[2], &old, sizeof old);
}

static int64_t copy_in_mask(const struct call *call, guest_addr address, uint64_t size,
                            uint64_t *mask)
{
    int64_t result = size != sizeof *mask ? -EINVAL : copy_in(call, address, mask, sizeof *mask);
    *mask &= ~UNBLOCKABLE;
    return result;
}

int64_t sys_sigprocmask(struct call *call)
{
    uint64_t old = call->task->blocked_signals;
    uint64_t set = 0;
    uint32_t how = (uint32_t)call->argument[0];
    if (call->argument[3] != sizeof set || (call->argument[1] != 0 && how > SIG_SETMASK))
        return -EINVAL;
    if (call->argument[1] != 0) {
        if (copy_in_mask(call, call->argument[1], sizeof set, &set) < 0)
            return -EFAULT;
        call->task->blocked_signals = how == SIG_BLOCK     ? old | set
                                      : how == SIG_UNBLOCK ? old & ~set
                                                           : set;
    }
    return copy_out_if_asked(call, call->argument[2], &old, sizeof old);
}

int64_t call_borrow_mask(struct call *call, guest_addr address, uint64_t size)
{
    struct task *task = call->task;
    uint64_t mask = 0;
    if (address == 0 || task->restores_mask)
        return 0;
    int64_t result = copy_in_mask(call, address, size, &mask);
    if (result < 0)
        return result;
    task->mask_to_restore = task->blocked_signals;
    task->restores_mask = true;
    task->blocked_signals = mask;
    task_discard_ignored(task, ~mask);
    return 0;
}

int64_t sys_sigaltstack(struct call *call)
{
    struct task *task = call->task;
    const bool in_use = task_is_on_signal_stack(task);
    const uint64_t old[] = {(guest_addr)task->signal_stack.ss_sp,
                            task->signal_stack.ss_size == 0
                                ? SS_DISABLE
                                : (unsigned)task->signal_stack.ss_flags |
                                      (in_use ? SS_ONSTACK : 0U),
                            task->signal_stack.ss_size};
    stack_t wish;
    if (call->argument[0] != 0) {
        if (copy_in(call, call->argument[0], &wish, sizeof wish) < 0)
            return -EFAULT;
        if (in_use)
            return -EPERM;
        if (!(wish.ss_flags & SS_DISABLE) && wish.ss_size < SMALLEST_SIGNAL_STACK)
            return -ENOMEM;
        task->signal_stack = wish.ss_flags & SS_DISABLE ? (stack_t){0} : wish;
    }
    return copy_out_if_asked(call, call->argument[1], old, sizeof old);
}

int64_t sys_sigpending(struct call *call)
{
    const uint64_t pending = call->task->pending.signals | call->process->pending.signals;
    return copy_out(call, call->argument[0], &pending, MIN(call->argument[1], sizeof pending));
}

/* Also pause. */
int64_t sys_sigsuspend(struct call *call)
{
    int64_t result = call->number == SYS_pause
                         ? 0
                         : call_borrow_mask(call, call->argument[0], call->argument[1]);
    return result < 0 ? result : call_block(call, (struct wait){.kind = WAIT_SIGNAL}, -EINTR);
}

int64_t sys_sigtimedwait(struct call *call)
{
    uint64_t wanted = 0;
    siginfo_t info;
    int64_t result = copy_in_mask(call, call->argument[0], call->argument[3], &wanted);
    if (result < 0 || (result = call_set_deadline(call, call->argument[2], RELATIVE)) < 0)
        return result;
    if (task_take_signal(call->task, wanted, &info))
        return copy_out_if_asked(call, call->argument[1], &info, sizeof info) < 0 ? -EFAULT
                                                                                  : info.si_signo;
    return call_time_left(call) == 0
               ? -EAGAIN
               : call_block(call, (struct wait){.kind = WAIT_SIGNAL, .bits = wanted}, -EINTR);
}

/* The signal is in argument `index`, and for sigqueue its details are in the next. */
static int64_t describe_signal(const struct call *call, size_t index, int code, siginfo_t *info)
{
    const int signal = (int)call->argument[index];
    *info = signal_from(call->process, signal, code);
    if (call->kinds[index + 1] && copy_in(call, call->argument[index + 1], info, sizeof *info) < 0)
        return -EFAULT;
    info->si_signo = signal;
    return (unsigned)signal > SIGNAL_COUNT ? -EINVAL : 0;
}

/* The guest can reach no process but its own. */
int64_t sys_kill(struct call *call)
{
    const int target = (int)call->argument[0];
    siginfo_t info;
    int64_t result = describe_signal(call, 1, SI_USER, &info);
    bool found = false;
    for (guint i = 0; result == 0 && i < call->kernel->processes->len; i++) {
        struct process *process = call->kernel->processes->pdata[i];
        bool chosen = target > 0     ? process->id == target
                      : target == -1 ? process != call->process
                                     : process->group == (target == 0 ? call->process->group
                                                                      : (int)-(unsigned)target);
        found |= chosen;
        if (chosen && info.si_signo != 0 && !signal_send(process, NULL, &info))
            result = -EAGAIN;
    }
    return result == 0 && !found ? -ESRCH : result;
}

int64_t sys_tkill(struct call *call)
{
    const size_t index = call->number == SYS_tkill ? 1 : 2;
    struct task *task = task_find(call->kernel, (int)call->argument[index - 1]);
    siginfo_t info;
    int64_t result = describe_signal(call, index, SI_TKILL, &info);
    if (result < 0)
        return result;
    if (!task || (index == 2 && task->process->id != (int)call->argument[0]))
        return -ESRCH;
    return info.si_signo == 0 || signal_send(task->process, task, &info) ? 0 : -EAGAIN;
}
