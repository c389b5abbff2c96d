#include "vm/recording.h"

#include "state/failure.h"
#include "vm/linux/recorder.h"
#include "vm/linux/replayer.h"
#include "vm/manifest.h"

#include <stdio.h>
#include <string.h>

enum { RECORDING_FORMAT = 2 };

/* The copy that a replay makes keeps its original's format, so the container's cannot tell. */
static json_int_t format_of(const struct container *recording)
{
    const json_t *format = json_object_get(recording->manifest, "format");
    return format ? json_integer_value(format) : 1;
}

static bool open_replay(struct vm_options *options, GError **error)
{
    const struct container *recording = options->replay;
    struct kernel_options *kernel = &options->kernel;
    if (format_of(recording) < 1 || format_of(recording) > RECORDING_FORMAT)
        return container_damaged(recording, 0, "its format is unknown", error);
    kernel->released = format_of(recording) == 1;
    /* Its undefined flags and NaNs are Unicorn's, and a worker's would be the processor's. */
    struct engine_config *engine = &options->speculation.engine;
    engine->unicorn_quirks =
        kernel->released && engine->kind == ENGINE_UNICORN &&
        g_strcmp0(json_string_value(json_object_get(recording->manifest, "engine")),
                  engine_names[ENGINE_UNICORN]) == 0;
    if (engine->unicorn_quirks && !options->plain &&
        (options->speculation.simulates || speculation_is_patient(&options->speculation)))
        (void)fprintf(stderr,
                      "ascvm: warning: a recording of format 1 by the default engine is replayed "
                      "as with --plain; record the program again to speculate on it\n");
    options->plain |= engine->unicorn_quirks;
    kernel->replay = log_reader_create(recording, error);
    kernel->symbols = kernel->replay ? container_symbols(recording, error) : NULL;
    return kernel->symbols != NULL;
}

bool recording_begin(struct vm *vm, GError **error)
{
    struct vm_options *options = &vm->options;
    if (options->replay && !open_replay(options, error))
        return false;
    if (!options->record_path)
        return true;
    g_autoptr(json_t) manifest = manifest_create(options);
    json_object_set_new(
        manifest, "format",
        json_integer(options->replay ? format_of(options->replay) : RECORDING_FORMAT));
    struct container_writer *container =
        container_create(options->record_path, CONTAINER_RECORDING, manifest, error);
    vm->recording = container ? log_writer_create(container) : NULL;
    options->kernel.hashes_inputs = true;
    return container != NULL;
}

/* A freestanding program has no kernel. What it takes from the host is recorded instead. */
static bool attach_replay(struct kernel *kernel, const struct container *recording)
{
    const struct answer_from_host *first = log_peek(kernel->options.replay);
    const char *input_hash = json_string_value(json_object_get(recording->summary, "input_hash"));
    kernel->host.replay = kernel->options.replay;
    if (first && first->question.call < EFFECT_STOP)
        return true;
    g_strlcpy(kernel->recorded_input_hash, input_hash ? input_hash : "",
              sizeof kernel->recorded_input_hash);
    kernel->replayer = replayer_create(kernel, kernel->options.replay, !recording->summary);
    return false;
}

bool recording_attach(struct vm *vm)
{
    const struct vm_options *options = &vm->options;
    struct kernel *kernel = vm->kernel;
    if (options->replay && !options->kernel.released)
        return attach_replay(kernel, options->replay);
    const bool is_freestanding = options->freestanding || pc_recognizes(kernel, options->path);
    /* A replay does not look at the program to find that out. */
    if (kernel->host.inputs && !options->replay && is_freestanding)
        XXH3_128bits_reset(kernel->host.inputs);
    if (vm->recording && !options->replay && is_freestanding)
        kernel->host.recording = vm->recording;
    else if (vm->recording && !options->replay)
        kernel->recorder = recorder_create(kernel, vm->recording);
    return is_freestanding;
}

static bool agree(const json_t *recorded, const json_t *replayed, const char *key)
{
    return json_equal(json_object_get(recorded, key), json_object_get(replayed, key));
}

static bool check_replay(const struct vm *vm, const struct vm_outcome *outcome,
                         const json_t *replayed, GError **error)
{
    static const char *const keys[] = {"instructions", "stop", "exit_status", "state_hash"};
    const struct container *recording = vm->options.replay;
    const json_t *recorded = recording->summary;
    bool cut_short =
        outcome->own_signal != 0 || outcome->stop == VM_FAILED ||
        (outcome->stop == VM_INSTRUCTION_LIMIT && !agree(recorded, replayed, "stop")) ||
        (outcome->stop == VM_INSTRUCTION_LIMIT && !agree(recorded, replayed, "instructions"));
    if (cut_short)
        return true;
    if (!recorded)
        return fail(error, STATUS_FAILED,
                    "%s is truncated at byte %" G_GUINT64_FORMAT
                    ", so the end of the replay cannot be checked; copy it again",
                    recording->path, recording->size);
    /* The engines' states may differ where no program can see it. */
    for (size_t i = 0; i < G_N_ELEMENTS(keys) - !agree(recorded, replayed, "engine"); i++) {
        if (agree(recorded, replayed, keys[i]))
            continue;
        g_autofree char *was = json_dumps(json_object_get(recorded, keys[i]), JSON_ENCODE_ANY);
        g_autofree char *is = json_dumps(json_object_get(replayed, keys[i]), JSON_ENCODE_ANY);
        return fail(error, STATUS_FAILED,
                    "the replay diverged from the recording by its end, after %" G_GUINT64_FORMAT
                    " instructions: %s is %s, and was %s",
                    vm->kernel->instructions, keys[i], is, was ? was : "missing");
    }
    return true;
}

bool recording_end(struct vm *vm, const struct vm_outcome *outcome, GError **error)
{
    struct log_writer *log = g_steal_pointer(&vm->recording);
    if (!log && !vm->options.replay)
        return true;
    g_autoptr(json_t) summary = run_summary(&vm->options, vm, outcome);
    char input_hash[STATE_HASH_DIGITS + 1];
    kernel_input_hash(vm->kernel, input_hash);
    json_object_set_new(summary, "input_hash", json_string(input_hash));
    vm->kernel->host.recording = NULL;
    recorder_destroy(g_steal_pointer(&vm->kernel->recorder));
    if (log && vm->options.replay)
        log_copy(log, vm->options.replay);
    if (log &&
        !log_writer_finish(log, symbols_tables(vm->kernel->first_space->symbols), summary, error))
        return false;
    return !vm->options.replay || check_replay(vm, outcome, summary, error);
}

void recording_release(struct vm *vm)
{
    if (vm->recording)
        log_writer_abandon(vm->recording);
    if (vm->options.kernel.replay)
        log_reader_destroy(vm->options.kernel.replay);
    json_decref(vm->options.kernel.symbols);
}
