#include "vm/vm.h"

#include "state/failure.h"
#include "vm/code/listing.h"
#include "vm/manifest.h"
#include "vm/recording.h"

#include <inttypes.h>
#include <string.h>

static bool resolve_at(struct vm *vm, GError **error)
{
    const char *at = vm->options.at;
    vm->options.speculation.at = at ? names_find(symbols_names(vm->task->process->symbols), at) : 0;
    return !at || vm->options.speculation.at != 0 ||
           fail(error, STATUS_FAILED,
                "--at: the program has no symbol '%s'; give a hexadecimal address, as --stats "
                "lists them",
                at);
}

static bool load_preset(struct vm *vm, GError **error)
{
    const char *path = vm->options.model_path;
    if (!path)
        return true;
    vm->options.speculation.preset = vm->preset = preset_load(path, error);
    return vm->preset && preset_fits(vm->preset, path, vm->task->process->hash, error);
}

static bool start_tracer(struct vm *vm, GError **error)
{
    const struct vm_options *options = &vm->options;
    struct container_writer *container = NULL;
    if (options->trace_path) {
        g_autoptr(json_t) manifest = manifest_create(options);
        json_object_update_new(manifest,
                               json_pack("{ss ss}", "program_hash", vm->task->process->hash,
                                         "level", trace_level_names[options->trace.level]));
        container = container_create(options->trace_path, CONTAINER_TRACE, manifest, error);
        if (!container)
            return false;
    }
    if (container || options->tracked)
        vm->tracer =
            tracer_create(container, options->trace, &options->speculation, vm->task, vm->engine);
    return true;
}

static bool start_program(struct vm *vm, GError **error)
{
    const struct vm_options *options = &vm->options;
    vm->kernel = kernel_create(options->kernel);
    vm->memory = memory_create(options->speculation.engine.kind == ENGINE_NATIVE, error);
    if (vm->memory)
        vm->task = task_start(vm->kernel, vm->memory, options->path, options->arguments,
                              options->environment, error);
    if (vm->kernel->host.divergence) {
        g_clear_error(error);
        return fail(error, STATUS_FAILED, "%s", vm->kernel->host.divergence->message);
    }
    if (vm->task && resolve_at(vm, error) && load_preset(vm, error))
        vm->engine = engine_create(&vm->task->state, options->speculation.engine, error);
    return vm->engine != NULL;
}

struct vm *vm_create(const struct vm_options *options, GError **error)
{
    struct vm *vm = g_new0(struct vm, 1);
    vm->options = *options;
    if (recording_begin(&vm->options, error) && start_program(vm, error) && start_tracer(vm, error))
        return vm;
    vm_destroy(vm);
    return NULL;
}

void vm_destroy(struct vm *vm)
{
    if (vm->speculator)
        speculator_destroy(vm->speculator);
    if (vm->engine)
        engine_destroy(vm->engine);
    if (vm->task)
        task_destroy(vm->task);
    if (vm->memory)
        memory_destroy(vm->memory);
    if (vm->kernel)
        kernel_destroy(vm->kernel);
    recording_release(&vm->options);
    preset_destroy(vm->preset);
    g_free(vm);
}

void vm_interrupt(struct vm *vm, int signal)
{
    vm->kernel->host.stop_signal = signal;
    engine_interrupt(vm->engine);
}

static const struct instruction *current_instruction(const struct vm *vm)
{
    return &code_block(engine_code(vm->engine), vm->task->state.registers.rip)->instructions[0];
}

static void describe_place(const struct vm *vm, GString *message)
{
    guest_addr rip = vm->task->state.registers.rip;
    g_autofree char *symbol = names_describe(symbols_names(vm->task->process->symbols), rip);
    g_string_append_printf(message, " at 0x%" PRIx64, rip);
    if (*symbol)
        g_string_append_printf(message, " (%s)", symbol);
    g_string_append_printf(message, " after %" PRIu64 " instructions", vm->kernel->instructions);
}

static void describe_fault(const struct vm *vm, const struct stop *fault, GString *message)
{
    const struct instruction *instruction = current_instruction(vm);
    g_autofree char *listing = listing_of(instruction);
    g_string_append_printf(message, ": %s", listing);
    if (instruction->unsupported)
        g_string_append(
            message,
            "; ascvm does not run this instruction, so build the program for x86-64-v3 or lower");
    else if ((fault->signal == SIGSEGV || fault->signal == SIGBUS) &&
             instruction->kind != KIND_FAULT)
        g_string_append_printf(message, ", accessing 0x%" PRIx64, fault->fault_address);
}

