/* tools/run.c - runs a program or replays a recording. */
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/message.h"
#include "tools/options.h"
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

/* These end the run in good order, so that the statistics are still written. */
static void catch_termination(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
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

static struct vm *start(struct options *options, struct container **recording, GError **error)
{
    if (options->command == COMMAND_REPLAY)
        *recording = container_open(options->arguments[0], CONTAINER_RECORDING, error);
    bool known = options->command == COMMAND_REPLAY
                     ? *recording && options_take_recording(options, *recording, error)
                     : options_find_program(options, error);
    options_settle_costs(options);
    options->vm.kernel.hashes_inputs = options->stats_path != NULL;
    return known ? vm_create(&options->vm, error) : NULL;
}

static int run(struct options *options)
{
    uint64_t start_time = host_nanoseconds();
    g_autoptr(GError) error = NULL;
    struct container *recording = NULL;
    /* Opened before the run, so that a bad path costs nothing. */
    struct output *stats_file =
        options->stats_path ? output_open(options->stats_path, &error) : NULL;
    if (error)
        return report_error(error);

    struct vm *vm = start(options, &recording, &error);
    running_vm = vm;
    catch_termination();
    struct vm_outcome outcome =
        vm ? vm_run(vm) : (struct vm_outcome){VM_FAILED, error->code, g_strdup(error->message)};
    running_vm = NULL;
    g_clear_error(&error);
    if (outcome.message)
        say("%s", outcome.message);
    g_free(outcome.message);

    if (stats_file || (options->summary && vm)) {
        g_autoptr(json_t) stats = stats_create(&options->vm, vm, &outcome,
                                               (double)(host_nanoseconds() - start_time) / 1e9);
        if (options->summary && vm)
            stats_print_summary(stats);
        if (stats_file &&
            !output_commit_json(stats_file, stats, JSON_INDENT(2) | JSON_REAL_PRECISION(6), &error))
            outcome.exit_status = report_error(error);
    }
    if (vm)
        vm_destroy(vm);
    if (recording)
        container_close(recording);
    /* A shell stops its script only if its child really died of the signal. */
    if (outcome.stop == VM_INTERRUPTED && !error) {
        sigaction(outcome.exit_status - STATUS_SIGNAL_BASE,
                  &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        (void)raise(outcome.exit_status - STATUS_SIGNAL_BASE);
    }
    return outcome.exit_status;
}

int run_command(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    struct options options;
    int status = 0;
    if (!options_parse(&options, argc, argv, &error)) {
        status = report_error(error);
    } else if (options.command == COMMAND_HELP) {
        options_print_help();
    } else if (options.command == COMMAND_VERSION) {
        printf("ascvm %s\n", ASCVM_VERSION);
    } else {
        plug_closed_streams(options.vm.kernel.closed_streams);
        status = run(&options);
    }
    options_free(&options);
    return status;
}
