/* vm/linux/tasks.c - the lives of spaces, processes and tasks. */
#include "vm/linux/descriptors.h"
#include "vm/linux/recorder.h"

struct space *space_create(struct memory *memory, struct symbols *symbols)
{
    struct space space = {.state.memory = memory, .users = 1, .symbols = symbols};
    return g_memdup2(&space, sizeof space);
}

struct space *space_create_empty(const struct kernel *kernel)
{
    struct memory *memory = memory_create(false, NULL);
    g_autoptr(json_t) no_tables = kernel->options.replay ? json_array() : NULL;
    return memory ? space_create(memory, symbols_create(no_tables)) : NULL;
}

struct space *space_copy(const struct space *original)
{
    struct memory *memory = memory_copy(original->state.memory);
    if (!memory)
        return NULL;
    struct space *space = space_create(memory, symbols_copy(original->symbols));
    space->executable = g_strdup(original->executable);
    space->arguments = g_strdupv(original->arguments);
    space->environment = g_strdupv(original->environment);
    space->argument_text = original->argument_text;
    space->heap = original->heap;
    space->stack = original->stack;
    return space;
}

void space_end_program(struct kernel *kernel, struct space *space, bool for_good)
{
    recorder_note_program_end(kernel->recorder, space, for_good);
    if (kernel->program_ends)
        kernel->program_ends(kernel->context, space, for_good);
}

void space_release(struct kernel *kernel, struct space *space)
{
    if (--space->users > 0)
        return;
    space_end_program(kernel, space, true);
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

void task_free(struct task *task)
{
    struct process *process = task->process;
    task_unqueue(task);
    task_abandon_mutexes(task);
    recorder_note(process->kernel->recorder, EFFECT_TASK_ENDS, WORD(task->id), 0);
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
        task_free(process->tasks->pdata[process->tasks->len - 1]);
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
            task_free(tasks->pdata[i]);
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

void process_tell_parent(struct process *process, int code, int status)
{
    struct process *parent = process->parent;
    const bool has_ended = code == CLD_EXITED || code == CLD_KILLED;
    siginfo_t info = signal_from(process, has_ended ? process->exit_signal : SIGCHLD, code);
    info.si_status = status;
    if (parent && info.si_signo != 0 &&
        (has_ended || !(parent->actions[SIGCHLD - 1].flags & SA_NOCLDSTOP)))
        signal_send(parent, NULL, &info);
    kernel_wake(process->kernel, WAIT_CHILD);
}

static bool will_be_awaited(const struct process *process)
{
    const struct signal_action *action =
        process->parent ? &process->parent->actions[SIGCHLD - 1] : NULL;
    return action && action->handler != HANDLER_IGNORE && !(action->flags & SA_NOCLDWAIT);
}

void task_destroy(struct task *task)
{
    struct process *process = task->process;
    task_free(task);
    if (process->tasks->len > 0)
        return;
    release_belongings(process);
    process_release_parent(process);
    orphan_children(process);
    process_tell_parent(process, process->end.how == ENDED_BY_EXIT ? CLD_EXITED : CLD_KILLED,
                        process->end.code);
    if (!will_be_awaited(process))
        process_destroy(process);
}
