#include "vm/recording.h"

#include "state/failure.h"
#include "vm/manifest.h"

#include <string.h>

bool recording_begin(struct vm_options *options, GError **error)
{
    struct kernel_options *kernel = &options->kernel;
    if (options->replay) {
        kernel->released = options->speculation.engine.unicorn_quirks = true;
        kernel->replay = log_reader_create(options->replay, error);
        kernel->symbols = kernel->replay ? container_symbols(options->replay, error) : NULL;
        if (!kernel->symbols)
            return false;
    }
    if (!options->record_path)
        return true;
    g_autoptr(json_t) manifest = manifest_create(options);
    struct container_writer *container =
        container_create(options->record_path, CONTAINER_RECORDING, manifest, error);
    kernel->recording = container ? log_writer_create(container) : NULL;
    return container != NULL;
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
    struct log_writer *log = g_steal_pointer(&vm->options.kernel.recording);
    if (!log && !vm->options.replay)
        return true;
    g_autoptr(json_t) summary = run_summary(&vm->options, vm, outcome);
    vm->kernel->host.recording = NULL;
    if (log &&
        !log_writer_finish(log, symbols_tables(vm->kernel->first_space->symbols), summary, error))
        return false;
    return !vm->options.replay || check_replay(vm, outcome, summary, error);
}

void recording_release(struct vm_options *options)
{
    if (options->kernel.recording)
        log_writer_abandon(options->kernel.recording);
    if (options->kernel.replay)
        log_reader_destroy(options->kernel.replay);
    json_decref(options->kernel.symbols);
}
