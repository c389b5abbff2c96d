/* tools/main.c - the ascvm command. */
#include "state/failure.h"
#include "tools/message.h"
#include "tools/options.h"
#include "tools/stats.h"
#include "vm/speculate/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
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

static char *find_program(const char *name, GError **error)
{
    char *path = strchr(name, '/') ? g_strdup(name) : *name ? g_find_program_in_path(name) : NULL;
    if (!path && g_file_test(name, G_FILE_TEST_IS_REGULAR))
        fail(error, STATUS_NOT_FOUND, "%s was not found on PATH; write ./%s for the file here",
             name, name);
    else if (!path)
        fail(error, STATUS_NOT_FOUND, "%s was not found on PATH; check the name, or give its path",
             name);
    return path;
}

static bool is_same_file(int descriptor, const char *path)
{
    struct stat open_file;
    struct stat named;
    return fstat(descriptor, &open_file) == 0 && stat(path, &named) == 0 &&
           S_ISREG(named.st_mode) && open_file.st_dev == named.st_dev &&
           open_file.st_ino == named.st_ino;
}

static bool cannot_write(const char *path, GError **error)
{
    return fail(error, STATUS_FAILED, "--stats: cannot write %s: %s; choose another file", path,
                g_strerror(errno));
}

/* Opened before the run, so that a bad path costs nothing; emptied only after it. A slip such as
 * `--stats prog args` must not destroy a program. */
static int open_stats(const char *path, GError **error)
{
    char magic[4] = "";
    int existing =
        g_file_test(path, G_FILE_TEST_IS_REGULAR) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bool is_program = existing >= 0 && read(existing, magic, sizeof magic) > 0 &&
                      memcmp(magic, "\177ELF", 4) == 0;
    if (existing >= 0)
        close(existing);
    if (is_program) {
        fail(error, STATUS_FAILED, "--stats: %s is a program; name a file for the statistics first",
             path);
        return -1;
    }
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file < 0)
        cannot_write(path, error);
    return file;
}

static bool write_stats(int file, const char *path, const json_t *stats, GError **error)
{
    struct stat status;
    bool shares_a_stream = is_same_file(STDOUT_FILENO, path) || is_same_file(STDERR_FILENO, path);
    bool replaces = !shares_a_stream && fstat(file, &status) == 0 && S_ISREG(status.st_mode);
    return ((!replaces || ftruncate(file, 0) == 0) &&
            json_dumpfd(stats, file, JSON_INDENT(2) | JSON_REAL_PRECISION(6)) == 0 &&
            write(file, "\n", 1) == 1 && close(file) == 0) ||
           cannot_write(path, error);
}

static int report_error(const GError *error)
{
    say("%s", error->message);
    return error->code;
}

static struct vm *start(const struct options *options, GError **error)
{
    g_auto(GStrv) environment = options_environment(options);
    g_autofree char *path = find_program(options->arguments[0], error);
    return path ? vm_create(&options->vm, path, options->arguments, environment, error) : NULL;
}

static int run(const struct options *options)
{
    uint64_t start_time = host_nanoseconds();
    g_autoptr(GError) error = NULL;
    int stats_file = options->stats_path ? open_stats(options->stats_path, &error) : -1;
    if (error)
        return report_error(error);

    struct vm *vm = start(options, &error);
    running_vm = vm;
    catch_termination();
    struct vm_outcome outcome =
        vm ? vm_run(vm) : (struct vm_outcome){VM_FAILED, error->code, g_strdup(error->message)};
    running_vm = NULL;
    g_clear_error(&error);
    if (outcome.message)
        say("%s", outcome.message);
    g_free(outcome.message);

    if (options->stats_path || (options->summary && vm)) {
        json_t *stats = stats_create(&options->vm, vm, &outcome,
                                     (double)(host_nanoseconds() - start_time) / 1e9);
        if (options->summary && vm)
            stats_print_summary(stats);
        if (options->stats_path && !write_stats(stats_file, options->stats_path, stats, &error))
            outcome.exit_status = report_error(error);
        json_decref(stats);
    }
    if (vm)
        vm_destroy(vm);
    /* A shell stops its script only if its child really died of the signal. */
    if (outcome.stop == VM_INTERRUPTED && !error) {
        sigaction(outcome.exit_status - STATUS_SIGNAL_BASE,
                  &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        (void)raise(outcome.exit_status - STATUS_SIGNAL_BASE);
    }
    return outcome.exit_status;
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    struct options options;
    int status = 0;

    /* Failed writes reach the guest as errors, and its kernel raises the signal. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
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
