/* tools/library/run.c - a run takes over signals, addresses and the working directory, so it gets a
 * process of its own. */
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/library/ascvm.h"

#include <errno.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int run_in_child(char **arguments)
{
    int status = 0;
    (void)fflush(NULL);
    const pid_t child = fork();
    if (child == 0) {
        ignore_write_signals();
        status = run_command((int)g_strv_length(arguments), arguments);
        (void)fflush(NULL);
        _exit(status);
    }
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return STATUS_FAILED;
    return WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_SIGNAL_BASE + WTERMSIG(status);
}

int ascvm_run(const char *const *arguments, char **stats)
{
    g_autofree char *folder = stats ? g_dir_make_tmp("ascvm-XXXXXX", NULL) : NULL;
    g_autofree char *path = folder ? g_build_filename(folder, "stats.json", NULL) : NULL;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "ascvm", "run", path ? "--stats" : NULL, path, NULL);
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    const int status = run_in_child(command);
    if (stats)
        *stats = NULL;
    if (stats && path) {
        g_file_get_contents(path, stats, NULL, NULL);
        unlink(path);
        rmdir(folder);
    }
    return status;
}
