/* vm/linux/schedule.c - which task runs: each in turn, until it blocks or its instructions are up.
 */
#include "vm/engine/engine.h"
#include "vm/linux/calls.h"

enum {
    THREAD_TURN = 1 << 22, /* short, since threads may spin on each other */
    PROCESS_TURN = 1 << 25,
    NAP_MILLISECONDS = 10,
};

#define OUTSIDE_SIGNALS                                                                            \
    (SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGUSR1) |         \
     SIGNAL_BIT(SIGUSR2))

void task_unqueue(struct task *task)
{
    struct kernel *kernel = task->process->kernel;
    if (kernel->current == task)
        kernel->current = NULL;
    else
        g_queue_unlink(task->is_blocked ? &kernel->blocked[task->wait.kind] : &kernel->runnable,
                       &task->link);
    g_clear_pointer(&task->among_deadlines, g_sequence_remove);
    task->is_blocked = false;
}

void task_yield(struct task *task)
{
    task_unqueue(task);
    g_queue_push_tail_link(&task->process->kernel->runnable, &task->link);
}

void task_wake(struct task *task)
{
    if (task->is_blocked)
        task_yield(task);
}

void kernel_wake(struct kernel *kernel, enum wait_kind kind)
{
    while (kernel->blocked[kind].head)
        task_wake(kernel->blocked[kind].head->data);
    /* A poll may wait for both. */
    if (kind == WAIT_STREAM)
        kernel_wake(kernel, WAIT_OUTSIDE);
}

static gint compare_deadlines(gconstpointer a, gconstpointer b, gpointer unused)
{
    const uint64_t first = ((const struct task *)a)->call.deadline;
    const uint64_t second = ((const struct task *)b)->call.deadline;
    (void)unused;
    return (first > second) - (first < second);
}

static void task_block(struct task *task, struct wait wait)
{
    task_unqueue(task);
    task->wait = wait;
    task->is_blocked = true;
    g_queue_push_tail_link(&task->process->kernel->blocked[wait.kind], &task->link);
}

int64_t call_block(struct call *call, struct wait wait, int64_t if_signalled)
{
    struct task *task = call->task;
    if (wait.kind != WAIT_VFORK && task_due_signal(task) != 0)
        return if_signalled;
    task_block(task, wait);
    if (call->deadline != NEVER)
        task->among_deadlines =
            g_sequence_insert_sorted(call->kernel->deadlines, task, compare_deadlines, NULL);
    kernel_note_deadline(call->kernel, call->deadline);
    return CALL_BLOCKS;
}

bool kernel_has_one_concern(const struct kernel *kernel)
{
    return kernel->task_count == 1 && kernel->alarm_at == NEVER;
}

void kernel_make_resident(struct kernel *kernel, struct space *space)
{
    struct space *const last = kernel->resident;
    if (last != space && ((last && !memory_suspend(last->state.memory, kernel->processes->len)) ||
                          !memory_resume(space->state.memory, kernel->options.at_own_addresses)))
        kernel->end.how = ENDED_BY_HOST_MEMORY;
    kernel->resident = space;
}

static void switch_to(struct kernel *kernel, struct task *task)
{
    struct process *process = task->process;
    struct space *space = process->space;
    kernel->current = task;
    kernel->turn_ends_at =
        kernel->instructions + (process->tasks->len > 1 ? THREAD_TURN : PROCESS_TURN);
    if (space->loaded != task) {
        if (space->loaded)
            space->loaded->registers = space->state.registers;
        space->state.registers = task->registers;
        space->loaded = task;
    }
    kernel_make_resident(kernel, space);
    process_resume_timers(process);
    if (process->directory_serial != kernel->directory_serial) {
        HOST(kernel, fchdir, WORD(process->directory));
        HOST(kernel, umask, process->creation_mask);
        kernel->directory_serial = process->directory_serial;
    }
}

static bool awaits_outside_signal(const struct kernel *kernel)
{
    for (const GList *link = kernel->blocked[WAIT_SIGNAL].head; link; link = link->next) {
        const struct task *task = link->data;
        FOR_EACH_BIT(index, OUTSIDE_SIGNALS)
            if (task->process->actions[index].handler > HANDLER_IGNORE ||
                (task->wait.bits & BIT(index)))
                return true;
    }
    return false;
}

