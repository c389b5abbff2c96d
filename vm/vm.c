#include "vm/vm.h"

#include "state/failure.h"
#include "traces/output.h"
#include "vm/manifest.h"
#include "vm/outcome.h"
#include "vm/recording.h"

#include <stdio.h>

static void end_program(struct vm *vm, struct runner *runner)
{
    const struct driver *driver = &vm->options.driver;
    if (driver->program_ends && !vm->has_ended)
        driver->program_ends(driver->context, vm, runner);
    if (!runner->speculator)
        return;
    findings_add(&vm->findings, runner->speculator, &runner->options, runner->space->symbols);
    speculator_destroy(g_steal_pointer(&runner->speculator));
}

/* --at and --model are about the program that was named. */
static void forget_overrides(struct runner *runner)
{
    runner->options.at = runner->options.period = 0;
    runner->options.trained = NULL;
}

static void on_program_end(void *context, struct space *space, bool for_good)
{
    struct vm *vm = context;
    struct runner *runner = space->runner;
    if (!runner)
        return;
    end_program(vm, runner);
    forget_overrides(runner);
    runner->program_start = space->instructions;
    if (!for_good)
        return;
    vm->engine = NULL;
    engine_destroy(runner->engine);
    g_ptr_array_remove_fast(vm->runners, runner);
}

static struct runner *runner_for(struct vm *vm, struct space *space, GError **error)
{
    struct engine *engine =
        space->runner ? NULL : engine_create(&space->state, vm->options.speculation.engine, error);
    if (engine) {
        struct runner runner = {
            .space = space, .engine = engine, .options = vm->options.speculation};
        if (space != vm->kernel->first_space)
            forget_overrides(&runner);
        g_ptr_array_add(vm->runners, space->runner = g_memdup2(&runner, sizeof runner));
    }
    return space->runner;
}

static bool resolve_at(struct vm *vm, GError **error)
{
    const char *at = vm->options.at;
    vm->options.speculation.at =
        at ? names_find(symbols_names(vm->kernel->first_space->symbols), at) : 0;
    return !at || vm->options.speculation.at != 0 ||
           fail(error, STATUS_FAILED,
                "--at: '%s' is no symbol of the program, and no address in the guest's memory; "
                "give a hexadecimal address, as --stats lists them",
                at);
}

static bool load_trained_model(struct vm *vm, GError **error)
{
    const char *path = vm->options.model_path;
    if (!path)
        return true;
    vm->options.speculation.trained = vm->trained = trained_model_load(path, error);
    return vm->trained && trained_model_fits(vm->trained, path, vm->program_hash, error);
}

static bool start_tracer(struct vm *vm, const struct runner *runner, GError **error)
{
    const struct vm_options *options = &vm->options;
    struct container_writer *container = NULL;
    if (options->trace_path) {
        g_autoptr(json_t) manifest = manifest_create(options);
        json_object_update_new(manifest,
                               json_pack("{ss ss}", "program_hash", vm->program_hash, "level",
                                         trace_level_names[options->trace.level]));
        container = container_create(options->trace_path, CONTAINER_TRACE, manifest, error);
        if (!container)
            return false;
        vm->trace_file = container_hold_output(container);
    }
    if (container || options->tracked)
        vm->tracer = tracer_create(container, options->trace, &options->speculation, runner->space,
                                   runner->engine);
    return true;
}

static bool load_program(struct vm *vm, GError **error)
{
    const struct vm_options *options = &vm->options;
    struct kernel *kernel = vm->kernel;
    if (!kernel_open(kernel, error))
        return false;
    if (!recording_attach(vm))
        return kernel->replayer ||
               kernel_start(kernel, options->path, options->arguments, options->environment, error);
    if (options->kernel.at_own_addresses || options->kernel.host_clock)
        return fail(error, STATUS_FAILED,
                    "%s is freestanding, so it needs the default engine and clock; leave out "
                    "--engine and --clock",
                    options->path);
    vm->pc = pc_create(kernel, options->path, options->arguments, error);
    return vm->pc != NULL;
}

static bool start_program(struct vm *vm, GError **error)
{
    vm->options.kernel.at_own_addresses = vm->options.speculation.engine.kind == ENGINE_NATIVE;
    vm->kernel = kernel_create(vm->options.kernel);
    vm->kernel->program_ends = on_program_end;
    vm->kernel->context = vm;
    bool loaded = load_program(vm, error);
    if (vm->kernel->host.failure) {
        g_clear_error(error);
        return fail(error, STATUS_FAILED, "%s", vm->kernel->host.failure->message);
    }
    if (!loaded)
        return false;
    g_strlcpy(vm->program_hash, vm->kernel->first_space->hash, sizeof vm->program_hash);
    const struct runner *runner = resolve_at(vm, error) && load_trained_model(vm, error)
                                      ? runner_for(vm, vm->kernel->first_space, error)
                                      : NULL;
    if (runner && vm->pc)
        pc_attach(vm->pc, runner->engine);
    return runner && start_tracer(vm, runner, error);
}

