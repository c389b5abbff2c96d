/* vm/advance.c - runs one piece of a run: speculating, traced or plain. */
#include "state/failure.h"
#include "vm/vm.h"

#include <stdio.h>

enum { CLOSE_CALL_GAP = 2048, CLOSE_CALLS_IN_A_ROW = 16 };

static struct stop run_speculating(struct vm *vm, struct runner *runner, uint64_t horizon)
{
    struct space *space = runner->space;
    if (!runner->speculator)
        runner->speculator = speculator_create(&runner->options, &space->state, runner->engine);
    const struct stop stop =
        speculator_run(runner->speculator, space->instructions - runner->program_start, horizon);
    kernel_count(vm->kernel, space, stop.instructions);
    return stop;
}

/* Nothing can be skipped between calls that follow closely, and timing them would cost a fifth. */
static struct stop run_between_calls(struct vm *vm, struct runner *runner, uint64_t horizon)
{
    const struct stop stop =
        engine_run(runner->engine, (struct run_limits){CLOSE_CALL_GAP, horizon, UNLIMITED});
    kernel_count(vm->kernel, runner->space, stop.instructions);
    if (stop.reason == STOP_PROBE)
        engine_probe(runner->engine, stop.address);
    return stop;
}

struct tracer *vm_tracer_of(const struct vm *vm, const struct runner *runner)
{
    return runner->space == vm->kernel->first_space ? vm->tracer : NULL;
}

struct stop vm_advance(struct vm *vm, struct runner *runner, uint64_t horizon, bool plain)
{
    if (!plain && !vm->tracer && !vm->options.plain && !state_is_paged(&runner->space->state)) {
        const bool skips_timing =
            runner->close_calls >= CLOSE_CALLS_IN_A_ROW && !runner->options.simulates;
        const struct stop stop =
            (skips_timing ? run_between_calls : run_speculating)(vm, runner, horizon);
        runner->close_calls = stop.reason == STOP_SYSTEM && stop.instructions < CLOSE_CALL_GAP
                                  ? runner->close_calls + 1
                                  : 0;
        return stop;
    }
    const struct stop stop =
        vm_tracer_of(vm, runner)
            ? tracer_run(vm->tracer, horizon)
            : engine_run(runner->engine, (struct run_limits){UNLIMITED, horizon, UNLIMITED});
    kernel_count(vm->kernel, runner->space, stop.instructions);
    return stop;
}

bool vm_check_speculation(struct vm *vm, struct runner *runner, GError **error)
{
    if (!runner->speculator)
        return true;
    const GError *failure = speculator_main_run(runner->speculator)->failure;
    const char *trouble = vm->has_reported_workers ? NULL : speculator_trouble(runner->speculator);
    if (trouble)
        (void)fprintf(stderr, "ascvm: running without workers: %s\n", trouble);
    vm->has_reported_workers |= trouble != NULL;
    return !failure || fail(error, failure->code, "%s", failure->message);
}
