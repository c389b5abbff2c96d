#include "vm/debug/debugger.h"

#include "vm/linux/tasks.h"

#include <elf.h>
#include <sys/mman.h>

/* A piece of the run ends this soon, so that the user is heard. */
#define LONGEST_PIECE (UINT64_C(1) << 28)
#define ASKING_INTERVAL MILLISECONDS(20)

/* A freestanding program has no tasks. */
static int current_thread(const struct vm *vm)
{
    return vm->pc ? GUEST_PID : vm->kernel->current->id;
}

GArray *debugger_threads(const struct debugger *debugger)
{
    const struct process *process =
        debugger->vm->pc ? NULL : process_find(debugger->vm->kernel, GUEST_PID);
    GArray *threads = g_array_new(false, false, sizeof(int));
    if (!process)
        g_array_append_vals(threads, &(int){GUEST_PID}, 1);
    for (guint i = 0; process && i < process->tasks->len; i++)
        g_array_append_val(threads, ((struct task *)process->tasks->pdata[i])->id);
    return threads;
}

const struct registers *debugger_registers(const struct debugger *debugger, int thread)
{
    const struct vm *vm = debugger->vm;
    const struct space *space = vm->kernel->first_space;
    if (vm->pc)
        return thread == GUEST_PID ? &space->state.registers : NULL;
    const struct task *task = task_find(vm->kernel, thread);
    if (!task || task->process->id != GUEST_PID)
        return NULL;
    return task == space->loaded ? &space->state.registers : &task->registers;
}

/* An int3 would go to a freestanding program's own handler. */
static struct breakpoint suited(const struct debugger *debugger, struct breakpoint breakpoint)
{
    if (debugger->vm->pc && breakpoint.kind == BREAK_PLANTED)
        breakpoint.kind = BREAK_STEPPED;
    return breakpoint;
}

bool debugger_add_breakpoint(struct debugger *debugger, struct breakpoint breakpoint)
{
    return breakpoints_add(debugger->breakpoints, suited(debugger, breakpoint));
}

void debugger_remove_breakpoint(struct debugger *debugger, struct breakpoint breakpoint)
{
    breakpoints_remove(debugger->breakpoints, suited(debugger, breakpoint));
}

struct tally debugger_tally(const struct debugger *debugger)
{
    const struct runner *runner = debugger->vm->kernel->first_space->runner;
    return runner->speculator ? speculator_main_run(runner->speculator)->tally : (struct tally){0};
}

/* At a program's start it follows the arguments and the environment on the stack. */
static GBytes *read_auxiliary_vector(const struct state *state)
{
    const unsigned word = sizeof(uint64_t);
    guest_addr start = state->registers.gpr[RSP];
    start += word * (state_value(state, start, word) + 2);
    while (state_value(state, start, word) != 0)
        start += word;
    guest_addr end = start += word;
    while (state_value(state, end, word) != AT_NULL)
        end += sizeof(Elf64_auxv_t);
    const size_t size = end + sizeof(Elf64_auxv_t) - start;
    const uint8_t *bytes = memory_readable(state->memory, start, size);
    return g_bytes_new(bytes, bytes ? size : 0);
}

static void halt(struct debugger *debugger, struct halt halt)
{
    halt.thread =
        debugger_registers(debugger, halt.thread) ? halt.thread : current_thread(debugger->vm);
    halt.signal = halt.signal != 0 ? halt.signal : SIGTRAP;
    debugger->has_stepped = false;
    debugger->order = debugger->user.halted(debugger->user.context, halt);
    if (debugger->order.what == ORDER_KILL)
        debugger->vm->kernel->end = (struct end){ENDED_BY_INTERRUPT, SIGKILL};
    if (debugger->order.what >= ORDER_DETACH)
        breakpoints_destroy(g_steal_pointer(&debugger->breakpoints));
}

static void start_program(struct debugger *debugger, struct state *state)
{
    const bool is_first = !debugger->has_started;
    debugger->has_started = true;
    debugger->breakpoints = breakpoints_create(state);
    g_bytes_unref(debugger->auxiliary_vector);
    debugger->auxiliary_vector =
        debugger->vm->pc ? g_bytes_new(NULL, 0) : read_auxiliary_vector(state);
    halt(debugger, (struct halt){.why = is_first ? HALT_AT_START : HALT_AFTER_EXEC});
}