struct vm *vm_create(const struct vm_options *options, GError **error)
{
    struct vm *vm = g_new0(struct vm, 1);
    vm->options = *options;
    vm->runners = g_ptr_array_new_with_free_func(g_free);
    vm->findings.loops = options->lists_loops ? json_array() : NULL;
    if (recording_begin(vm, error) && start_program(vm, error))
        return vm;
    vm_destroy(vm);
    return NULL;
}

void vm_destroy(struct vm *vm)
{
    vm->has_ended = true;
    if (vm->pc)
        pc_destroy(vm->pc);
    if (vm->kernel)
        kernel_destroy(vm->kernel);
    recording_release(vm);
    output_abandon(vm->trace_file);
    trained_model_destroy(vm->trained);
    json_decref(vm->findings.loops);
    g_ptr_array_unref(vm->runners);
    g_free(vm->fault_text);
    g_free(vm);
}

void vm_interrupt(struct vm *vm, int signal)
{
    vm->kernel->host.signal = signal;
    if (vm->engine)
        engine_interrupt(vm->engine);
}

/* How many instructions may run or be skipped before something else is due. */
static uint64_t horizon_of(const struct vm *vm)
{
    const uint64_t limit = vm->options.max_instructions;
    const uint64_t horizon = vm->pc ? pc_horizon(vm->pc) : kernel_horizon(vm->kernel);
    return limit == UNLIMITED ? horizon : MIN(horizon, limit - vm->kernel->instructions);
}

static struct instruction current_instruction(const struct runner *runner)
{
    return code_block(engine_code(runner->engine), runner->space->state.registers.rip)
        ->instructions[0];
}

static void run_system_instruction(struct vm *vm, const struct runner *runner)
{
    const struct instruction instruction = current_instruction(runner);
    struct tracer *tracer = vm_tracer_of(vm, runner);
    kernel_count(vm->kernel, runner->space, 1);
    vm->has_called_kernel = true;
    if (vm->pc)
        pc_run_system_instruction(vm->pc, &instruction);
    else
        kernel_run_system_instruction(vm->kernel, &instruction);
    if (tracer)
        tracer_note_system(tracer, &instruction);
}

static void raise_fault(struct vm *vm, const struct runner *runner, const struct stop *stop)
{
    const struct instruction instruction = current_instruction(runner);
    const struct fault fault = {stop->signal, stop->code, stop->fault_address};
    const bool was_running = vm->kernel->first_end.how == STILL_RUNNING;
    if (vm->pc) {
        pc_fault(vm->pc, &instruction, fault);
        return;
    }
    const bool fatal = kernel_fault(vm->kernel, &instruction, fault);
    const bool ends_first = was_running && vm->kernel->first_end.how != STILL_RUNNING;
    g_autofree char *text = ends_first || (fatal && instruction.unsupported)
                                ? outcome_describe_fault(&instruction, stop, !vm->has_called_kernel)
                                : NULL;
    if (ends_first)
        vm->fault_text = g_steal_pointer(&text);
    else if (text)
        (void)fprintf(stderr, "ascvm: a child process was killed%s\n", text);
}

static bool run_piece(struct vm *vm, struct runner *runner, GError **error)
{
    vm->engine = runner->engine;
    if (vm->kernel->host.signal != 0 && vm->kernel->signal_at == NEVER)
        engine_interrupt(runner->engine);
    const struct driver *driver = &vm->options.driver;
    const struct stop stop =
        driver->advance ? driver->advance(driver->context, vm, runner, horizon_of(vm), error)
                        : vm_advance(vm, runner, horizon_of(vm), false);
    if (*error || !vm_check_speculation(vm, runner, error))
        return false;
    if (vm->tracer && tracer_is_done(vm->tracer) &&
        !tracer_finish(g_steal_pointer(&vm->tracer), error))
        return false;
    if (stop.reason == STOP_FAULT)
        raise_fault(vm, runner, &stop);
    if (stop.reason == STOP_SYSTEM)
        run_system_instruction(vm, runner);
    return true;
}

static struct vm_outcome run_to_end(struct vm *vm)
{
    struct kernel *kernel = vm->kernel;
    g_autoptr(GError) error = NULL;
    for (struct space *space = NULL; (space = vm->pc ? pc_next(vm->pc) : kernel_next(kernel));) {
        if (kernel->instructions >= vm->options.max_instructions)
            return outcome_of_instruction_limit(vm);
        struct runner *runner = runner_for(vm, space, &error);
        if (!runner || !run_piece(vm, runner, &error))
            return outcome_of_failure(error);
    }
    return kernel->host.failure ? outcome_of_failure(kernel->host.failure) : outcome_of_end(vm);
}

struct vm_outcome vm_run(struct vm *vm)
{
    struct vm_outcome outcome = run_to_end(vm);
    g_autoptr(GError) error = NULL;
    for (guint i = 0; i < vm->runners->len; i++)
        end_program(vm, vm->runners->pdata[i]);
    vm->has_ended = true;
    if (vm->tracer)
        tracer_finish(g_steal_pointer(&vm->tracer), &error);
    recording_end(vm, &outcome, error ? NULL : &error);
    if (vm->trace_file)
        output_commit(g_steal_pointer(&vm->trace_file), error ? NULL : &error);
    if (!error || outcome.stop == VM_FAILED)
        return outcome;
    g_free(outcome.message);
    return outcome_of_failure(error);
}
