#include "state/progress.h"

#include <glib.h>
#include <stdio.h>
#include <unistd.h>

enum { FIRST_MICROSECONDS = 500000, INTERVAL_MICROSECONDS = 100000, LINE_COLUMNS = 60 };

struct progress progress_start(void)
{
    return (struct progress){isatty(STDERR_FILENO), false,
                             g_get_monotonic_time() + FIRST_MICROSECONDS};
}

void progress_show(struct progress *progress, const char *task, double share)
{
    if (!progress || !progress->enabled || g_get_monotonic_time() < progress->next_time)
        return;
    g_autofree char *line = g_strdup_printf("ascvm: %s: %.0f%%", task, 100 * share);
    (void)fprintf(stderr, "\r%-*s", LINE_COLUMNS, line);
    progress->visible = true;
    progress->next_time = g_get_monotonic_time() + INTERVAL_MICROSECONDS;
}

void progress_end(struct progress *progress)
{
    if (progress->visible)
        (void)fprintf(stderr, "\r%*s\r", LINE_COLUMNS, "");
    progress->visible = false;
}
