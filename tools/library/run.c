/* tools/library/run.c - a run takes over signals, addresses and the working directory, so it gets a
 * process of its own. */
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/library/ascvm.h"
#include "tools/message.h"
#include "tools/stats.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* As an exec would. */
static void drop_signal_handlers(void)
{
    struct sigaction old;
    for (int signal = 1; signal < NSIG; signal++)
        if (sigaction(signal, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

/* The answer is a byte of status, then the statistics. `waitpid` has no status for a caller that
 * ignores SIGCHLD or reaps all its children. */
static G_GNUC_NORETURN void run_in_child(const char *const *arguments, bool wants_stats, int answer)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "ascvm", "run", NULL);
    g_strv_builder_addv(builder, (const char **)arguments);
    char **line = g_strv_builder_end(builder);
    drop_signal_handlers();
    ignore_write_signals();
    const struct run_result result = run_command_line((int)g_strv_length(line), line, wants_stats);
    const char *text = result.stats ? json_dumps(result.stats, STATS_JSON_FLAGS) : "";
    (void)fflush(NULL);
    dprintf(answer, "%c%s", result.status, text);
    _exit(result.status);
}

static int take_answer(pid_t child, int answer, char **stats)
{
    int status = 0;
    const bool waited = TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child;
    g_autoptr(GMappedFile) file = g_mapped_file_new_from_fd(answer, false, NULL);
    const size_t size = file ? g_mapped_file_get_length(file) : 0;
    if (size == 0)
        return waited && WIFSIGNALED(status) ? STATUS_SIGNAL_BASE + WTERMSIG(status)
                                             : STATUS_FAILED;
    const char *bytes = g_mapped_file_get_contents(file);
    if (stats && size > 1)
        *stats = strndup(bytes + 1, size - 1);
    return (uint8_t)bytes[0];
}

/* Its number is above those of the standard streams, which the caller may have closed. */
static int create_answer(void)
{
    const int file = memfd_create("ascvm-answer", MFD_CLOEXEC);
    if (file < 0)
        return -1;
    const int moved = fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(file);
    return moved;
}

int ascvm_run(const char *const *arguments, char **stats)
{
    if (stats)
        *stats = NULL;
    (void)fflush(NULL);
    const int answer = create_answer();
    const pid_t child = answer >= 0 ? fork() : -1;
    if (child == 0)
        run_in_child(arguments, stats != NULL, answer);
    if (child < 0)
        say("cannot start a process for the run: %s; see `ulimit -a`", g_strerror(errno));
    const int status = child > 0 ? take_answer(child, answer, stats) : STATUS_FAILED;
    if (answer >= 0)
        close(answer);
    return status;
}
