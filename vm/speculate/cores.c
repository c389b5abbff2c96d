#include "vm/speculate/cores.h"

#include <glib.h>
#include <sched.h>

unsigned usable_cores(void)
{
    cpu_set_t allowed;
    guint64 cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? (guint64)CPU_COUNT(&allowed)
                        : g_get_num_processors();
    g_autofree char *limit = NULL;
    if (g_file_get_contents("/sys/fs/cgroup/cpu.max", &limit, NULL, NULL)) {
        /* "QUOTA PERIOD", or "max PERIOD" for no quota. */
        char *rest = NULL;
        guint64 quota = g_ascii_strtoull(limit, &rest, 10);
        guint64 period = g_ascii_strtoull(rest, NULL, 10);
        if (quota > 0 && period > 0)
            cores = MIN(cores, (quota + period / 2) / period);
    }
    return (unsigned)MAX(cores, 1);
}
