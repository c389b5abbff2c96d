/* vm/linux/signals.c - sends signals, and delivers them when their task next runs. */
#include "vm/linux/calls.h"

#include <Zydis/Mnemonic.h>
#include <string.h>

enum { FIRST_QUEUED_SIGNAL = 32, MAX_QUEUED = 4096 };

#define HARMLESS_BY_DEFAULT                                                                        \
    (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) | SIGNAL_BIT(SIGCONT) |       \
     STOPPING_SIGNALS)

siginfo_t signal_from(const struct process *sender, int signal, int code)
{
    siginfo_t info;
    memset(&info, 0, sizeof info);
    info.si_signo = signal;
    info.si_code = code;
    info.si_pid = sender ? sender->id : 0;
    info.si_uid = sender ? sender->kernel->user : 0;
    return info;
}

bool signal_is_ignored(const struct process *process, int signal)
{
    guest_addr handler = process->actions[signal - 1].handler;
    return handler == HANDLER_IGNORE ||
           (handler == HANDLER_DEFAULT && (SIGNAL_BIT(signal) & HARMLESS_BY_DEFAULT));
}

static bool awaits(const struct task *task, int signal)
{
    return task->is_blocked && task->wait.kind == WAIT_SIGNAL &&
           (task->wait.bits & SIGNAL_BIT(signal));
}

/* The first task that would take it, or NULL. */
static struct task *taker_of(const struct process *process, int signal)
{
    for (guint i = 0; i < process->tasks->len; i++) {
        struct task *task = process->tasks->pdata[i];
        if (!(task->blocked_signals & SIGNAL_BIT(signal)) || awaits(task, signal))
            return task;
    }
    return NULL;
}

bool signal_is_fatal(const struct process *process, int signal)
{
    const struct task *taker = taker_of(process, signal);
    return process->actions[signal - 1].handler == HANDLER_DEFAULT &&
           !signal_is_ignored(process, signal) && taker && !awaits(taker, signal);
}

static void set_stopped(struct process *process, bool is_stopped, int signal)
{
    if (process->is_stopped == is_stopped)
        return;
    process->is_stopped = is_stopped;
    process->unreported_signal = signal == SIGKILL ? 0 : signal;
    kernel_wake(process->kernel, WAIT_CONTINUE);
    if (signal != SIGKILL)
        process_tell_parent(process, is_stopped ? CLD_STOPPED : CLD_CONTINUED, signal);
}

/* No shell looks after the first process's group, so as on Linux only SIGSTOP stops that. */
static void stop_if_asked(struct process *process, int signal)
{
    if ((process->kernel->stopping_signals & SIGNAL_BIT(signal)) &&
        process->actions[signal - 1].handler == HANDLER_DEFAULT &&
        (signal == SIGSTOP || process->group != GUEST_PID))
        set_stopped(process, true, signal);
}

bool signal_send(struct process *process, struct task *task, const siginfo_t *info)
{
    const int signal = info->si_signo;
    struct pending *pending = task ? &task->pending : &process->pending;
    task = task ? task : taker_of(process, signal);
    bool held = !task || (task->blocked_signals & SIGNAL_BIT(signal));
    if (process->space && (signal == SIGCONT || signal == SIGKILL))
        set_stopped(process, false, signal);
    if (process->space && !held)
        stop_if_asked(process, signal);
    if (!process->space || (!held && signal_is_ignored(process, signal)) ||
        (signal < FIRST_QUEUED_SIGNAL && (pending->signals & SIGNAL_BIT(signal))))
        return true;
    if (signal >= FIRST_QUEUED_SIGNAL && pending->infos->len >= MAX_QUEUED)
        return false;
    pending->signals |= SIGNAL_BIT(signal);
    g_array_append_vals(pending->infos, info, 1);
    if (task && (!held || awaits(task, signal)))
        task_wake(task);
    return true;
}

int task_due_signal(const struct task *task)
{
    return __builtin_ffsll((long long)((task->pending.signals | task->process->pending.signals) &
                                       ~task->blocked_signals));
}

bool task_take_signal(struct task *task, uint64_t wanted, siginfo_t *info)
{
    const int signal = __builtin_ffsll(
        (long long)((task->pending.signals | task->process->pending.signals) & wanted));
    if (signal == 0)
        return false;
    struct pending *pending =
        task->pending.signals & SIGNAL_BIT(signal) ? &task->pending : &task->process->pending;
    const siginfo_t *infos = (const siginfo_t *)(void *)pending->infos->data;
    guint index = 0;
    while (infos[index].si_signo != signal)
        index++;
    *info = infos[index];
    g_array_remove_index(pending->infos, index);
    while (index < pending->infos->len && infos[index].si_signo != signal)
        index++;
    if (index == pending->infos->len)
        pending->signals &= ~SIGNAL_BIT(signal);
    return true;
}

