/* tools/commands/run.c - runs a program or replays a recording. */
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/extension.h"
#include "tools/message.h"
#include "tools/options/table.h"
#include "tools/stats.h"
#include "traces/output.h"
#include "vm/speculate/clock.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A signal handler has no other way to find the run. */
static struct vm *volatile running_vm;

static void on_termination(int signal)
{
    if (running_vm)
        vm_interrupt(running_vm, signal);
}

/* These go to the guest. If they end it, the statistics are still written. */
static void catch_termination(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++) {
        struct sigaction old;
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(signals[i],
                      &(struct sigaction){.sa_handler = on_termination, .sa_flags = SA_ONSTACK},
                      NULL);
    }
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

/* A closed stream's number would otherwise go to one of ascvm's own files. */
static void plug_closed_streams(bool closed[3])
{
    for (int stream = 0; stream < 3; stream++)
        closed[stream] = fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) == stream;
}

/* The linker gathers the registered ones. */
extern const struct extension first_extension[] __asm__("__start_extensions") __attribute__((weak));
extern const struct extension end_of_extensions[] __asm__("__stop_extensions")
    __attribute__((weak));

enum { MAX_EXTENSIONS = 8, SLOW_RUN_SECONDS = 3 };

static struct vm *create_extended(struct options *options, void **objects, GError **error)
{
    const ptrdiff_t count = end_of_extensions - first_extension;
    g_assert(count <= MAX_EXTENSIONS);
    for (ptrdiff_t i = 0; i < count && !*error; i++) {
        objects[i] = first_extension[i].open(options, error);
        options->vm.lists_loops |= objects[i] != NULL;
    }
    struct vm *vm = *error ? NULL : vm_create(&options->vm, error);
    for (ptrdiff_t i = 0; i < count && vm; i++)
        if (objects[i] && first_extension[i].start &&
            !first_extension[i].start(objects[i], vm, error))
            vm_destroy(g_steal_pointer(&vm));
    return vm;
}

/* Keeps the first error. */
static void close_extensions(void **objects, struct vm *vm, json_t *stats, GError **error)
{
    for (ptrdiff_t i = 0; i < end_of_extensions - first_extension; i++)
        if (objects[i] && first_extension[i].close)
            first_extension[i].close(objects[i], vm, stats, *error ? NULL : error);
}

static struct vm *start(struct options *options, struct container **recording, void **objects,
                        GError **error)
{
    if (options->command == COMMAND_REPLAY)
        *recording = container_open(options->arguments[0], CONTAINER_RECORDING, error);
    bool known = options->command == COMMAND_REPLAY
                     ? *recording && options_take_recording(options, *recording, error)
                     : options_find_program(options, error);
    return known ? create_extended(options, objects, error) : NULL;
}

/* Under gdb or --watch the time is the user's own. */
static void suggest_native_engine(const struct options *options, const struct vm *vm,
                                  double seconds)
{
    if (seconds > SLOW_RUN_SECONDS && !options->engine_is_chosen && !vm->pc &&
        options->vm.speculation.engine.kind != ENGINE_NATIVE && !options->gdb_socket &&
        !options->watch && (options->summary || isatty(STDERR_FILENO)))
        say("this took %.0f s in the default engine; --engine native is faster, "
            "and " ENGINE_VARIABLE "=native makes it the default",
            seconds);
}

static struct run_result run(struct options *options, bool wants_stats)
{
    uint64_t start_time = host_nanoseconds();
    g_autoptr(GError) error = NULL;
    struct container *recording = NULL;
    /* Opened before the run, so that a bad path costs nothing. */
    struct output *stats_file =
        options->stats_path ? output_open(options->stats_path, OUTPUT_STATISTICS, &error) : NULL;
    if (error)
        return (struct run_result){.status = report_error(error)};

    options->vm.kernel.hashes_inputs = wants_stats || stats_file;
    options->vm.lists_loops = wants_stats || stats_file || options->summary;
    void *objects[MAX_EXTENSIONS] = {NULL};
    struct vm *vm = start(options, &recording, objects, &error);
    running_vm = vm;
    catch_termination();
    struct vm_outcome outcome =
        vm ? vm_run(vm) : (struct vm_outcome){VM_FAILED, error->code, g_strdup(error->message), 0};
    running_vm = NULL;
    g_clear_error(&error);
    const double seconds = (double)(host_nanoseconds() - start_time) / 1e9;
    json_t *stats =
        options->vm.lists_loops ? stats_create(&options->vm, vm, &outcome, seconds) : NULL;
    close_extensions(objects, vm, stats, &error);
    if (outcome.message)
        say("%s", outcome.message);
    g_free(outcome.message);
    if (options->summary && vm)
        stats_print_summary(stats);
    if (vm && outcome.stop != VM_FAILED)
        suggest_native_engine(options, vm, seconds);
    if (stats_file)
        output_commit_json(stats_file, stats, STATS_JSON_FLAGS, error ? NULL : &error);
    if (error)
        outcome.exit_status = report_error(error);
    if (vm)
        vm_destroy(vm);
    if (recording)
        container_close(recording);
    return (struct run_result){outcome.exit_status, error ? 0 : outcome.own_signal, stats};
}

static int print_information(const struct options *options)
{
    g_autoptr(GError) error = NULL;
    end_on_closed_pipe();
    if (options->command == COMMAND_HELP) {
        option_print_help();
    } else if (options->command == COMMAND_TUNING) {
        option_print_tuning();
    } else if (options->command == COMMAND_VERSION) {
        printf("ascvm %s\n", ASCVM_VERSION);
    } else {
        g_auto(GStrv) names = kernel_syscall_names();
        for (char **name = names; *name; name++)
            puts(*name);
    }
    return flush_output(&error) ? 0 : report_error(error);
}

struct run_result run_command_line(int argc, char **argv, bool wants_stats)
{
    g_autoptr(GError) error = NULL;
    struct options options;
    struct run_result result = {0};
    if (!options_parse(&options, argc, argv, &error)) {
        result.status = report_error(error);
    } else if (options.command >= COMMAND_HELP) {
        result.status = print_information(&options);
    } else {
        plug_closed_streams(options.vm.kernel.closed_streams);
        result = run(&options, wants_stats);
    }
    options_free(&options);
    return result;
}

int run_command(int argc, char **argv)
{
    const struct run_result result = run_command_line(argc, argv, false);
    json_decref(result.stats);
    /* A shell stops its script only if its child really died of the signal. */
    if (result.own_signal != 0) {
        sigaction(result.own_signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        (void)raise(result.own_signal);
    }
    return result.status;
}
