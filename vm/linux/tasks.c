/* vm/linux/tasks.c - the lives of spaces, processes and tasks. */
#include "vm/linux/descriptors.h"

struct space *space_create(struct memory *memory, struct symbols *symbols)
{
    struct space space = {.state.memory = memory, .users = 1, .symbols = symbols};
    return g_memdup2(&space, sizeof space);
}

void space_release(struct kernel *kernel, struct space *space)
{
    if (--space->users > 0)
        return;
    if (kernel->program_ends)
        kernel->program_ends(kernel->context, space, true);
    if (kernel->resident == space)
        kernel->resident = NULL;
    memory_destroy(space->state.memory);
    symbols_destroy(space->symbols);
    g_free(space->executable);
    g_strfreev(space->arguments);
    g_strfreev(space->environment);
    g_free(space);
}

static struct pending nothing_pending(void)
{
    return (struct pending){0, g_array_new(false, false, sizeof(siginfo_t))};
}

struct process *process_create(struct kernel *kernel, struct space *space)
{
    struct process *process = g_new(struct process, 1);
    *process = (struct process){.kernel = kernel,
                                .space = space,
                                .memory = space->state.memory,
                                .id = ++kernel->last_id,
                                .tasks = g_ptr_array_new(),
                                .descriptors = g_ptr_array_new(),
                                .closes_on_exec = g_byte_array_new(),
                                .lock_holders = g_hash_table_new(NULL, NULL),
                                .directory = -1,
                                .pending = nothing_pending()};
    g_ptr_array_add(kernel->processes, process);
    return process;
}

struct process *process_find(const struct kernel *kernel, int id)
{
    for (guint i = 0; i < kernel->processes->len; i++)
        if (((struct process *)kernel->processes->pdata[i])->id == id)
            return kernel->processes->pdata[i];
    return NULL;
}

struct task *task_create(struct process *process, int id)
{
    struct task *task = g_new(struct task, 1);
    *task = (struct task){
        .process = process, .id = id, .pending = nothing_pending(), .link.data = task};
    g_ptr_array_add(process->tasks, task);
    g_queue_push_tail_link(&process->kernel->runnable, &task->link);
    process->kernel->task_count++;
    return task;
}

struct task *task_find(const struct kernel *kernel, int id)
{
    for (guint i = 0; i < kernel->processes->len; i++) {
        const GPtrArray *tasks = ((struct process *)kernel->processes->pdata[i])->tasks;
        for (guint j = 0; j < tasks->len; j++)
            if (((struct task *)tasks->pdata[j])->id == id)
                return tasks->pdata[j];
    }
    return NULL;
}

static void free_task(struct task *task)
{
    struct process *process = task->process;
    task_unqueue(task);
    if (process->space->loaded == task)
        process->space->loaded = NULL;
    if (task->call.log_line)
        g_string_free(task->call.log_line, true);
    g_ptr_array_remove(process->tasks, task);
    process->kernel->task_count--;
    g_array_unref(task->pending.infos);
    g_free(task);
}

static void release_belongings(struct process *process)
{
    descriptors_close(process, false);
    process_drop_timers(process, true);
    if (process->directory >= 0)
        HOST(process->kernel, close, WORD(process->directory));
    space_release(process->kernel, g_steal_pointer(&process->space));
    process->memory = NULL;
}

void process_destroy(struct process *process)
{
    while (process->tasks->len > 0)
        free_task(process->tasks->pdata[process->tasks->len - 1]);
    if (process->space)
        release_belongings(process);
    g_ptr_array_remove(process->kernel->processes, process);
    g_ptr_array_unref(process->tasks);
    g_ptr_array_unref(process->descriptors);
    g_byte_array_unref(process->closes_on_exec);
    g_hash_table_unref(process->lock_holders);
    g_array_unref(process->pending.infos);
    g_free(process);
}

void process_end_other_tasks(struct task *survivor)
{
    GPtrArray *tasks = survivor->process->tasks;
    for (guint i = tasks->len; i-- > 0;)
        if (tasks->pdata[i] != survivor)
            free_task(tasks->pdata[i]);
}

void process_end(struct process *process, struct end end)
{
    struct kernel *kernel = process->kernel;
    process_end_other_tasks(kernel->current);
    kernel->current->has_exited = true;
    process->end = end;
    if (process->id == GUEST_PID) {
        kernel->first_end = end;
        kernel->first_ended_at = kernel->instructions;
    }
}

void process_release_parent(struct process *process)
{
    process->holds_parent = false;
    kernel_wake(process->kernel, WAIT_VFORK);
}

static void orphan_children(struct process *process)
{
    GPtrArray *processes = process->kernel->processes;
    for (guint i = processes->len; i-- > 0;) {
        struct process *child = processes->pdata[i];
        if (child->parent != process)
            continue;
        child->parent = NULL;
        if (!child->space)
            process_destroy(child);
    }
}

static void tell_parent(struct process *process)
{
    struct process *parent = process->parent;
    const struct signal_action *action = parent ? &parent->actions[SIGCHLD - 1] : NULL;
    siginfo_t info = signal_from(process, process->exit_signal,
                                 process->end.how == ENDED_BY_EXIT ? CLD_EXITED : CLD_KILLED);
    info.si_status = process->end.code;
    if (parent && process->exit_signal != 0)
        signal_send(parent, NULL, &info);
    kernel_wake(process->kernel, WAIT_CHILD);
    if (!action || action->handler == HANDLER_IGNORE || (action->flags & SA_NOCLDWAIT))
        process_destroy(process);
}

void task_destroy(struct task *task)
{
    struct process *process = task->process;
    free_task(task);
    if (process->tasks->len > 0)
        return;
    release_belongings(process);
    process_release_parent(process);
    orphan_children(process);
    tell_parent(process);
}
