#include "vm/linux/synthetic.h"

#include "state/ranges.h"
#include "vm/linux/descriptors.h"

#include <inttypes.h>
#include <string.h>

static void list_mappings(const struct process *process, GString *text)
{
    for (struct range run = {0, 0}; memory_next_mapping(process->memory, &run);) {
        unsigned flags = memory_page_flags(process->memory, run.start);
        g_string_append_printf(text, "%08" PRIx64 "-%08" PRIx64 " %c%c%c%c 00000000 00:00 0 %s\n",
                               run.start, run.end, flags & PAGE_READ ? 'r' : '-',
                               flags & PAGE_WRITE ? 'w' : '-', flags & PAGE_EXECUTE ? 'x' : '-',
                               flags & PAGE_SHARED ? 's' : 'p',
                               range_holds(process->space->stack, run.start)  ? "[stack]"
                               : range_holds(process->space->heap, run.start) ? "[heap]"
                                                                              : "");
    }
}

static void list_strings(char *const *strings, GString *text)
{
    for (; *strings; strings++)
        g_string_append_len(text, *strings, (gssize)strlen(*strings) + 1);
}

static bool write_process_file(const struct task *task, const char *name, GString *text)
{
    const struct process *process = task->process;
    const int parent = process->parent ? process->parent->id : GUEST_PARENT_PID;
    const uint64_t bytes = process->memory->mapped_bytes;
    const uint64_t pages = bytes >> PAGE_BITS;
    if (strcmp(name, "maps") == 0)
        list_mappings(process, text);
    else if (strcmp(name, "cmdline") == 0)
        list_strings(process->space->arguments, text);
    else if (strcmp(name, "environ") == 0)
        list_strings(process->space->environment, text);
    else if (strcmp(name, "comm") == 0)
        g_string_printf(text, "%s\n", task->name);
    else if (strcmp(name, "mountinfo") == 0)
        g_string_assign(text, "1 1 0:1 / / rw - ext4 root rw\n");
    else if (strcmp(name, "statm") == 0)
        g_string_printf(text, "%" PRIu64 " %" PRIu64 " 0 0 0 0 0\n", pages, pages);
    else if (strcmp(name, "stat") == 0)
        g_string_printf(text,
                        "%d (%s) R %d %d %d 0 -1 0 0 0 0 0 %" PRIu64 " 0 0 0 20 0 %u 0 0 %" PRIu64
                        " %" PRIu64 " 0 0 0 %" PRIu64 "\n",
                        process->id, task->name, parent, process->group, process->session,
                        process->instructions / (SECOND / 100), process->tasks->len, bytes, pages,
                        process->space->stack.end);
    else if (strcmp(name, "status") == 0)
        g_string_printf(text,
                        "Name:\t%s\nState:\tR (running)\nPid:\t%d\nPPid:\t%d\nVmSize:\t%" PRIu64
                        " kB\nVmRSS:\t%" PRIu64 " kB\nThreads:\t%u\n",
                        task->name, process->id, parent, bytes >> 10, bytes >> 10,
                        process->tasks->len);
    else
        return false;
    return true;
}

static bool write_machine_file(struct kernel *kernel, const char *path, GString *text)
{
    const uint64_t kilobytes = GUEST_RAM_BYTES >> 10;
    if (strcmp(path, "/proc/cpuinfo") == 0)
        g_string_assign(
            text,
            "processor\t: 0\nmodel name\t: ascvm virtual processor\ncpu MHz\t\t: 1000.000\n\n");
    else if (strcmp(path, "/proc/meminfo") == 0)
        g_string_printf(text,
                        "MemTotal: %" PRIu64 " kB\nMemFree: %" PRIu64 " kB\nMemAvailable: %" PRIu64
                        " kB\n",
                        kilobytes, kilobytes, kilobytes);
    else if (strcmp(path, "/proc/uptime") == 0)
        g_string_printf(text, "%" PRIu64 ".00 0.00\n", kernel_nanoseconds(kernel) / 1000000000);
    else if (strcmp(path, "/sys/devices/system/cpu/online") == 0 ||
             strcmp(path, "/sys/devices/system/cpu/possible") == 0 ||
             strcmp(path, "/sys/devices/system/cpu/present") == 0)
        g_string_assign(text, "0\n");
    else
        return false;
    return true;
}

GString *synthetic_file(const struct task *task, const char *path)
{
    static const char own[] = "/proc/self/";
    GString *text = g_string_new(NULL);
    if (g_str_has_prefix(path, own) ? write_process_file(task, path + strlen(own), text)
                                    : write_machine_file(task->process->kernel, path, text))
        return text;
    g_string_free(text, true);
    return NULL;
}

char **synthetic_directory(const struct process *process, const char *path)
{
    const bool of_tasks = strcmp(path, "/proc/self/task") == 0;
    if (!of_tasks && strcmp(path, "/proc/self/fd") != 0 && strcmp(path, "/dev/fd") != 0)
        return NULL;
    const GPtrArray *items = of_tasks ? process->tasks : process->descriptors;
    GPtrArray *names = g_ptr_array_new();
    for (guint i = 0; i < items->len; i++)
        if (items->pdata[i])
            g_ptr_array_add(
                names,
                g_strdup_printf("%d", of_tasks ? ((struct task *)items->pdata[i])->id : (int)i));
    g_ptr_array_add(names, NULL);
    return (char **)g_ptr_array_free(names, false);
}
