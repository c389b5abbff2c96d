/* vm/advance.c - runs one piece of a run: speculating, traced or plain. */
#include "state/failure.h"
#include "vm/vm.h"

enum { CLOSE_CALL_GAP = 2048, CLOSE_CALLS_IN_A_ROW = 16 };

static struct stop run_speculating(struct vm *vm, struct runner *runner, uint64_t horizon)
{
    struct space *space = runner->space;
    if (!runner->speculator)
        runner->speculator = speculator_create(&runner->options, &space->state, runner->engine);
    struct run_limits limits =
        speculator_before_run(runner->speculator, space->instructions - runner->program_start);
    limits.exact = horizon;
    const struct stop stop = engine_run(runner->engine, limits);
    kernel_count(vm->kernel, space, stop.instructions);
    /* Only a state that is free to run on may be fast-forwarded. */
    const uint64_t left = stop.reason < STOP_INTERRUPT ? horizon - stop.instructions : 0;
    kernel_count(vm->kernel, space,
                 speculator_after_run(runner->speculator, &stop,
                                      space->instructions - runner->program_start,
                                      left - MIN(left, EXACT_MARGIN)));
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
    (void)vm;
    const GError *failure = runner->speculator ? speculator_failure(runner->speculator) : NULL;
    return !failure || fail(error, failure->code, "%s", failure->message);
}
