#include "vm/speculate/cores.h"

#include "state/host_limits.h"

#include <glib.h>
#include <sched.h>

unsigned usable_cores(void)
{
    cpu_set_t allowed;
    const guint64 cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                              ? (guint64)CPU_COUNT(&allowed)
                              : g_get_num_processors();
    const guint64 quota = cores > 1 ? host_quota_of_cores() : 1;
    return (unsigned)CLAMP(quota, 1, cores);
}
