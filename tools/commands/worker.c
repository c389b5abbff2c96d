/* tools/commands/worker.c - `ascvm worker`. */
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/commands/cache_target.h"
#include "tools/extension.h"
#include "tools/message.h"
#include "vm/speculate/workers/remote_worker.h"

#include <signal.h>
#include <unistd.h>

#define RETRY_MICROSECONDS (200 * G_TIME_SPAN_MILLISECOND)

static volatile sig_atomic_t is_stopping;

static void on_termination(int signal)
{
    (void)signal;
    is_stopping = true;
}

/* A worker outlives its server. It warns when that has failed twice running, since a cleared cache
 * makes it fail once. */
static bool serve(struct job_queue *queue, struct remote_worker *worker, GError **error)
{
    for (unsigned failures = 0; !is_stopping;) {
        g_autoptr(GError) trouble = NULL;
        if (!remote_worker_serve(worker, error))
            return false;
        failures = job_queue_recover(queue, &trouble) ? 0 : MIN(failures + 1, 3);
        if (failures == 2)
            say("warning: %s. The worker keeps trying.", trouble->message);
        if (failures > 0)
            g_usleep(RETRY_MICROSECONDS);
    }
    return true;
}

static bool work(const char *url, unsigned width, GError **error)
{
    struct server server;
    /* Containers may share a host name and a process id. */
    g_autofree char *host = g_str_to_ascii(g_get_host_name(), "C");
    g_autofree char *name = g_strdup_printf("%.64s:%d:%04x", host, getpid(), g_random_int() >> 16);
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    struct job_queue *queue = cache_target_server(url, &server, error)
                                  ? job_queue_open(&server, cache_build_id(), name, width, error)
                                  : NULL;
    if (!queue)
        return false;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_termination}, NULL);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_termination}, NULL);
    struct remote_worker *worker = remote_worker_create(queue, name, width);
    const bool served = serve(queue, worker, error);
    remote_worker_destroy(worker);
    job_queue_close(queue);
    return served;
}

static int worker_command(int argc, char **argv)
{
    g_autofree char *url = NULL;
    int width = 1;
    const GOptionEntry options[] = {
        {"cache", 0, 0, G_OPTION_ARG_FILENAME, &url, "The server, as redis://HOST:PORT", "URL"},
        {"workers", 0, 0, G_OPTION_ARG_INT, &width, "Jobs to do at once (default 1)", "N"},
        G_OPTION_ENTRY_NULL};
    const struct command_line line = {
        "worker",
        "--cache URL",
        "Does the jobs of runs that use the same server, until it is interrupted.\n"
        "A password is taken from " PASSWORD_VARIABLE ".",
        options,
        0,
        0};
    g_autoptr(GError) error = NULL;
    if (!command_line_parse(&line, &argc, &argv, &error))
        return report_error(error);
    if (!url || !is_url(url))
        fail(&error, STATUS_FAILED, "a worker needs a server; give --cache redis://HOST:PORT");
    else if (width < 1 || width > MAX_JOBS_AT_ONCE)
        fail(&error, STATUS_FAILED, "--workers takes a number from 1 to %d", MAX_JOBS_AT_ONCE);
    else
        work(url, (unsigned)width, &error);
    return error ? report_error(error) : 0;
}

COMMAND("worker", worker_command);