/* Time passes at once, unless something outside may come first. */
static void idle(struct kernel *kernel)
{
    const uint64_t deadline = kernel_ring(kernel);
    if (kernel->runnable.length > 0)
        return;
    const bool for_input = kernel->blocked[WAIT_OUTSIDE].length > 0;
    const uint64_t now = kernel_nanoseconds(kernel);
    uint64_t span = deadline - MIN(deadline, now);
    if (deadline == NEVER && !for_input && !awaits_outside_signal(kernel)) {
        kernel->end.how = ENDED_BY_DEADLOCK;
        return;
    }
    if (for_input || deadline == NEVER || kernel->options.host_clock) {
        span = MIN(span, for_input ? NAP_MILLISECONDS * MILLISECOND : 1000 * SECOND);
        HOST(kernel, poll, 0, 0, (span + MILLISECOND - 1) / MILLISECOND);
        span = for_input ? span : 0;
        kernel_take_outside_signal(kernel);
    }
    kernel->slept_nanoseconds += span;
    kernel_wake(kernel, WAIT_OUTSIDE);
    kernel_ring(kernel);
}

/* A terminal sends SIGINT to every process, and `kill` reaches only the first. */
void kernel_take_outside_signal(struct kernel *kernel)
{
    const int signal = host_take_signal(&kernel->host);
    struct process *first = process_find(kernel, GUEST_PID);
    kernel->signal_at = NEVER;
    if (signal == 0)
        return;
    const siginfo_t info = signal_from(NULL, signal, SI_USER);
    kernel->last_outside_signal = signal;
    if (!first || signal_is_fatal(first, signal)) {
        kernel->end = (struct end){ENDED_BY_INTERRUPT, signal};
        return;
    }
    kernel->depends_on_timing = true;
    for (guint i = 0; i < kernel->processes->len; i++)
        if (kernel->processes->pdata[i] == first || signal == SIGINT)
            signal_send(kernel->processes->pdata[i], NULL, &info);
}

/* True if another task may want the processor when this turn ends. */
static bool has_rivals(const struct kernel *kernel)
{
    return kernel->runnable.length > 0 || kernel->outside_is_idle ||
           (kernel->awaits_outside_futex && kernel->blocked[WAIT_OUTSIDE].length > 0);
}

/* A signal from outside waits a little, for a stop that a replay can make just the same. */
void kernel_attend(struct kernel *kernel)
{
    const struct host *host = &kernel->host;
    if (kernel->instructions >= MIN(kernel->signal_at, host_signal_due(host)))
        kernel_take_outside_signal(kernel);
    if (host->signal != 0 && host->replay)
        kernel->end = (struct end){ENDED_BY_INTERRUPT, host->signal};
    if (host->signal != 0 && kernel->signal_at == NEVER)
        kernel->signal_at = kernel->instructions + (uint64_t)2 * EXACT_MARGIN;
    if (kernel->instructions >= kernel->alarm_at)
        kernel_ring(kernel);
    if (kernel->current && kernel->instructions >= kernel->turn_ends_at && has_rivals(kernel)) {
        kernel_wake(kernel, WAIT_OUTSIDE);
        task_yield(kernel->current);
    }
}

struct space *schedule_next(struct kernel *kernel)
{
    for (;;) {
        if (kernel->current && kernel->current->has_exited)
            task_destroy(kernel->current);
        if (kernel->task_count == 0)
            kernel->end = kernel->first_end;
        if (kernel->end.how == STILL_RUNNING)
            kernel_attend(kernel);
        if (kernel->end.how != STILL_RUNNING || kernel->host.failure)
            return NULL;

        struct task *task = kernel->current;
        if (!task && kernel->runnable.length == 0)
            idle(kernel);
        else if (!task)
            switch_to(kernel, g_queue_pop_head_link(&kernel->runnable)->data);
        else if (task->process->is_stopped)
            task_block(task, (struct wait){.kind = WAIT_CONTINUE});
        else if (task->in_call)
            task_run_call(task);
        else if (task_due_signal(task) != 0 || task->restores_mask)
            task_deliver_signals(task);
        else
            return task->process->space;
    }
}

uint64_t schedule_horizon(const struct kernel *kernel)
{
    uint64_t due = MIN(MIN(kernel->alarm_at, kernel->signal_at), host_signal_due(&kernel->host));
    if (has_rivals(kernel))
        due = MIN(due, kernel->turn_ends_at);
    return due == NEVER ? NEVER : due - kernel->instructions;
}
