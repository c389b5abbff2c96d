#include "vm/manifest.h"

#include <inttypes.h>
#include <string.h>

const char *const engine_names[] = {"unicorn", "native", NULL};
const char *const cpu_names[] = {"x86-64-v2", "x86-64-v3", NULL};
const char *const clock_names[] = {"virtual", "host", NULL};
const char *const trace_level_names[] = {"loop", "block", "instruction", NULL};

json_t *text_to_json(const char *text)
{
    g_autofree char *escaped = g_uri_escape_string(
        text,
        G_URI_RESERVED_CHARS_GENERIC_DELIMITERS G_URI_RESERVED_CHARS_SUBCOMPONENT_DELIMITERS
        " \"<>\\^`{|}\t\n",
        true);
    return json_string(escaped);
}

static json_t *list_to_json(char *const *list)
{
    json_t *array = json_array();
    for (; list && *list; list++)
        json_array_append_new(array, text_to_json(*list));
    return array;
}

/* JSON's integers have a sign. */
static json_t *number_to_json(uint64_t number)
{
    return number <= INT64_MAX ? json_integer((json_int_t)number)
                               : json_sprintf("%" PRIu64, number);
}

static json_t *limit_to_json(uint64_t limit)
{
    return limit == UNLIMITED ? json_null() : number_to_json(limit);
}

json_t *manifest_create(const struct vm_options *options)
{
    const bool *closed = options->kernel.closed_streams;
    return json_pack(
        "{ss so so so ss ss so ss sb so so so s[bbb]}", "ascvm", ASCVM_VERSION, "program",
        text_to_json(options->path ? options->path : ""), "arguments",
        list_to_json(options->arguments), "environment", list_to_json(options->environment),
        "engine", engine_names[options->speculation.engine.kind], "cpu",
        cpu_names[options->speculation.engine.model], "seed", number_to_json(options->kernel.seed),
        "clock", clock_names[options->kernel.host_clock], "freestanding", options->freestanding,
        "stack_size", number_to_json(options->kernel.stack_bytes), "memory_limit",
        limit_to_json(options->kernel.memory_limit), "max_instructions",
        limit_to_json(options->max_instructions), "closed_streams", closed[0], closed[1],
        closed[2]);
}

static char *text_from(const json_t *json)
{
    return json_is_string(json) ? g_uri_unescape_string(json_string_value(json), NULL) : NULL;
}

static bool list_from(const json_t *array, char ***list)
{
    *list = g_new0(char *, json_array_size(array) + 1);
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!((*list)[i] = text_from(json_array_get(array, i))))
            return false;
    return json_is_array(array);
}

static uint64_t number_from(const json_t *json)
{
    return json_is_string(json) ? g_ascii_strtoull(json_string_value(json), NULL, 10)
           : json_is_null(json) ? UNLIMITED
                                : (uint64_t)json_integer_value(json);
}

static bool choice_from(const json_t *json, const char *const *names, unsigned *index)
{
    for (*index = 0; names[*index]; ++*index)
        if (g_strcmp0(json_string_value(json), names[*index]) == 0)
            return true;
    return false;
}

bool manifest_restore(const struct container *recording, struct vm_options *options, GError **error)
{
    const json_t *manifest = recording->manifest;
    struct engine_config *engine = &options->speculation.engine;
    options->path = text_from(json_object_get(manifest, "program"));
    options->kernel.seed = number_from(json_object_get(manifest, "seed"));
    options->kernel.memory_limit = number_from(json_object_get(manifest, "memory_limit"));
    options->max_instructions = number_from(json_object_get(manifest, "max_instructions"));
    for (size_t i = 0; i < G_N_ELEMENTS(options->kernel.closed_streams); i++)
        options->kernel.closed_streams[i] =
            json_is_true(json_array_get(json_object_get(manifest, "closed_streams"), i));
    options->kernel.stack_bytes = number_from(json_object_get(manifest, "stack_size"));
    options->kernel.host_clock =
        g_strcmp0(json_string_value(json_object_get(manifest, "clock")), clock_names[true]) == 0;
    options->freestanding = json_is_true(json_object_get(manifest, "freestanding"));
    return (options->path &&
            list_from(json_object_get(manifest, "arguments"), &options->arguments) &&
            list_from(json_object_get(manifest, "environment"), &options->environment) &&
            choice_from(json_object_get(manifest, "engine"), engine_names,
                        (unsigned *)&engine->kind) &&
            choice_from(json_object_get(manifest, "cpu"), cpu_names, (unsigned *)&engine->model)) ||
           container_damaged(recording, 0, "its manifest is incomplete", error);
}

static json_t *unknown_syscalls(const struct kernel *kernel)
{
    json_t *counts = json_object();
    for (size_t number = 0; number <= BEYOND_ALL_SYSCALLS; number++) {
        size_t count = GPOINTER_TO_SIZE(
            g_hash_table_lookup(kernel->unknown_syscalls, GSIZE_TO_POINTER(number)));
        if (count > 0) {
            g_autofree char *name = syscall_name(number);
            json_object_set_new(counts, name, json_integer((json_int_t)count));
        }
    }
    return counts;
}

json_t *run_summary(const struct vm_options *options, const struct vm *vm,
                    const struct vm_outcome *outcome)
{
    static const char *const stops[] = {[VM_EXITED] = "exit",
                                        [VM_SIGNALLED] = "signal",
                                        [VM_INSTRUCTION_LIMIT] = "instruction-limit",
                                        [VM_MEMORY_LIMIT] = "memory-limit",
                                        [VM_DEADLOCK] = "deadlock",
                                        [VM_INTERRUPTED] = "interrupted",
                                        [VM_FAILED] = "error"};
    char hash[STATE_HASH_DIGITS + 1] = "";
    if (vm)
        state_hash(&vm->kernel->first_space->state, hash);
    return json_pack("{ss ss si sI ss so sb}", "engine",
                     engine_names[options->speculation.engine.kind], "stop", stops[outcome->stop],
                     "exit_status", outcome->exit_status, "instructions",
                     (json_int_t)(vm ? vm->kernel->instructions : 0), "state_hash", hash,
                     "unknown_syscalls", vm ? unknown_syscalls(vm->kernel) : json_object(),
                     "depends_on_timing", vm && vm->kernel->depends_on_timing);
}