static bool is_halt_wanted(struct debugger *debugger)
{
    const uint64_t now = host_nanoseconds();
    if (now - debugger->asked_at < ASKING_INTERVAL)
        return false;
    debugger->asked_at = now;
    return debugger->user.wants_halt(debugger->user.context);
}

/* False if there was no reason to. */
static bool halt_before_piece(struct debugger *debugger)
{
    const struct breakpoint *breakpoint = breakpoints_changed(debugger->breakpoints);
    if (!breakpoint && debugger->has_stepped)
        halt(debugger, (struct halt){.why = HALT_AFTER_STEP, .thread = debugger->order.thread});
    else if (breakpoint || (breakpoint = breakpoints_reached(debugger->breakpoints)))
        halt(debugger, (struct halt){.why = HALT_AT_BREAKPOINT, .breakpoint = *breakpoint});
    else if (is_halt_wanted(debugger))
        halt(debugger, (struct halt){.why = HALT_BY_SIGNAL, .signal = SIGINT});
    else
        return false;
    return true;
}

/* True if the system call may copy code, replace it, or make it writable. */
static bool may_disturb_code(const struct registers *registers)
{
    const uint64_t call = registers->gpr[RAX];
    return call == SYS_fork || call == SYS_vfork || call == SYS_clone || call == SYS_clone3 ||
           call == SYS_mremap || call == SYS_mprotect ||
           (call == SYS_mmap && (registers->gpr[R10] & MAP_FIXED));
}

/* A step is reported at once if it can be, since another thread may be next, and gdb has lifted the
 * breakpoint that it steps from. */
static struct stop run_piece(struct debugger *debugger, struct runner *runner, uint64_t horizon)
{
    struct breakpoints *breakpoints = debugger->breakpoints;
    const bool steps = debugger->order.what == ORDER_STEP &&
                       debugger->order.thread == current_thread(debugger->vm);
    breakpoints_plant(breakpoints, runner->engine);
    struct stop stop = vm_advance(
        debugger->vm, runner,
        MIN(horizon, steps || breakpoints_need_steps(breakpoints) ? 1 : LONGEST_PIECE), false);

    if (stop.reason == STOP_FAULT && stop.signal == SIGTRAP && breakpoints_reached(breakpoints))
        stop.reason = STOP_BUDGET;
    if (stop.reason == STOP_SYSTEM && may_disturb_code(&runner->space->state.registers))
        breakpoints_lift(breakpoints);
    debugger->has_stepped = steps && (stop.instructions > 0 || stop.reason == STOP_SYSTEM);
    if (stop.reason == STOP_FAULT) {
        halt(debugger, (struct halt){.why = HALT_BY_SIGNAL, .signal = stop.signal});
        debugger->has_stepped = debugger->order.what == ORDER_STEP;
    } else if (stop.reason != STOP_SYSTEM &&
               (debugger->has_stepped || !breakpoints_reached(breakpoints))) {
        halt_before_piece(debugger);
    }
    return stop;
}

static struct stop advance(void *context, struct vm *vm, struct runner *runner, uint64_t horizon,
                           GError **error)
{
    struct debugger *debugger = context;
    const bool in_first_space = runner->space == vm->kernel->first_space;
    const bool is_debugged =
        in_first_space && (vm->pc || vm->kernel->current->process->id == GUEST_PID);
    (void)error;
    debugger->vm = vm;
    if (in_first_space && !is_debugged && debugger->breakpoints)
        breakpoints_lift(debugger->breakpoints);
    if (is_debugged && !debugger->breakpoints && debugger->order.what < ORDER_DETACH)
        start_program(debugger, &runner->space->state);
    while (is_debugged && debugger->breakpoints && halt_before_piece(debugger)) {
    }
    if (debugger->order.what == ORDER_KILL)
        return (struct stop){.reason = STOP_INTERRUPT};
    return is_debugged && debugger->breakpoints ? run_piece(debugger, runner, horizon)
                                                : vm_advance(vm, runner, horizon, false);
}

static void end_program(void *context, struct vm *vm, struct runner *runner)
{
    struct debugger *debugger = context;
    if (runner->space == vm->kernel->first_space && debugger->breakpoints)
        breakpoints_destroy(g_steal_pointer(&debugger->breakpoints));
}

struct driver debugger_driver(struct debugger *debugger)
{
    return (struct driver){debugger, advance, end_program};
}
