#include "vm/linux/synthetic.h"

#include "state/ranges.h"
#include "vm/linux/calls.h"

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
                               range_holds(process->stack, run.start)  ? "[stack]"
                               : range_holds(process->heap, run.start) ? "[heap]"
                                                                       : "");
    }
}

static bool write_process_file(const struct task *task, const char *name, GString *text)
{
    const struct process *process = task->process;
    if (strcmp(name, "maps") == 0) {
        list_mappings(process, text);
    } else if (strcmp(name, "cmdline") == 0) {
        for (char **argument = process->arguments; *argument; argument++)
            g_string_append_len(text, *argument, (gssize)strlen(*argument) + 1);
    } else if (strcmp(name, "comm") == 0) {
        g_string_printf(text, "%s\n", task->name);
    } else if (strcmp(name, "status") == 0) {
        g_string_printf(text,
                        "Name:\t%s\nState:\tR (running)\nPid:\t%d\nPPid:\t%d\nVmSize:\t%" PRIu64
                        " kB\nThreads:\t1\n",
                        task->name, GUEST_PID, GUEST_PARENT_PID,
                        process->memory->mapped_bytes >> 10);
    } else {
        return false;
    }
    return true;
}

static bool write_machine_file(const struct kernel *kernel, const char *path, GString *text)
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
