/* vm/linux/signals.c - signal dispositions. Handlers are recorded, but none is run: a signal that
 * is not ignored or blocked ends the process. */
#include "vm/linux/calls.h"

#include <string.h>

enum { HANDLER_DEFAULT, HANDLER_IGNORE };

#define SIGNAL_BIT(signal) BIT((signal)-1)
#define UNBLOCKABLE (SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP))
#define HARMLESS_BY_DEFAULT                                                                        \
    (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) | SIGNAL_BIT(SIGCONT) |       \
     SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

static void deliver_pending(struct task *task)
{
    struct process *process = task->process;
    FOR_EACH_BIT(index, task->pending_signals & ~task->blocked_signals) {
        guest_addr handler = process->actions[index].handler;
        bool ignored = handler == HANDLER_IGNORE ||
                       (handler == HANDLER_DEFAULT && (BIT(index) & HARMLESS_BY_DEFAULT));
        task->pending_signals &= ~BIT(index);
        if (!ignored && process->ending == STILL_RUNNING) {
            process->ending = ENDED_BY_SIGNAL;
            process->ending_code = (int)index + 1;
        }
    }
}

void task_send_signal(struct task *task, int signal)
{
    task->pending_signals |= SIGNAL_BIT(signal);
    deliver_pending(task);
}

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
    return copy_out_if_asked(call, call->argument[2], &old, sizeof old);
}

int64_t sys_sigprocmask(struct call *call)
{
    uint64_t old = call->task->blocked_signals;
    uint64_t set = 0;
    uint32_t how = (uint32_t)call->argument[0];
    if (call->argument[3] != sizeof set || (call->argument[1] != 0 && how > SIG_SETMASK))
        return -EINVAL;
    if (call->argument[1] != 0) {
        if (copy_in(call, call->argument[1], &set, sizeof set) < 0)
            return -EFAULT;
        set = how == SIG_BLOCK ? old | set : how == SIG_UNBLOCK ? old & ~set : set;
        call->task->blocked_signals = set & ~UNBLOCKABLE;
        deliver_pending(call->task);
    }
    return copy_out_if_asked(call, call->argument[2], &old, sizeof old);
}

int64_t sys_sigaltstack(struct call *call)
{
    uint64_t *stack = call->task->signal_stack;
    const uint64_t old[] = {stack[0], stack[2] == 0 ? SS_DISABLE : (uint32_t)stack[1], stack[2]};
    if (call->argument[0] != 0 && copy_in(call, call->argument[0], stack, sizeof old) < 0)
        return -EFAULT;
    return copy_out_if_asked(call, call->argument[1], old, sizeof old);
}

/* The guest can reach no process but its own. */
int64_t sys_kill(struct call *call)
{
    size_t last = strlen(call->kinds) - 1;
    uint32_t signal = (uint32_t)call->argument[last];
    int target = (int)call->argument[last - 1];
    if (signal > SIGNAL_COUNT)
        return -EINVAL;
    if (target != GUEST_PID && target != -GUEST_PID && target != 0)
        return -ESRCH;
    if (signal != 0)
        task_send_signal(call->task, (int)signal);
    return 0;
}
