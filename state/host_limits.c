#include "state/host_limits.h"

#include "state/address.h"

#include <glib.h>
#include <stdlib.h>
#include <string.h>

#define CGROUP_ROOT "/sys/fs/cgroup"
#define LEAST_SPARE_MEMORY MIB(512)
#define NO_FIGURE UINT64_MAX

/* The number after `label` in a file. Words for "no limit", such as max and -1, give NO_FIGURE. */
static uint64_t figure(const char *folder, const char *name, const char *label)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *text = NULL;
    const char *at = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, label) : NULL;
    char *end = NULL;
    const uint64_t number = at ? strtoull(at + strlen(label), &end, 10) : 0;
    return at && end != at + strlen(label) ? number : NO_FIGURE;
}

/* A container may have its own group mounted as the root, and still be told the whole path. */
static void add_with_ancestors(GPtrArray *folders, const char *mount, const char *group)
{
    g_autoptr(GString) folder = g_string_new(NULL);
    for (group += strcmp(group, "/") == 0;; group = strchrnul(group + 1, '/')) {
        g_string_printf(folder, "%s%s", mount, group);
        if (!*group || g_file_test(folder->str, G_FILE_TEST_IS_DIR))
            break;
    }
    for (; folder->len >= strlen(mount);
         g_string_truncate(folder, (gsize)(strrchr(folder->str, '/') - folder->str)))
        g_ptr_array_add(folders, g_strdup(folder->str));
}

/* The folders of the groups that bind this process. A controller is in version 2's one hierarchy
 * unless version 1 has it. */
static GPtrArray *groups_of(const char *controller, bool *is_version_1)
{
    GPtrArray *folders = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *text = NULL;
    g_autofree char *group = g_strdup("/");
    g_auto(GStrv) lines = g_strsplit(
        g_file_get_contents("/proc/self/cgroup", &text, NULL, NULL) ? text : "", "\n", 0);
    *is_version_1 = false;
    for (char **line = lines; *line && !*is_version_1; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3); /* ID:CONTROLLER,...:PATH */
        if (g_strv_length(fields) < 3 || fields[2][0] != '/')
            continue;
        g_auto(GStrv) controllers = g_strsplit(fields[1], ",", 0);
        *is_version_1 = g_strv_contains((const char *const *)controllers, controller);
        if (*is_version_1 || !*controllers) {
            g_free(group);
            group = g_strdup(fields[2]);
        }
    }
    g_autofree char *mount = g_build_filename(CGROUP_ROOT, *is_version_1 ? controller : NULL, NULL);
    add_with_ancestors(folders, mount, group);
    return folders;
}

uint64_t host_quota_of_cores(void)
{
    bool is_version_1 = false;
    g_autoptr(GPtrArray) groups = groups_of("cpu", &is_version_1);
    uint64_t cores = NO_FIGURE;
    for (guint i = 0; i < groups->len; i++) {
        const char *group = groups->pdata[i];
        const uint64_t quota = figure(group, is_version_1 ? "cpu.cfs_quota_us" : "cpu.max", "");
        if (quota == NO_FIGURE)
            continue;
        const uint64_t period =
            is_version_1 ? figure(group, "cpu.cfs_period_us", "") : figure(group, "cpu.max", " ");
        if (period != NO_FIGURE && period > 0)
            cores = MIN(cores, (quota + period / 2) / period);
    }
    return cores;
}

/* Guest memory counts as shmem. The rest of a group's use may be page cache, which Linux can drop.
 */
static bool group_is_nearly_full(void)
{
    bool is_version_1 = false;
    g_autoptr(GPtrArray) groups = groups_of("memory", &is_version_1);
    for (guint i = 0; i < groups->len; i++) {
        const char *group = groups->pdata[i];
        const uint64_t limit =
            figure(group, is_version_1 ? "memory.limit_in_bytes" : "memory.max", "");
        const uint64_t held =
            figure(group, "memory.stat", is_version_1 ? "\ntotal_shmem " : "\nshmem ");
        if (limit != NO_FIGURE && held != NO_FIGURE && held > limit / 16 * 15)
            return true;
    }
    return false;
}

bool host_is_nearly_full(void)
{
    const uint64_t available_kib =
        figure("/proc", "meminfo", "MemAvailable:") + figure("/proc", "meminfo", "SwapFree:");
    return available_kib <
               MIN(LEAST_SPARE_MEMORY >> 10, figure("/proc", "meminfo", "MemTotal:") / 16) ||
           group_is_nearly_full();
}
