#include "vm/analysis/infer/trial.h"

#include "state/failure.h"
#include "vm/analysis/analysis.h"
#include "vm/analysis/infer/trial_files.h"
#include "vm/manifest.h"
#include "vm/outcome.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SUMMARY_DESCRIPTOR = 3, PIECE_BYTES = 65536, LOOK_MILLISECONDS = 2 };

struct channels {
    int input[2];
    int output;
    int summary;
};

static json_t *run_and_summarize(const struct trial_request *request)
{
    g_autoptr(GError) error = NULL;
    struct vm_options options = request->options;
    struct relaxer *relaxer = request->relaxes ? relaxer_create(request->model) : NULL;
    struct analysis *analysis = relaxer ? NULL : analysis_create();
    struct trial_files *files =
        trial_files_create(relaxer ? relaxer_driver(relaxer) : analysis_driver(analysis), &error);
    options.driver = trial_files_driver(files);
    struct vm *vm = files ? vm_create(&options, &error) : NULL;
    struct vm_outcome outcome = vm ? vm_run(vm) : outcome_of_failure(error);
    if (vm && (lseek(STDOUT_FILENO, 0, SEEK_END) < 0 || !trial_files_dump(files, STDOUT_FILENO)))
        outcome = (struct vm_outcome){VM_FAILED, STATUS_FAILED, "no memory for the output", 0};
    return json_pack("{si si sI so* so*}", "stop", (int)outcome.stop, "status", outcome.exit_status,
                     "instructions", (json_int_t)(vm ? vm->kernel->instructions : 0), "message",
                     outcome.message ? text_to_json(outcome.message) : NULL, "report",
                     !vm       ? NULL
                     : relaxer ? relaxer_report(relaxer)
                               : analysis_report(analysis, vm));
}

/* Inherited descriptors go, since they might be files that the guest could write. */
static _Noreturn void be_trial(const struct trial_request *request, const struct channels *channels,
                               pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    const int sources[] = {channels->input[0], channels->output, open("/dev/null", O_WRONLY),
                           channels->summary};
    int moved[G_N_ELEMENTS(sources)];
    for (int i = 0; i <= SUMMARY_DESCRIPTOR; i++)
        moved[i] = fcntl(sources[i], F_DUPFD, SUMMARY_DESCRIPTOR + 1);
    for (int i = 0; i <= SUMMARY_DESCRIPTOR; i++)
        if (dup3(moved[i], i, i == SUMMARY_DESCRIPTOR ? O_CLOEXEC : 0) != i || getppid() != parent)
            _exit(EXIT_FAILURE);
    closefrom(SUMMARY_DESCRIPTOR + 1);
    _exit(json_dumpfd(run_and_summarize(request), SUMMARY_DESCRIPTOR, JSON_COMPACT) != 0);
}

/* Passes on a piece of the input, or waits a little. Closes the pipe at the input's end. */
static void feed(struct trial_input *input, size_t *sent, int *pipe)
{
    uint8_t piece[PIECE_BYTES];
    const bool has_more = *sent < input->bytes->len;
    if (*pipe >= 0 && !has_more && input->has_ended) {
        close(*pipe);
        *pipe = -1;
    }
    struct pollfd awaited = {has_more || *pipe < 0 ? *pipe : STDIN_FILENO,
                             has_more ? POLLOUT : POLLIN, 0};
    if (poll(&awaited, 1, LOOK_MILLISECONDS) <= 0)
        return;
    const ssize_t size = has_more
                             ? write(*pipe, input->bytes->data + *sent, input->bytes->len - *sent)
                             : read(STDIN_FILENO, piece, sizeof piece);
    if (size > 0 && has_more)
        *sent += (size_t)size;
    else if (size > 0)
        g_byte_array_append(input->bytes, piece, (guint)size);
    else if (!has_more)
        input->has_ended = true;
}

static void await(const struct trial_request *request, pid_t child, struct trial_input *input,
                  int *pipe, struct trial_outcome *outcome)
{
    const uint64_t start = host_nanoseconds();
    size_t sent = 0;
    fcntl(*pipe, F_SETFL, O_NONBLOCK);
    while (waitpid(child, NULL, WNOHANG) == 0) {
        feed(input, &sent, pipe);
        outcome->seconds = (double)(host_nanoseconds() - start) / 1e9;
        outcome->timed_out =
            request->timeout_seconds > 0 && outcome->seconds > request->timeout_seconds;
        if (outcome->timed_out)
            kill(child, SIGKILL);
    }
}

static void collect(const struct channels *channels, struct trial_outcome *outcome)
{
    g_autoptr(GMappedFile) output = g_mapped_file_new_from_fd(channels->output, false, NULL);
    lseek(channels->summary, 0, SEEK_SET);
    g_autoptr(json_t) summary = json_loadfd(channels->summary, 0, NULL);
    const char *message = "ascvm's own process died; the machine may be out of memory";
    int stop = VM_FAILED;
    json_int_t instructions = 0;
    outcome->exit_status = STATUS_FAILED;
    json_unpack(summary, "{si si sI s?s s?O}", "stop", &stop, "status", &outcome->exit_status,
                "instructions", &instructions, "message", &message, "report", &outcome->report);
    outcome->stop = (enum vm_stop)stop;
    outcome->instructions = (uint64_t)instructions;
    outcome->message = outcome->stop == VM_EXITED ? NULL : g_strdup(message);
    outcome->output = output ? g_mapped_file_get_bytes(output) : g_bytes_new(NULL, 0);
}

bool trial_run(const struct trial_request *request, struct trial_input *input,
               struct trial_outcome *outcome, GError **error)
{
    const pid_t parent = getpid();
    struct channels channels = {{-1, -1},
                                memfd_create("ascvm-output", MFD_CLOEXEC),
                                memfd_create("ascvm-summary", MFD_CLOEXEC)};
    const bool opened =
        channels.output >= 0 && channels.summary >= 0 && pipe2(channels.input, O_CLOEXEC) == 0;
    const pid_t child = opened ? fork() : -1;
    if (child == 0)
        be_trial(request, &channels, parent);
    *outcome = (struct trial_outcome){0};
    if (child < 0) {
        fail(error, STATUS_FAILED, "cannot start a trial run: %s", g_strerror(errno));
    } else {
        await(request, child, input, &channels.input[1], outcome);
        collect(&channels, outcome);
    }
    const int descriptors[] = {channels.input[0], channels.input[1], channels.output,
                               channels.summary};
    for (size_t i = 0; i < G_N_ELEMENTS(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    return child > 0;
}

void trial_outcome_clear(struct trial_outcome *outcome)
{
    g_free(outcome->message);
    g_bytes_unref(outcome->output);
    json_decref(outcome->report);
}
