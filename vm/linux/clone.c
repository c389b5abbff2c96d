/* vm/linux/clone.c - the calls that start tasks, end them, and wait for processes. */
#include "vm/linux/descriptors.h"
#include "vm/linux/recorder.h"

#include <sched.h>
#include <string.h>
#include <sys/wait.h>

#define THREAD_FLAGS (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD)
#define OTHER_FLAGS                                                                                \
    (CSIGNAL | CLONE_VFORK | CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID |                  \
     CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | CLONE_DETACHED | CLONE_UNTRACED | CLONE_IO)

static struct process *make_child(struct process *parent, uint64_t flags)
{
    struct space *space = flags & CLONE_VM ? parent->space : space_copy(parent->space);
    if (!space)
        return NULL;
    if (space == parent->space)
        space->users++;
    else
        recorder_note_space(parent->kernel->recorder, space, parent->space);
    struct process *child = process_create(parent->kernel, space);
    process_drop_unforked(child, parent);
    child->parent = parent;
    child->group = parent->group;
    child->session = parent->session;
    child->exit_signal = (int)(flags & CSIGNAL);
    child->holds_parent = flags & CLONE_VFORK;
    memcpy(child->actions, parent->actions, sizeof child->actions);
    memcpy(child->limits, parent->limits, sizeof child->limits);
    child->niceness = parent->niceness;
    if (parent->has_enforced_limits)
        process_enforce_limits(child);
    process_note_directory(parent);
    process_note_directory(child);
    child->directory_serial = parent->directory_serial;
    descriptors_inherit(child, parent);
    return child;
}

static int64_t start_task(struct call *call, uint64_t flags)
{
    struct kernel *kernel = call->kernel;
    const struct task *parent = call->task;
    const bool is_thread = flags & CLONE_THREAD;
    const uint64_t sharing = flags & THREAD_FLAGS;
    if ((flags & ~(uint64_t)(THREAD_FLAGS | OTHER_FLAGS)) || (flags & CSIGNAL) > SIGNAL_COUNT ||
        (sharing != 0 && sharing != THREAD_FLAGS &&
         (sharing != CLONE_VM || !(flags & CLONE_VFORK))))
        return -EINVAL;
    if (kernel->task_count >= MIN(MAX_TASKS, call->process->limits[RLIMIT_NPROC][0]) ||
        (!is_thread && kernel->processes->len >= MAX_PROCESSES))
        return -EAGAIN;
    struct process *process = is_thread ? call->process : make_child(call->process, flags);
    if (!process)
        return -ENOMEM;

    struct task *task = task_create(process, is_thread ? ++kernel->last_id : process->id);
    task->registers = *task_registers(parent);
    task->registers.gpr[RAX] = 0;
    task->blocked_signals = parent->blocked_signals;
    task->signal_stack = is_thread ? (stack_t){0} : parent->signal_stack;
    memcpy(task->name, parent->name, sizeof task->name);
    if (call->number == SYS_clone && call->argument[1] != 0)
        task->registers.gpr[RSP] = call->argument[1];
    if (flags & CLONE_SETTLS)
        task->registers.fs_base = call->argument[4] & low_bits(47);
    if (flags & CLONE_CHILD_CLEARTID)
        task->clears_at_exit = call->argument[3];
    if (flags & CLONE_CHILD_SETTID)
        memory_write(process->memory, call->argument[3], &task->id, sizeof task->id);
    if (flags & CLONE_PARENT_SETTID)
        copy_out(call, call->argument[2], &task->id, sizeof task->id);
    kernel_check_memory(kernel);
    return task->id;
}

int64_t sys_clone(struct call *call)
{
    uint64_t flags = call->number == SYS_fork    ? SIGCHLD
                     : call->number == SYS_vfork ? SIGCHLD | CLONE_VM | CLONE_VFORK
                                                 : (uint32_t)call->argument[0];
    int64_t id = call->resumed ? (int64_t)call->progress : start_task(call, flags);
    const struct process *child = id > 0 ? process_find(call->kernel, (int)id) : NULL;
    call->progress = (uint64_t)id;
    return child && child->holds_parent ? call_block(call, (struct wait){.kind = WAIT_VFORK}, 0)
                                        : id;
}

