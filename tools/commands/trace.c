/* tools/commands/trace.c - `ascvm trace`, with its commands that describe a whole trace. */
#include "state/failure.h"
#include "state/progress.h"
#include "tools/commands.h"
#include "tools/json_fields.h"
#include "tools/message.h"
#include "traces/names.h"
#include "traces/playback.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static uint64_t count_at(const json_t *object, const char *key)
{
    return (uint64_t)integer_at(object, key);
}

/* The same for a whole trace and a truncated one, as far as that is known. */
static json_t *describe(struct trace_reader *reader)
{
    const struct container *container = reader->container;
    json_t *info = json_copy(container->manifest);
    trace_seek(reader, 0, NULL, NULL);
    uint64_t first = reader->instruction;
    trace_seek(reader, UINT64_MAX, NULL, NULL);
    json_object_update(info, container->summary);
    json_object_update_new(
        info, json_pack("{sb sI sI sI sI sI}", "complete", container->summary != NULL, "records",
                        (json_int_t)reader->record, "first_instruction", (json_int_t)first,
                        "last_instruction", (json_int_t)reader->instruction, "bytes",
                        (json_int_t)container->size, "chunks", (json_int_t)container->chunks->len));
    return info;
}

static void print_info(const json_t *info, struct names *names)
{
    const json_t *arguments = json_object_get(info, "arguments");
    const json_t *loops = json_object_get(info, "loops");
    g_autoptr(GString) command = g_string_new(text_at(info, "program"));
    for (size_t i = 1; i < json_array_size(arguments); i++)
        g_string_append_printf(command, " %s",
                               json_is_string(json_array_get(arguments, i))
                                   ? json_string_value(json_array_get(arguments, i))
                                   : "");
    print_line("command       %s", command->str);
    print_line("program hash  %s", text_at(info, "program_hash"));
    print_line("made by       ascvm %s, %s engine, %s", text_at(info, "ascvm"),
               text_at(info, "engine"), text_at(info, "cpu"));
    print_line("level         %s", text_at(info, "level"));
    print_line("records       %" PRIu64, count_at(info, "records"));
    print_line("instructions  %" PRIu64 " to %" PRIu64, count_at(info, "first_instruction"),
               count_at(info, "last_instruction"));
    print_line("size          %" PRIu64 " bytes in %" PRIu64 " chunks", count_at(info, "bytes"),
               count_at(info, "chunks"));
    print_line("state hash    %s", json_is_true(json_object_get(info, "complete"))
                                       ? text_at(info, "state_hash")
                                       : "unknown");
    for (size_t i = 0; i < json_array_size(loops); i++) {
        const json_t *loop = json_array_get(loops, i);
        g_autofree char *symbol =
            names_describe(names, g_ascii_strtoull(text_at(loop, "address"), NULL, 16));
        print_line("loop          %s %s: %" PRIu64 " units of period %" PRIu64 ", %" PRIu64
                   " instructions",
                   text_at(loop, "address"), symbol, count_at(loop, "units"),
                   count_at(loop, "period"), count_at(loop, "instructions"));
    }
}

static int info_command(int argc, char **argv)
{
    gboolean as_json = false;
    const GOptionEntry options[] = {{"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print JSON", NULL},
                                    G_OPTION_ENTRY_NULL};
    const struct command_line line = {
        "trace info", "FILE", "Checks a trace's checksums, and says what it holds.", options, 1, 1};
    g_autoptr(GError) error = NULL;
    struct trace_reader *reader =
        command_line_parse(&line, &argc, &argv, &error) ? trace_open(argv[1], &error) : NULL;
    if (!reader)
        return report_error(error);
    struct names *names =
        container_check(reader->container, &error) ? names_load(reader->container, &error) : NULL;
    if (names) {
        g_autoptr(json_t) info = describe(reader);
        if (as_json && json_dumpf(info, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII) == 0)
            putchar('\n');
        else if (!as_json)
            print_info(info, names);
        names_destroy(names);
    }
    return finish_reading(reader, g_steal_pointer(&error));
}

static bool check(struct trace_reader *reader, GError **error)
{
    const json_t *summary = reader->container->summary;
    struct progress progress = progress_start();
    struct playback playback;
    char hash[STATE_HASH_DIGITS + 1];
    if (!playback_open(&playback, reader, error))
        return false;
    for (struct item item; playback_next(&playback, &item);)
        if (reader->cursor.at == reader->cursor.end)
            progress_show(&progress, "applying the changes", trace_progress(reader));
    progress_end(&progress);
    struct state state = playback_state(&playback);
    state_hash(&state, hash);
    playback_close(&playback);
    if (reader->failure)
        return false;
    print_line("%" PRIu64 " records lead to state %s", reader->record, hash);
    if (!summary) {
        g_autofree char *where = describe_truncation(reader);
        return fail(error, STATUS_FAILED, "%s; copy or make it again", where);
    }
    return strcmp(hash, text_at(summary, "state_hash")) == 0 ||
           fail(error, STATUS_FAILED,
                "%s is inconsistent: its run ended in state %s; make it again",
                reader->container->path, text_at(summary, "state_hash"));
}

static int check_command(int argc, char **argv)
{
    const struct command_line line = {
        "trace check",
        "FILE",
        "Applies a trace's changes to its initial state, and compares the result with the run's.",
        NULL,
        1,
        1};
    g_autoptr(GError) error = NULL;
    struct trace_reader *reader =
        command_line_parse(&line, &argc, &argv, &error) ? trace_open(argv[1], &error) : NULL;
    if (!reader)
        return report_error(error);
    check(reader, &error);
    return finish_reading(reader, g_steal_pointer(&error));
}

int trace_command(int argc, char **argv)
{
    static const struct {
        const char *name;
        int (*run)(int argc, char **argv);
        const char *usage;
    } commands[] = {
        {"info", info_command, "info FILE               what it holds"},
        {"check", check_command,
         "check FILE              whether its changes lead to the run's final state"},
        {"dump", dump_command, "dump FILE               its records, with listings and symbols"},
        {"diff", diff_command,
         "diff A B                the first difference; status 1 if there is one"},
        {"export", export_command, "export FILE -o OUT.npz  samples for NumPy; also OUT.csv"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(commands) && argc > 1; i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    if (argc < 2 || (strcmp(argv[1], "--help") != 0 && strcmp(argv[1], "-h") != 0)) {
        say("trace needs one of info, check, dump, diff or export; see `ascvm trace --help`");
        return STATUS_FAILED;
    }
    print_line("Usage: ascvm trace COMMAND ...; each has its own --help");
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        print_line("  %s", commands[i].usage);
    return 0;
}