/* `fault` is NULL for a signal that was sent. */
static struct vm_outcome killed(const struct vm *vm, int signal, const struct stop *fault)
{
    struct vm_outcome outcome = {VM_SIGNALLED, STATUS_SIGNAL_BASE + signal, NULL};
    bool has_handler = vm->task->process->actions[signal - 1].handler > 1;
    /* Like a shell, ascvm says nothing of a closed pipe. */
    if (signal == SIGPIPE && !has_handler)
        return outcome;
    GString *message = g_string_new("the program was killed by ");
    if (sigabbrev_np(signal))
        g_string_append_printf(message, "SIG%s", sigabbrev_np(signal));
    else
        g_string_append_printf(message, "signal %d", signal);
    describe_place(vm, message);
    if (fault)
        describe_fault(vm, fault, message);
    if (has_handler)
        g_string_append(message, "; ascvm does not run signal handlers");
    outcome.message = g_string_free(message, false);
    return outcome;
}

static struct vm_outcome limited(const struct vm *vm, enum vm_stop stop, const char *option)
{
    GString *message = g_string_new(NULL);
    g_string_printf(message, "the program reached %s", option);
    describe_place(vm, message);
    g_string_append(message, "; raise the limit to go further");
    return (struct vm_outcome){stop, STATUS_LIMIT, g_string_free(message, false)};
}

static uint64_t instructions_left(const struct vm *vm)
{
    uint64_t limit = vm->options.max_instructions;
    return limit == UNLIMITED ? UNLIMITED : limit - vm->kernel->instructions;
}

static struct stop run_engine(struct vm *vm)
{
    uint64_t *instructions = &vm->kernel->instructions;
    if (!vm->speculator && !vm->tracer && !vm->options.plain)
        vm->speculator = speculator_create(&vm->options.speculation, &vm->task->state, vm->engine);
    struct run_limits limits = vm->speculator
                                   ? speculator_before_run(vm->speculator, *instructions)
                                   : (struct run_limits){UNLIMITED, UNLIMITED, UNLIMITED};
    limits.exact = instructions_left(vm);
    struct stop stop =
        vm->tracer ? tracer_run(vm->tracer, limits.exact) : engine_run(vm->engine, limits);
    *instructions += stop.instructions;
    if (vm->speculator) {
        /* Only a state that is free to run on may be fast-forwarded. */
        uint64_t left = stop.reason < STOP_INTERRUPT ? instructions_left(vm) : 0;
        *instructions += speculator_after_run(vm->speculator, &stop, *instructions,
                                              left - MIN(left, EXACT_MARGIN));
    }
    return stop;
}

static void run_system_instruction(struct vm *vm)
{
    struct instruction instruction = *current_instruction(vm);
    vm->kernel->instructions++;
    task_run_system_instruction(vm->task, &instruction);
    if (vm->tracer)
        tracer_note_system(vm->tracer, &instruction);
}

static struct vm_outcome failed(const GError *error)
{
    return (struct vm_outcome){VM_FAILED, error->code, g_strdup(error->message)};
}

static struct vm_outcome run_to_end(struct vm *vm)
{
    const struct process *process = vm->task->process;
    const struct host *host = &vm->kernel->host;
    g_autoptr(GError) error = NULL;
    while (process->ending == STILL_RUNNING) {
        struct stop stop = run_engine(vm);
        const GError *failure = vm->speculator ? speculator_failure(vm->speculator) : NULL;
        if (host->stop_signal != 0)
            return (struct vm_outcome){VM_INTERRUPTED, STATUS_SIGNAL_BASE + host->stop_signal,
                                       NULL};
        if (failure)
            return failed(failure);
        if (vm->tracer && tracer_is_done(vm->tracer) &&
            !tracer_finish(g_steal_pointer(&vm->tracer), &error))
            return failed(error);
        if (stop.reason == STOP_FAULT)
            return killed(vm, stop.signal, &stop);
        if (stop.reason == STOP_EXACT)
            return limited(vm, VM_INSTRUCTION_LIMIT, "--max-instructions");
        if (stop.reason == STOP_SYSTEM)
            run_system_instruction(vm);
        if (host->divergence)
            return failed(host->divergence);
    }
    if (process->ending == ENDED_BY_MEMORY_LIMIT)
        return limited(vm, VM_MEMORY_LIMIT, "--memory-limit");
    return process->ending == ENDED_BY_SIGNAL
               ? killed(vm, process->ending_code, NULL)
               : (struct vm_outcome){VM_EXITED, process->ending_code, NULL};
}

struct vm_outcome vm_run(struct vm *vm)
{
    struct vm_outcome outcome = run_to_end(vm);
    g_autoptr(GError) error = NULL;
    if (vm->tracer)
        tracer_finish(g_steal_pointer(&vm->tracer), &error);
    recording_end(vm, &outcome, error ? NULL : &error);
    if (!error || outcome.stop == VM_FAILED)
        return outcome;
    g_free(outcome.message);
    return failed(error);
}