int64_t sys_exit(struct call *call)
{
    const guest_addr address = call->task->clears_at_exit;
    if (call->number == SYS_exit_group || call->process->tasks->len == 1)
        process_end(call->process, (struct end){ENDED_BY_EXIT, (uint8_t)call->argument[0]});
    else if (address != 0 && copy_out(call, address, &(int){0}, sizeof(int)) == 0)
        futex_wake(call->process, address, 1, UINT32_MAX);
    call->task->has_exited = true;
    return (int64_t)call->number;
}

static bool is_chosen(const struct call *call, const struct process *child)
{
    const bool by_type = call->number == SYS_waitid;
    const int id = (int)call->argument[by_type];
    idtype_t type = by_type    ? (idtype_t)call->argument[0]
                    : id > 0   ? P_PID
                    : id == -1 ? P_ALL
                               : P_PGID;
    int group = id == 0 ? call->process->group : by_type ? id : (int)-(unsigned)id;
    return child->parent == call->process &&
           (type == P_ALL || (type == P_PID ? child->id == id : child->group == group));
}

/* What a wait with these options learns of the child: a CLD_ code, or 0 for nothing. */
static int news_of(const struct process *child, int options)
{
    if (!child->space)
        return !(options & WEXITED) ? 0 : child->end.how == ENDED_BY_EXIT ? CLD_EXITED : CLD_KILLED;
    if (child->unreported_signal == 0 || !(options & (child->is_stopped ? WSTOPPED : WCONTINUED)))
        return 0;
    return child->is_stopped ? CLD_STOPPED : CLD_CONTINUED;
}

static int64_t report_child(struct call *call, struct process *child, int options)
{
    const int continued = 0xffff;
    const uint64_t instructions = child->instructions + child->children_instructions;
    const struct rusage usage = usage_of(instructions);
    siginfo_t info = signal_from(child, SIGCHLD, news_of(child, options));
    info.si_status = child->space ? child->unreported_signal : child->end.code;
    const int status = info.si_code == CLD_EXITED    ? W_EXITCODE(info.si_status, 0)
                       : info.si_code == CLD_KILLED  ? info.si_status
                       : info.si_code == CLD_STOPPED ? W_STOPCODE(info.si_status)
                                                     : continued;
    if (!(options & WNOWAIT) && child->space) {
        child->unreported_signal = 0;
    } else if (!(options & WNOWAIT)) {
        call->process->children_instructions += instructions;
        process_destroy(child);
    }
    if (call->number == SYS_waitid)
        return copy_out_if_asked(call, call->argument[2], &info, sizeof info) |
               copy_out_if_asked(call, call->argument[4], &usage, sizeof usage);
    return copy_out_if_asked(call, call->argument[1], &status, sizeof status) |
                   copy_out_if_asked(call, call->argument[3], &usage, sizeof usage)
               ? -EFAULT
               : info.si_pid;
}

int64_t wait_for_child(struct call *call, int options)
{
    const bool by_type = call->number == SYS_waitid;
    bool has_children = false;
    if (by_type && (uint32_t)call->argument[0] > P_PGID)
        return -EINVAL;
    for (guint i = 0; i < call->kernel->processes->len; i++) {
        struct process *child = call->kernel->processes->pdata[i];
        if (is_chosen(call, child) && news_of(child, options) != 0)
            return report_child(call, child, options);
        has_children |= is_chosen(call, child) && child->space;
    }
    if (!has_children)
        return -ECHILD;
    if (!(options & WNOHANG))
        return call_block(call, (struct wait){.kind = WAIT_CHILD}, CALL_RESTARTS);
    return by_type ? copy_out_if_asked(call, call->argument[2], &(siginfo_t){0}, sizeof(siginfo_t))
                   : 0;
}

int64_t sys_wait(struct call *call)
{
    const bool by_type = call->number == SYS_waitid;
    const unsigned options = (unsigned)call->argument[by_type ? 3 : 2];
    const unsigned known = WNOHANG | WSTOPPED | WCONTINUED | __WNOTHREAD | __WALL | __WCLONE |
                           (by_type ? WEXITED | WNOWAIT : 0);
    if ((options & ~known) || (by_type && !(options & (WEXITED | WSTOPPED | WCONTINUED))))
        return -EINVAL;
    return wait_for_child(call, (int)options | (by_type ? 0 : WEXITED));
}