void task_discard_ignored(struct task *task, uint64_t signals)
{
    uint64_t ignored = 0;
    FOR_EACH_BIT(index, signals & (task->pending.signals | task->process->pending.signals))
        ignored |= signal_is_ignored(task->process, (int)index + 1) ? BIT(index) : 0;
    while (task_take_signal(task, ignored, &(siginfo_t){0})) {
    }
}

/* A fault cannot be blocked or ignored. */
static void force(struct task *task, const siginfo_t *info);

static void deliver(struct task *task, const siginfo_t *info)
{
    struct process *process = task->process;
    const int signal = info->si_signo;
    struct signal_action *action = &process->actions[signal - 1];
    stop_if_asked(process, signal);
    if (signal_is_ignored(process, signal))
        return;
    if (action->handler == HANDLER_DEFAULT) {
        process_end(process, (struct end){ENDED_BY_SIGNAL, signal});
    } else if (task_enter_handler(task, info, action,
                                  task->restores_mask ? task->mask_to_restore
                                                      : task->blocked_signals)) {
        task->restores_mask = false;
        task->blocked_signals |=
            (action->mask | (action->flags & SA_NODEFER ? 0 : SIGNAL_BIT(signal))) & ~UNBLOCKABLE;
        if (action->flags & SA_RESETHAND)
            action->handler = HANDLER_DEFAULT;
    } else {
        const siginfo_t overflow = signal_from(NULL, SIGSEGV, SI_KERNEL);
        if (signal == SIGSEGV)
            action->handler = HANDLER_DEFAULT;
        force(task, &overflow);
    }
}

static void force(struct task *task, const siginfo_t *info)
{
    struct signal_action *action = &task->process->actions[info->si_signo - 1];
    if (action->handler == HANDLER_IGNORE || (task->blocked_signals & SIGNAL_BIT(info->si_signo)))
        action->handler = HANDLER_DEFAULT;
    deliver(task, info);
}

void task_deliver_signals(struct task *task)
{
    for (siginfo_t info;
         !task->has_exited && task_take_signal(task, ~task->blocked_signals, &info);)
        deliver(task, &info);
    if (task->restores_mask)
        task->blocked_signals = task->mask_to_restore;
    task->restores_mask = false;
}

/* Only a page fault tells its address. */
static int access_code(const struct memory *memory, const struct instruction *instruction,
                       guest_addr address)
{
    const unsigned flags = memory_page_flags(memory, address);
    const bool fetching = instruction->mnemonic == ZYDIS_MNEMONIC_INVALID;
    const bool misaligned =
        instruction->needs_alignment && address % instruction->access_bytes != 0;
    if ((instruction->kind == KIND_FAULT && !fetching) || misaligned ||
        address != (uint64_t)sign_extend(address, 48))
        return SI_KERNEL;
    return flags & PAGE_MAPPED ? SEGV_ACCERR : SEGV_MAPERR;
}

void task_fault(struct task *task, const struct instruction *instruction, struct fault fault)
{
    siginfo_t info = signal_from(NULL, fault.signal, fault.code);
    if (fault.signal == SIGSEGV)
        info.si_code = access_code(task->process->memory, instruction, fault.address);
    else if (fault.signal != SIGFPE)
        info.si_code = fault.signal == SIGILL   ? ILL_ILLOPN
                       : fault.signal == SIGBUS ? BUS_ADRERR
                                                : SI_KERNEL;
    info.si_addr = info.si_code == SI_KERNEL ? NULL : (void *)fault.address;
    /* The access has gone through to a blank page, so it cannot be resumed. */
    if (fault.signal == SIGBUS && fault.code != BUS_ADRERR)
        task->blocked_signals |= SIGNAL_BIT(SIGBUS);
    if (fault.signal == SIGTRAP && task->process->actions[SIGTRAP - 1].handler > HANDLER_IGNORE)
        task_registers(task)->rip = instruction_end(instruction);
    task->fault_was_write = instruction->writes_memory || instruction->kind == KIND_PUSH ||
                            instruction->kind == KIND_CALL;
    force(task, &info);
}
